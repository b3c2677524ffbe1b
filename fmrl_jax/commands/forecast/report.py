"""The verdict and the figures of ``fmrl forecast``."""

from statistics import fmean
from typing import Any, cast

import jax.numpy as jnp
import numpy as np

from fmrl_jax.adapters import Adapted, SeriesForecaster
from fmrl_jax.adapters.plan import Plan
from fmrl_jax.commands.forecast.config import ForecastConfig
from fmrl_jax.commands.forecast.future import FutureRows, forecast_futures
from fmrl_jax.data.series_windows import spread
from fmrl_jax.metrics.ties import is_tie
from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import counted, number
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.tables import Table, runs_table
from fmrl_jax.reports.units import error_text
from fmrl_jax.reports.verdict import validation_score

BLUE, ORANGE = drawing.PALETTE[:2]
LATENT_WINDOWS, LATENT_ROWS = 24, 40
LEAST_COVERAGE, MOST_COVERAGE = 0.85, 0.95
"""A 90% interval that covers less or more gets a warning."""
COLUMNS = {
    "mse": "MSE",
    "mae": "MAE",
    "crps": "CRPS",
    "coverage_90": "In 90%",
    "ks": "KS",
    "ece": "ECE",
}


def best_run(runs: list[dict[str, Any]]) -> int | None:
    """The finished run that did best on validation rows."""
    finished = [index for index, run in enumerate(runs) if run["status"] == "finished"]
    return max(finished, key=lambda index: validation_score(runs[index]), default=None)


def forecast_verdict(result: dict[str, Any]) -> str:
    """How the best setting compares with the bare model and with the best baseline."""
    if (best := result["forecast_run"]) is None:
        return "Training diverged, so there is no forecast. Lower --learning-rate."
    run, seeds = result["runs"][best], _best_seeds(result)
    ours, covered = (fmean(one["metrics"][key] for one in seeds) for key in ("mse", "coverage_90"))
    kept = {one["name"] for one in seeds}
    name = run["name"] if len(kept) == 1 else "each seed's own choice"
    others = {name: row["mse"] for name, row in result["baselines"].items() if row}
    span, identity = counted(result["data"]["scored_horizon"], "step"), others.pop("identity", ours)
    span += f" and {len(seeds)} seeds" * (len(seeds) > 1)
    if name != "identity":
        change = ours / max(identity, 1e-30) - 1
        tie = ", which may be chance" * ("identity" in result["ties"])
        against = f"{abs(change):.1%} {'above' if change > 0 else 'below'}"
        verdict = (
            f"With {name}, the MSE over {span} is {number(ours)}, "
            f"{against} that of the bare model{tie}."
        )
    elif len({row["name"] for row in result["selection"]}) > 1:
        verdict = (
            "No adapter was clearly better, so the model is used as it is. "
            f"Its MSE over {span} is {number(ours)}."
        )
    else:
        verdict = f"The model's MSE over {span} is {number(ours)}."
    rival = min(others, key=lambda name: others[name])
    theirs, outcome = number(others[rival]), "is ahead" if others[rival] < ours else "is next"
    if theirs == number(ours):
        outcome = "ties"
    elif rival in result["ties"]:
        theirs += ", but the gap may be chance"
    return (
        f"{verdict} The {rival} baseline {outcome}, with {theirs}. The 90% "
        f"intervals hold {covered:.0%} of the test values."
    ) + ("" if result["data"]["id"] else error_text(result["data"], seeds, "Our"))


def tied_baselines(result: dict[str, Any], baselines: dict[str, dict[str, Any]]) -> list[str]:
    """Those whose errors are within the noise of the best setting's. They come with all scores."""
    if result["forecast_run"] is None:
        return []
    ours = np.mean([run["mse_by_block"] for run in _best_seeds(result)], axis=0)
    return [k for k, x in baselines.items() if x["metrics"] and is_tie(ours, x["mse_by_block"])]


def _best_seeds(result: dict[str, Any]) -> list[dict[str, Any]]:
    best = result["runs"][result["forecast_run"]]
    return [run for run in result["runs"] if run["hparams"] == best["hparams"] and run["metrics"]]


def coverage_warnings(result: dict[str, Any]) -> list[str]:
    """A warning if the best setting's intervals are too narrow or too wide."""
    if result["forecast_run"] is None:
        return []
    seeds, findings = _best_seeds(result), []
    for end in ("early", "late"):
        # A figure is judged as it is shown, and over the same seeds as in the verdict.
        share = round(fmean(one["metrics"][f"coverage_90_{end}"] for one in seeds), 2)
        if not LEAST_COVERAGE <= share <= MOST_COVERAGE:
            fault = "narrow" if share < LEAST_COVERAGE else "wide"
            findings.append(f"too {fault} {end} in the horizon, where they hold {share:.0%}")
    return [f"On the test rows, the 90% intervals are {', and '.join(findings)}."] * bool(findings)


def forecast_figures(
    model: SeriesForecaster,
    plan: Plan,
    futures: list[FutureRows],
    config: ForecastConfig,
    scores: dict[str, dict[str, Any]],
) -> list[Plot]:
    """``scores`` has ``ours``, and then the baselines'."""
    with drawing.house_style():
        return [
            _forecasts(model, plan, futures, config),
            _errors(scores),
            _calibration(scores["ours"]),
            _latent(model, plan),
        ]


def _forecasts(
    model: SeriesForecaster, plan: Plan, futures: list[FutureRows], config: ForecastConfig
) -> Plot:
    schema, split, parts = plan.series.schema, plan.split, list(plan.series.parts())
    windows, by_name = split.windows("test"), {future.series.ids: future for future in futures}
    own = np.split(windows, np.searchsorted(windows, plan.series.starts[1:]))
    pairs = [(k, x) for k in range(len(parts)) if len(own[k]) for x in range(plan.rows.channels)]
    shown = [pairs[place] for place in drawing.spread_over(np.arange(len(pairs)))]
    figure, grid = drawing.panels(len(shown), 2)
    middles = {k: own[k][len(own[k]) // 2] - plan.series.starts[k] for k, _ in shown}
    earlier = (parts[k].take(slice(start)) for k, start in middles.items())
    tests, _ = forecast_futures(
        model, earlier, split.horizon, config.level, 0, config.fixed_intervals
    )
    tested = {k: one.paths for k, one in zip(middles, tests, strict=True)}
    for row, (index, column) in zip(grid, shown, strict=True):
        series, future, start = parts[index], by_name[parts[index].ids], middles[index]
        past = min(split.context, max(2 * split.horizon, 48), start)
        sides = (
            (series.values[start - past : start + split.horizon], tested[index]),
            (series.values[-past:], future.paths),
        )
        for axes, (recorded, paths) in zip(row, sides, strict=True):
            drawing.recording(axes, np.arange(len(recorded)) + 1 - past, recorded[:, column])
            steps = np.arange(paths.shape[1]) + 1
            drawing.forecast_band(axes, steps, (x[:, column] for x in paths), BLUE)
        labels = [
            *(drawing.short(x, 14) for x in series.ids),
            drawing.column_label(schema, column, 14),
        ]
        row[0].set_ylabel("\n".join(labels))
    for column, title in enumerate(("The middle test window", "Past the file's end")):
        grid[0, column].set_title(title)
        grid[-1, column].set_xlabel("Steps ahead")
    caption = (
        f"The recording in black, and the forecast with its {100 * config.level:g}% interval in "
        "blue."
    )
    count = len(parts) * plan.rows.channels
    caption += f" {len(shown)} of the {count} series are shown." * (len(shown) < count)
    return Plot.of(figure, "Forecasts", caption)


def _errors(scores: dict[str, dict[str, Any]]) -> Plot:
    figure, left, right = drawing.pair()
    ours = scores["ours"]["mse_by_step"]
    for colour, (name, found) in zip(drawing.PALETTE, scores.items(), strict=False):
        if "mse_by_step" in found:
            line = {"color": colour, "label": name, "zorder": 2 + (name == "ours")}
            drawing.by_step(left, found["mse_by_step"], **line)
            if name in ("identity", "ridge"):
                drawing.by_step(right, found["mse_by_step"] / np.maximum(ours, 1e-12), **line)
    right.axhline(1, **drawing.GUIDE)
    left.set(xlabel="Steps ahead", ylabel="MSE", ylim=0)
    right.set(xlabel="Steps ahead", ylabel="MSE as a multiple of ours")
    left.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderaxespad=0)
    figure.subplots_adjust(top=0.9)
    return Plot.of(
        figure, "Error by step", "On all test windows. On the right, above 1 is our gain."
    )


def _calibration(scores: dict[str, Any]) -> Plot:
    figure, left, right = drawing.pair()
    drawing.by_step(left, scores["coverage_by_step"], color=BLUE)
    left.axhline(0.9, **drawing.GUIDE)
    left.set(xlabel="Steps ahead", ylabel="Share inside the 90% interval", ylim=(0, 1))
    curves = [
        (scores[f"reliability_{end}"], {"color": colour, "label": f"{label} quarter of the steps"})
        for end, label, colour in (("early", "First", BLUE), ("late", "Last", ORANGE))
    ]
    drawing.reliability_diagram(right, curves)
    right.legend()
    return Plot.of(figure, "Calibration by step", "Honest intervals follow the dashed lines.")


def _latent(model: SeriesForecaster, plan: Plan) -> Plot:
    split = plan.split
    windows = np.array(
        [
            np.resize(spread(split.windows(part), LATENT_WINDOWS), LATENT_WINDOWS)
            for part in ("training", "test")
        ]
    )
    contexts = plan.rows.cut(windows.ravel(), -split.recorded, 0)
    adapted = cast(Adapted, model.predictor)
    mean, scale = adapted.moments(jnp.asarray(contexts))
    rows = spread(np.arange(split.recorded), LATENT_ROWS)
    latent = np.asarray(adapted.adapter.encode(jnp.asarray((contexts - mean) / scale)[:, rows])[0])
    figure, *sides = drawing.pair()
    for axes, values, name in zip(
        sides, (contexts[:, rows], latent), ("Series", "Latent channels"), strict=True
    ):
        parts = np.pad(np.reshape(values, (2, -1, values.shape[-1])), ((0, 0), (0, 0), (0, 1)))
        parts = parts - parts[0].mean(axis=0)
        plane = np.linalg.svd(parts[0], full_matrices=False)[2][:2]
        for points, colour, label in zip(
            parts @ plane.T, (BLUE, ORANGE), ("training", "test"), strict=True
        ):
            axes.plot(*points.T, ".", color=colour, ms=3, alpha=0.4, label=label)
        axes.set(xlabel=f"{name}: first principal axis", ylabel="Second")
    sides[0].legend(markerscale=3)
    caption = (
        "Rows of the contexts as they are, and as the pretrained model sees them. Where the two "
        "colours lie apart, the test rows are unlike those that the adapter learned from."
    )
    return Plot.of(figure, "The latent space", caption)


def score_table(result: dict[str, Any]) -> Table:
    return runs_table(result, COLUMNS)


def selection_table(result: dict[str, Any]) -> Table:
    """Each candidate of each run."""
    return [["Candidate", "Run", "Validation MSE", "Gain", ""]] + [
        [
            row["name"],
            str(row["run"]),
            number(row["validation_mse"], 4),
            "n/a" if row["gain"] is None else f"{row['gain']:.1%}",
            "chosen" if row["chosen"] else "clear" * row["clear"],
        ]
        for row in result["selection"]
    ]
