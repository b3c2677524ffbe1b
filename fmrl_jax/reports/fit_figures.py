"""The figures in the report of ``fit``."""

import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from fmrl_jax.data.trajectories import Schema
from fmrl_jax.dynamics.scoring import Examples, Scores
from fmrl_jax.metrics.calibration import LEVELS
from fmrl_jax.reports.page import Plot

COLOURS = {"ensemble": "#0072b2", "one-step": "#d55e00", "linear": "#009e73", "persistence": "#888"}
MOST_DIMENSIONS = 6
WIDTH = 10.0
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # A column's name may hold dollar signs.
}


def fit_figures(
    schema: Schema,
    scores: dict[str, Scores],
    examples: Examples,
    curves: dict[str, dict[str, np.ndarray]],
) -> list[Plot]:
    """``scores`` and ``curves`` are under each model's name, and ours is ``ensemble``."""
    r2 = np.ma.masked_invalid(scores["ensemble"].r2).mean(axis=0)
    ranked = np.argsort(r2.filled(np.inf))[: max(r2.count(), 1)]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [
            _accuracy(schema, scores, ranked),
            _forecasts(schema, examples, ranked),
            _calibration(scores),
            _training(curves),
        ]


def _pair() -> tuple[Figure, Any, Any]:
    figure = Figure((WIDTH, 3.3))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.15, top=0.96, wspace=0.22)
    left, right = figure.subplots(1, 2)
    return figure, left, right


def _by_step(axes: Any, values: np.ndarray, name: str) -> None:
    steps, marker = np.arange(1, len(values) + 1), "o" if len(values) < 10 else None
    ours = name == "ensemble"
    axes.plot(
        steps,
        values,
        color=COLOURS[name],
        label=name,
        marker=marker,
        lw=1.2 + ours,
        zorder=2 + ours,
    )
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _short(name: str) -> str:
    return name if len(name) <= 18 else name[:17] + "…"


def _accuracy(schema: Schema, scores: dict[str, Scores], ranked: np.ndarray) -> Plot:
    figure, left, right = _pair()
    for name, found in scores.items():
        _by_step(left, np.ma.masked_invalid(found.r2).mean(axis=1), name)
    clock = f" of {schema.dt:.3g} s" if schema.dt else ""
    left.set(xlabel=f"Steps{clock} ahead", ylabel="R²", ylim=(max(left.get_ylim()[0], -0.5), 1.02))
    left.legend(loc="lower left")

    shown = ranked[:12]
    for name, found in reversed(scores.items()):
        values = np.clip(np.ma.masked_invalid(found.r2).mean(axis=0)[shown], -0.5, 1)
        right.plot(values, np.arange(len(shown)), "o", color=COLOURS[name])
    right.set_yticks(np.arange(len(shown)), [_short(schema.observations[i]) for i in shown])
    right.set(xlabel="Mean R²", xlim=(right.get_xlim()[0], 1.03), ylim=(-0.6, len(shown) - 0.4))
    right.grid(axis="y", color="#e6e9ef")
    figure.subplots_adjust(wspace=0.35)
    which = "observation" if len(shown) == len(ranked) else "of the 12 hardest observations"
    caption = f"R² at each step, and for each {which}. Values under -0.5 are cut off."
    return Plot.of(figure, "Accuracy", caption)


def _forecasts(schema: Schema, examples: Examples, ranked: np.ndarray) -> Plot:
    places = np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_DIMENSIONS)).astype(int)
    shown, horizon = np.sort(ranked[places]), examples.mean.shape[1]
    height = 0.8 + 1.3 * len(shown)
    figure = Figure((WIDTH, height))
    figure.subplots_adjust(0.09, 0.5 / height, 0.98, 1 - 0.3 / height, wspace=0.25, hspace=0.25)
    grid = figure.subplots(len(shown), 3, sharex=True, squeeze=False)
    times = (np.arange(-examples.truth.shape[1], 0) + horizon + 1) * (schema.dt or 1)
    ahead, colour = times[-horizon:], COLOURS["ensemble"]
    for row, dimension in zip(grid, shown, strict=True):
        for example, axes in enumerate(row):
            pick = (example, slice(None), dimension)
            axes.axvline(0, color="#c5cad3", lw=0.8)
            axes.fill_between(
                ahead, examples.lower[pick], examples.upper[pick], color=colour, alpha=0.22, lw=0
            )
            axes.plot(times, examples.truth[pick], color="#222", lw=0.8)
            axes.plot(ahead, examples.mean[pick], color=colour, lw=1.6, marker="o" * (horizon < 3))
            axes.locator_params(nbins=4)
        row[0].set_ylabel(_short(schema.observations[dimension]))
    for top, bottom, title in zip(grid[0], grid[-1], ("Good", "Typical", "Bad"), strict=True):
        top.set_title(title)
        bottom.set_xlabel("Seconds ahead" if schema.dt else "Steps ahead")
    caption = (
        "The recording in black, and the forecast with its 90% interval in blue, for the test "
        "windows at the 10th, 50th and 90th percentile of the error."
    )
    if len(shown) < len(ranked):
        caption += f" {len(shown)} of {len(ranked)} observations are shown, the hardest among them."
    return Plot.of(figure, "Forecasts", caption)


def _calibration(scores: dict[str, Scores]) -> Plot:
    figure, left, right = _pair()
    left.plot([0, 1], [0, 1], "--", color="#222", lw=0.8)
    right.axhline(0.9, ls="--", color="#222", lw=0.8)
    for name, found in scores.items():
        ours = name == "ensemble"
        left.plot(
            LEVELS,
            found.reliability,
            color=COLOURS[name],
            label=name,
            lw=1.2 + ours,
            zorder=2 + ours,
        )
        _by_step(right, found.coverage, name)
    left.set(xlabel="Quantile level", ylabel="Share of truths below it")
    left.legend()
    right.set(xlabel="Steps ahead", ylabel="Share inside the 90% interval")
    right.set_ylim(min(right.get_ylim()[0], 0.7), 1)
    caption = (
        "The reliability diagram, and the coverage at each step. Honest intervals follow the "
        "dashed lines. Every model's were calibrated on validation data."
    )
    return Plot.of(figure, "Calibration", caption)


def _training(curves: dict[str, dict[str, np.ndarray]]) -> Plot:
    figure, left, right = _pair()
    for axes, key, label in (
        (left, "loss", "Training loss"),
        (right, "validation_mse", "Validation MSE"),
    ):
        for name, log in curves.items():
            axes.plot(log["step"], log[key], ".-", color=COLOURS[name], label=name)
        axes.set(xlabel="Gradient steps", ylabel=label)
        if all((log[key] > 0).all() for log in curves.values()):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.yaxis.set_minor_formatter("")
    right.legend()
    caption = (
        "Means over the members, each of which keeps its best weights. A multi-step loss takes in "
        "more steps over the first 30% of training, so it may rise there. Only the validation "
        "errors compare across models."
    )
    return Plot.of(figure, "Training", caption)
