"""The verdict and the figures of ``fmrl evaluate``."""

from typing import Any

import numpy as np

from fmrl_jax.incontext.evaluation import EpisodeStarts
from fmrl_jax.incontext.stages import Arrays
from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import amount, counted, number
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.tables import Table

MOST_EPISODES = 4
COLOURS = (drawing.PALETTE[0], drawing.PALETTE[-1])


def evaluate_verdict(result: dict[str, Any]) -> str:
    (run,), (baseline,) = result["runs"], result["baselines"].values()
    if not (ours := run["metrics"]):
        return f"The forecasts of {run['name']} diverged, so there is no estimate."
    context, horizon = (result["config"][name] for name in ("context", "horizon"))
    middle, low, high = (amount(ours[f"estimated_return{end}"]) for end in ("", "_lower", "_upper"))
    verdict = (
        f"From the first {counted(context, 'step')} of "
        f"{counted(result['data']['episodes_used'], 'episode')}, {run['name']} estimates a return "
        f"of {middle} over {context + horizon:,} steps, with a 90% interval from {low} to {high}."
    )
    if "relative_error" not in ours:
        return verdict + " No recorded return can check it."
    error, theirs = (f"{row['relative_error']:.2%}" for row in (ours, baseline))
    verdict += f" It misses an episode's recorded return by {error}. Repeating the mean reward "
    if error == theirs:
        return verdict + f"ties with it, at {theirs}."
    outcome = "better" if baseline["relative_error"] < ours["relative_error"] else "worse"
    return verdict + f"does {outcome}, at {theirs}{', which may be chance' * bool(result['ties'])}."


def evaluate_figures(
    starts: EpisodeStarts, entries: dict[str, dict[str, Any]], forecasts: Arrays
) -> list[Plot]:
    """``entries`` has the model's and then the baseline's. The ``forecasts`` are the model's."""
    with drawing.house_style():
        return [_returns(entries), _rewards(starts.rewards, starts.context, forecasts)]


def _returns(entries: dict[str, dict[str, Any]]) -> Plot:
    figure, left, right = drawing.pair()
    for shift, colour, (name, entry) in zip((-0.15, 0.15), COLOURS, entries.items(), strict=False):
        rows, label = entry["episodes"], f" {drawing.short(name, 36)}"
        estimate, lower, upper = (
            np.array([row[f"estimated_return{end}"] for row in rows])
            for end in ("", "_lower", "_upper")
        )
        places = np.arange(len(rows))
        left.vlines(places + shift, lower, upper, color=colour)
        left.plot(places + shift, estimate, "o", color=colour, ms=4, label=label)
        if "relative_error_by_step" in entry:
            drawing.by_step(right, 100 * entry["relative_error_by_step"], color=colour)
    recorded = [row["recorded_return"] for row in rows]
    left.plot(places, recorded, "_", color="#222", ms=14, label=" recorded")
    left.set(xlabel="Episode", ylabel="Return")
    left.locator_params(axis="x", integer=True, min_n_ticks=1)
    left.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    figure.subplots_adjust(top=0.9)
    right.set(xlabel="Steps predicted", ylabel="Error of the return, in %")
    caption = "Each episode's estimate, with its 90% interval."
    if right.lines:
        caption += (
            " On the right, the error if only so many steps were predicted and the rest known."
        )
    else:
        right.remove()
    return Plot.of(figure, "Returns", caption)


def _rewards(rewards: np.ndarray, context: int, forecasts: Arrays) -> Plot:
    shown = np.linspace(0, len(rewards) - 1, min(len(rewards), MOST_EPISODES)).astype(int)
    figure, grid = drawing.panels(len(shown), 1)
    steps = np.arange(1, rewards.shape[1] + 1)
    for (axes,), episode in zip(grid, shown, strict=True):
        paths = (forecasts[part][episode] for part in ("mean", "lower", "upper"))
        drawing.recording(axes, steps, rewards[episode], now=context)
        drawing.forecast_band(axes, steps[context:], paths, COLOURS[0])
        axes.set_ylabel(f"Episode {episode}")
    axes.set_xlabel("Step")
    caption = "The recorded rewards in black, and the forecast with its 90% interval in blue."
    return Plot.of(figure, "Rewards", caption)


def score_table(result: dict[str, Any]) -> Table:
    rows = [["Model", "Estimate", "90% interval", "Recorded", "Error", "In 90%"]]
    named = [(run["name"], run["metrics"]) for run in result["runs"]]
    for name, metrics in [*named, *result["baselines"].items()]:
        ends = [amount(metrics.get(f"estimated_return_{end}")) for end in ("lower", "upper")]
        error = metrics.get("relative_error")
        rows.append(
            [
                name,
                amount(metrics.get("estimated_return")),
                " to ".join(ends) if metrics else "n/a",
                amount(metrics.get("recorded_return")),
                "n/a" if error is None else f"{error:.2%}",
                number(metrics.get("coverage_90"), 2),
            ]
        )
    return rows
