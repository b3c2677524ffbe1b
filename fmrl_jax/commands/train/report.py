"""The verdict and the figures of ``fmrl train``."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fmrl_jax.data.files.frames import images_at, picture
from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import amount, counted
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.verdict import best_setting

MOST_CURVES = 16
_CURVES = {
    "eval_return": (
        *("Returns without exploration", "Steps", "Return"),
        "Episodes that neither training nor the final score uses.",
    ),
    "return": (
        "Learning curves",
        "Steps of the task",
        "Return",
        "Training episodes, which explore.",
    ),
    "imagined_reward": (
        *("Learning in the model", "Updates", "Reward of an imagined step"),
        "The rollouts that SAC learns from.",
    ),
    "loss": ("Learning offline", "Updates", "Loss", "On the demonstrations."),
    "r2": ("Accuracy by step", "Steps ahead", "R²", "On each run's test data."),
}


def train_verdict(result: dict[str, Any]) -> str:
    finished = [row for row in result["summary"] if row["seeds"]]
    if not finished:
        return (
            "Training diverged, so there is no policy. Lower --learning-rate, or check the reward."
        )
    best, metric = best_setting(finished), result["metric"]
    episodes = counted(result["config"]["test_episodes"], "episode")
    if metric == "return":
        verdict = f"{best['name']} earns a mean return of {amount(best['mean'])} over {episodes}"
    else:
        verdict = (
            f"The model estimates a return of {amount(best['mean'])} for {best['name']}, over "
            f"{episodes} of at most {counted(result['data']['max_steps'], 'step')}"
        )
    if best["interval"]:
        ends = " to ".join(map(amount, best["interval"]))
        verdict += f" (95% interval over {best['seeds']} seeds: {ends})"
    scores = {name: row[metric] for name, row in result["baselines"].items()}
    # A demonstrator is to be matched, and cloning is to be beaten.
    shown = scores.pop("recorded", None) if result["command"] == "imitate" else None
    if best["name"] == "bc" and np.isclose(best["mean"], scores.get("bc", np.nan)):
        del scores["bc"]  # Plain cloning is its own baseline.
    rival = max(scores, key=lambda name: scores[name])
    theirs = scores[rival]
    whose = {"random": "random actions", "bc": "plain cloning"}.get(rival, "the recorded episodes")
    how = "beats" if best["mean"] > theirs else "does not beat"
    how = "ties with" if abs(best["mean"] - theirs) <= _noise(result, best, rival) else how
    verdict += f". That {how} {whose}, at {amount(theirs)}."
    if shown is not None:
        verdict += f" The demonstrations earned {amount(shown)}."
    if len(finished) > 1:
        verdict += " The setting is the one that did best in other episodes."
    if metric != "return":
        verdict += " No real system has checked it, and a policy exploits its model's errors."
    return verdict


def _noise(result: dict[str, Any], best: dict[str, Any], rival: str) -> float:
    """Twice the standard error of a difference of mean returns, over episodes and seeds."""
    key, episodes = f"{result['metric']}_std", result["config"]["test_episodes"]
    ours = [result["runs"][index]["metrics"] for index in best["runs"]]
    variance = np.mean([row.get(key, 0) ** 2 for row in ours]) / episodes
    if len(ours) > 1:
        variance = max(variance, np.var([row[result["metric"]] for row in ours], ddof=1)) / len(
            ours
        )
    return 2 * float(np.sqrt(variance + result["baselines"][rival].get(key, 0) ** 2 / episodes))


def train_figures(result: dict[str, Any], episodes_of: Callable[[int], Any]) -> list[Plot]:
    """``episodes_of`` gives the test episodes of a finished run."""
    finished = [row for row in result["summary"] if row["seeds"]]
    if not finished:
        return []
    shown = best_setting(finished)["runs"][0]
    with drawing.house_style():
        draw = _film if result["data"]["image_shape"] else _in_action
        return [*curve_figures(result["summary"]), draw(result, shown, episodes_of(shown))]


def curve_figures(
    summary: list[dict[str, Any]], published: Sequence[dict[str, Any]] = ()
) -> list[Plot]:
    """One figure for each kind of curve. The ``published`` ones join the first of returns."""
    drawn = [
        row | {"curve": row[key]}
        for key in ("curve", "evaluations")
        for row in summary
        if row.get(key)
    ]
    first = "eval_return" if any(row.get("evaluations") for row in summary) else "return"
    with drawing.house_style():
        return [
            _curves(kind, rows, published if kind == first else ())
            for kind in _CURVES
            if (rows := [row for row in drawn if row["curve"]["name"] == kind])
        ]


def _curves(kind: str, rows: list[dict[str, Any]], published: Sequence[dict[str, Any]]) -> Plot:
    title, across, upward, caption = _CURVES[kind]
    if len(rows) > MOST_CURVES:
        rows = sorted(rows, key=lambda row: -row["mean"])[:MOST_CURVES]
        caption += f" Only the {MOST_CURVES} best are drawn."
    figure = Figure((drawing.WIDTH, 3.8), layout="constrained")
    axes, styles = figure.subplots(), itertools.product(("-", "--"), drawing.PALETTE)
    for row, (dashes, colour) in zip(rows, styles, strict=False):
        curve, label = row["curve"], f" {drawing.short(row['name'], 44)}"
        steps, mean = curve["steps"], np.array(curve["mean"], float)
        axes.plot(
            steps, mean, dashes, color=colour, marker="o" * (len(steps) < 15), ms=3, label=label
        )
    marks = itertools.cycle("sD^vP*")
    for curve, mark in zip(published[:MOST_CURVES], marks, strict=False):
        # They may run on for far longer. Their first point past our end shows where they go.
        count = np.searchsorted(curve["steps"], max(row["curve"]["steps"][-1] for row in rows)) + 1
        points, label = (
            (curve[x][:count] for x in ("steps", "values")),
            drawing.short(curve["name"], 44),
        )
        axes.plot(*points, ":", color="grey", marker=mark, ms=4, label=f" {label}")
    caption += " Grey lines are published figures." * bool(published)
    # The bands of a few seeds are wide, and must not flatten the means.
    low, high = axes.get_ylim()
    for row, line in zip(rows, axes.lines, strict=False):
        if row["curve"]["lower"]:
            lower, upper = (np.array(row["curve"][end], float) for end in ("lower", "upper"))
            axes.fill_between(
                line.get_xdata(), lower, upper, color=line.get_color(), alpha=0.15, lw=0
            )
    margin = 0.1 * (high - low)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.set(xlabel=across, ylabel=upward, ylim=(low - margin, high + margin))
    figure.legend(loc="outside right upper")
    if any(row["curve"]["lower"] for row in rows):
        caption += " Lines are means over seeds, and bands their 95% intervals."
    return Plot.of(figure, title, caption)


def _film(result: dict[str, Any], run: int, played: dict[str, np.ndarray]) -> Plot:
    figure = Figure((drawing.WIDTH, 3.1), layout="constrained")
    grid, last = figure.subplots(2, 8), np.argmax(played["terminals"] | played["timeouts"])
    for axes, step in zip(grid.flat, np.linspace(0, last, grid.size).astype(int), strict=True):
        image = images_at(played["frames"], played["observations"][step])
        axes.imshow(np.moveaxis(picture(image, result["data"]["stack"]), 0, -1))
        axes.set_title(f"{step:,}: {played['rewards'][:step].sum():g}", fontsize=8)
        axes.set_axis_off()
    caption = f"The first test episode of run {run}, with the step and the score so far."
    return Plot.of(figure, "The policy in action", caption)


def _in_action(result: dict[str, Any], run: int, played: dict[str, np.ndarray]) -> Plot:
    data, length = result["data"], np.argmax(played["terminals"] | played["timeouts"]) + 1
    series = [
        (data[role][place], played[role][:length, place], colour)
        for role, most, colour in (("observations", 6, 0), ("actions", 3, 1))
        for place in range(min(len(data[role]), most))
    ]
    series.append(("reward", played["rewards"][:length], 2))
    figure, grid = drawing.panels(-(-len(series) // 2), 2)
    times = np.arange(length) * (data["dt"] or 1)
    for axes, one in itertools.zip_longest(grid.flat, series):
        if one is None:
            axes.remove()
            grid[-2, 1].xaxis.set_tick_params(labelbottom=True)
            continue
        axes.plot(times, one[1], color=drawing.PALETTE[one[2]], lw=1.2)
        axes.set_ylabel(drawing.short(one[0], 15))
        axes.locator_params(nbins=4)
    grid[-1, 0].set_xlabel("Seconds" if data["dt"] else "Step")
    where = "" if result["metric"] == "return" else ", as the model imagines it"
    caption = (
        f"The first test episode of run {run}{where}: the first observations in blue, the first "
        "actions in orange, and the reward in green."
    )
    return Plot.of(figure, "The policy in action", caption)
