"""The figures and the tables of ``fmrl fit``."""

from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator

from fmrl_jax.commands.fit.free_run_plots import COLOURS, free_run_figures
from fmrl_jax.commands.fit.response_plots import response_figures
from fmrl_jax.commands.fit.scores import Scored
from fmrl_jax.data.trajectories import Schema, Trajectories
from fmrl_jax.dynamics.folds import kind_in_words
from fmrl_jax.dynamics.scoring import Examples, Scores
from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import number
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.tables import COLUMNS, Table, runs_table
from fmrl_jax.reports.units import duration, time_axis


def fit_figures(
    test: Trajectories,
    scored: dict[str, Scored],
    examples: Examples,
    curves: dict[str, dict[str, np.ndarray]],
) -> list[Plot]:
    """``scored`` and ``curves`` are under each model's name, and ours is ``ensemble``."""
    schema, scores = test.schema, {name: one.scores for name, one in scored.items()}
    r2 = np.ma.masked_invalid(scores["ensemble"].r2).mean(axis=0)
    ranked = np.argsort(r2.filled(np.inf))[: max(r2.count(), 1)]
    with drawing.house_style():
        return [
            _accuracy(schema, scores, ranked),
            _forecasts(schema, examples, ranked),
            *free_run_figures(test, {name: one.free for name, one in scored.items()}, ranked),
            *response_figures(scored["ensemble"].model, ranked),
            _calibration(scores),
            _training(curves),
        ]


def _line(name: str) -> dict[str, Any]:
    ours = name == "ensemble"
    return {"color": COLOURS[name], "label": name, "lw": 1.2 + ours, "zorder": 2 + ours}


def _accuracy(schema: Schema, scores: dict[str, Scores], ranked: np.ndarray) -> Plot:
    figure, left, right = drawing.pair()
    for name, found in scores.items():
        drawing.by_step(left, np.ma.masked_invalid(found.r2).mean(axis=1), **_line(name))
    clock = f" of {duration(1, schema.dt, schema.time_unit)}" if schema.dt else ""
    left.set(xlabel=f"Steps{clock} ahead", ylabel="R²", ylim=(max(left.get_ylim()[0], -0.5), 1.02))
    left.legend(loc="lower left")

    shown = ranked[:12]
    for name, found in reversed(scores.items()):
        values = np.clip(np.ma.masked_invalid(found.r2).mean(axis=0)[shown], -0.5, 1)
        right.plot(values, np.arange(len(shown)), "o", color=COLOURS[name])
    right.set_yticks(np.arange(len(shown)), [drawing.short(schema.observations[i]) for i in shown])
    right.set(xlabel="Mean R²", xlim=(right.get_xlim()[0], 1.03), ylim=(-0.6, len(shown) - 0.4))
    right.grid(axis="y", color="#e6e9ef")
    figure.subplots_adjust(wspace=0.35)
    which = "observation" if len(shown) == len(ranked) else "of the 12 hardest observations"
    caption = f"R² at each step, and for each {which}. Values under -0.5 are cut off."
    return Plot.of(figure, "Accuracy", caption)


def _forecasts(schema: Schema, examples: Examples, ranked: np.ndarray) -> Plot:
    shown, horizon = drawing.spread_over(ranked), examples.mean.shape[1]
    figure, grid = drawing.panels(len(shown), 3)
    step, ahead = time_axis(schema)
    times = (np.arange(-examples.truth.shape[1], 0) + horizon + 1) * step
    for row, dimension in zip(grid, shown, strict=True):
        for example, axes in enumerate(row):
            pick = (example, slice(None), dimension)
            paths = examples.mean[pick], examples.lower[pick], examples.upper[pick]
            drawing.recording(axes, times, examples.truth[pick])
            drawing.forecast_band(axes, times[-horizon:], paths, COLOURS["ensemble"])
        row[0].set_ylabel(drawing.column_label(schema, dimension))
    for top, bottom, title in zip(grid[0], grid[-1], ("Good", "Typical", "Bad"), strict=True):
        top.set_title(title)
        bottom.set_xlabel(ahead)
    caption = (
        "The recording in black, and the forecast with its 90% interval in blue, for the test "
        "windows at the 10th, 50th and 90th percentile of the error."
    )
    if len(shown) < len(ranked):
        caption += f" {len(shown)} of {len(ranked)} observations are shown, the hardest among them."
    return Plot.of(figure, "Forecasts", caption)


def _calibration(scores: dict[str, Scores]) -> Plot:
    figure, left, right = drawing.pair()
    drawing.reliability_diagram(left, [(x.reliability, _line(name)) for name, x in scores.items()])
    right.axhline(0.9, **drawing.GUIDE)
    for name, found in scores.items():
        drawing.by_step(right, found.coverage, **_line(name))
    left.legend()
    right.set(xlabel="Steps ahead", ylabel="Share inside the 90% interval")
    right.set_ylim(min(right.get_ylim()[0], 0.7), 1)
    caption = (
        "The reliability diagram, and the coverage at each step. Honest intervals follow the "
        "dashed lines. Every model's were calibrated on validation data."
    )
    return Plot.of(figure, "Calibration", caption)


def _training(curves: dict[str, dict[str, np.ndarray]]) -> Plot:
    figure, left, right = drawing.pair()
    for axes, key, label in (
        (left, "loss", "Training loss"),
        (right, "validation_mse", "Validation MSE"),
    ):
        for name, log in curves.items():
            axes.plot(log["step"], log[key], ".-", color=COLOURS[name], label=name)
        axes.set(xlabel="Steps of the optimiser", ylabel=label)
        if all((log[key] > 0).all() for log in curves.values()):
            drawing.log_axis(axes, "y")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.yaxis.set_minor_formatter("")
    right.legend()
    caption = (
        "Means over the members, each of which keeps its best weights. Under Muon or AdamW, a "
        "multi-step loss takes in more steps over the first 30% of training, so it may rise there. "
        "Only the validation errors compare across models."
    )
    return Plot.of(figure, "Training", caption)


def score_table(result: dict[str, Any]) -> Table:
    return runs_table(result, COLUMNS | {"free_run_r2": "R² free"})


def selection_table(result: dict[str, Any]) -> Table:
    """Each candidate of each run."""
    header = ["Run", "Network", "History", "Loss horizon", "Validation R²", "Free-run MSE", ""]
    return [header] + [
        [
            str(row["run"]),
            kind_in_words(row),
            *(str(row[name]) for name in ("history", "loss_horizon")),
            number(row["validation_r2_mean"], 5),
            number(row.get("validation_free_run_mse")),
            f"dropped at step {x:,}" if (x := row.get("dropped_at")) else "chosen" * row["chosen"],
        ]
        for row in result["selection"]
    ]


def remarks(result: dict[str, Any]) -> list[str]:
    """Sentences on the runs that their table has no column for."""
    lines = []
    for index, run in enumerate(result["runs"]):
        which = f"Run {index}: " if len(result["runs"]) > 1 else ""
        if spread := run.get("cross_validation"):
            lines.append(
                f"{which}Trained on each of {len(spread['r2_by_fold'])} folds, the test R² is "
                f"{number(spread['r2_mean'])} ± {number(spread['r2_std'])}."
            )
        if len(weights := run.get("implied_weights", ())) > 1:
            lines.append(
                f"{which}The learned variances weigh the loss's first step by {number(weights[0])} "
                f"and its last by {number(weights[-1])}."
            )
    return lines
