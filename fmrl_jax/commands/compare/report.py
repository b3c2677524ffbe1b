"""The verdict and the figures of ``fmrl compare``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from fmrl_jax.data.trajectories import Schema
from fmrl_jax.incontext.comparison import Comparison
from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import counted, number
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.tables import COLUMNS, Table
from fmrl_jax.reports.units import error_text, time_axis
from fmrl_jax.reports.verdict import coverage_text, horizon_text

MOST_FORECASTS = 3
MOST_ROWS = 24
Entries = dict[str, dict[str, Any]]
"""Something of each model under its name, best first: its scores, or the style of its lines."""


def compare_verdict(result: dict[str, Any]) -> str:
    best, second, *rest = result["ranking"]
    windows = len(result["data"]["window_starts"])
    verdict = (
        f"The least error over {horizon_text(result)} is that of {best['name']}: an MSE of "
        f"{number(best['metrics']['mse'])}, against {number(second['metrics']['mse'])} for "
        f"{second['name']}."
    )
    gap = second["mse_above_best"]
    if gap is None or gap[0] <= 0:
        verdict += f" That is a tie: {counted(windows, 'window')} cannot tell these two apart."
    if best["name"] in result["baselines"]:
        if {row["name"] for row in (second, *rest)} - set(result["baselines"]):
            verdict += " None of your models beats that baseline."
    elif second["name"] not in result["baselines"]:
        name = min(result["baselines"], key=lambda name: result["baselines"][name]["mse"])
        verdict += f" The best baseline, {name}, has {number(result['baselines'][name]['mse'])}."
    verdict += coverage_text(best["metrics"]["coverage_90"], "The leader's")
    return verdict + error_text(result["data"], [best], "Its")


def compare_figures(comparison: Comparison) -> list[Plot]:
    schema = comparison.windows.data.schema
    entries = {name: one.entry for name, one in comparison.ranked.items()}
    errors = np.ma.masked_invalid(next(iter(entries.values()))["mse_by_dimension"])
    hardest = np.argsort(-errors.filled(-np.inf))[: errors.count()]
    lines = {
        name: {
            "color": drawing.PALETTE[place % len(drawing.PALETTE)],
            "ls": ("-", ":", "-.")[place // len(drawing.PALETTE) % 3],
            "label": f" {drawing.short(name, 36)}",  # A legend drops a name that starts with _.
        }
        for place, name in enumerate(entries)
    }
    with drawing.house_style():
        return [
            _by_step(entries, lines),
            _by_dimension(schema, entries, lines, np.sort(hardest[:MOST_ROWS]), len(hardest)),
            _forecasts(comparison, lines, hardest),
            _calibration(entries, lines),
        ]


def _error_axis(axes: Axes, which: str, values: Sequence[ArrayLike]) -> None:
    """Errors that differ by orders of magnitude need a logarithmic axis."""
    known = np.ma.masked_invalid(np.concatenate(values))
    if known.min() > 0 and known.max() > 30 * known.min():
        drawing.log_axis(axes, which)


def _by_step(entries: Entries, lines: Entries) -> Plot:
    figure, left, right = drawing.pair()
    curves = []
    for name, entry in entries.items():
        drawing.by_step(left, entry["mse_by_step"], **lines[name])
        lengths, errors = zip(*entry["one_step_mse_by_context"].items(), strict=True)
        right.plot(lengths, errors, marker="o", **lines[name])
        curves.append(errors)
    left.set(xlabel="Steps ahead", ylabel="MSE")
    right.set(xlabel="Rows of context", ylabel="One-step MSE", xscale="log")
    right.set_xticks(lengths, map(str, lengths))
    right.set_xticks([], minor=True)
    _error_axis(left, "y", [entry["mse_by_step"] for entry in entries.values()])
    _error_axis(right, "y", curves)
    _legend(figure, left)
    caption = (
        "The error at each step, and the first step's error from shorter contexts. A model that "
        "learns from its context falls to the right."
    )
    return Plot.of(figure, "Error by step and by context", caption)


def _legend(figure: Figure, axes: Axes) -> None:
    """Put the models' names above the axes, and make the figure taller by as much."""
    handles, labels = axes.get_legend_handles_labels()
    height, bottom = figure.get_figheight(), figure.subplotpars.bottom
    total = height + 0.1 + 0.19 * -(-len(labels) // 4)
    figure.set_figheight(total)
    figure.subplots_adjust(bottom=bottom * height / total, top=(height - 0.1) / total)
    figure.legend(handles, labels, loc="upper center", ncols=4)


def _by_dimension(
    schema: Schema, entries: Entries, lines: Entries, shown: np.ndarray, count: int
) -> Plot:
    height = 1.0 + 0.2 * len(shown)
    figure = Figure((drawing.WIDTH, height))
    figure.subplots_adjust(0.15, 0.5 / height, 0.98)
    axes, places = figure.subplots(), np.arange(len(shown))
    for rank, (name, entry) in enumerate(entries.items()):
        line: Any = lines[name] | {"ls": "", "marker": "o", "zorder": 3 - rank / len(entries)}
        axes.plot(entry["mse_by_dimension"][shown], places, **line)
    axes.set_yticks(places, [drawing.short(schema.observations[index]) for index in shown])
    axes.set(xlabel="MSE", ylim=(len(shown) - 0.4, -0.6))
    axes.grid(axis="y", color="#e6e9ef")
    _error_axis(axes, "x", [entry["mse_by_dimension"][shown] for entry in entries.values()])
    _legend(figure, axes)
    which = "observation" if len(shown) == count else f"of the {len(shown)} hardest observations"
    return Plot.of(figure, "Error by dimension", f"The mean over all steps, for each {which}.")


def _median_window(comparison: Comparison) -> tuple[np.ndarray, dict[str, list[np.ndarray]]]:
    """The window of median difficulty: its rows, and the best models' means and intervals."""
    windows, scored = comparison.windows, comparison.ranked
    difficulty = np.mean([one.forecasts["mse"] for one in scored.values()], axis=0)
    index = int(np.argsort(difficulty)[np.isfinite(difficulty).sum() // 2])
    context, _ = windows.request(index, min(windows.context, max(2 * windows.horizon, 20)), 1)
    rows = np.concatenate([context, windows.targets(index)])
    rows = np.cumsum([rows[0], *windows.difference(rows[1:], rows[:-1])], axis=0)  # no jump at ±π
    return rows, {
        name: [rows[len(context) :] + one.forecasts[x][index] for x in ("errors", "lower", "upper")]
        for name, one in list(scored.items())[:MOST_FORECASTS]
    }


def _forecasts(comparison: Comparison, lines: Entries, hardest: np.ndarray) -> Plot:
    rows, forecasts = _median_window(comparison)
    schema, horizon = comparison.windows.data.schema, comparison.windows.horizon
    names, shown = list(forecasts), drawing.spread_over(hardest)
    step, ahead = time_axis(schema)
    times = (np.arange(-len(rows), 0) + horizon + 1) * step
    figure, grid = drawing.panels(len(shown), len(names))
    for row, dimension in zip(grid, shown, strict=True):
        for axes, name in zip(row, names, strict=True):
            paths = (path[:, dimension] for path in forecasts[name])
            drawing.recording(axes, times, rows[:, dimension])
            drawing.forecast_band(axes, times[-horizon:], paths, lines[name]["color"])
        limits = [axes.get_ylim() for axes in row]
        for axes in row:
            axes.set_ylim(np.min(limits), np.max(limits))
        row[0].set_ylabel(drawing.column_label(schema, dimension))
    for top, bottom, name in zip(grid[0], grid[-1], names, strict=True):
        top.set_title(lines[name]["label"])
        bottom.set_xlabel(ahead)
    caption = (
        "The recording in black, and the best models' forecasts with their 90% intervals, for the "
        "window of median difficulty."
    )
    return Plot.of(figure, "Forecasts", caption)


def _calibration(entries: Entries, lines: Entries) -> Plot:
    figure, left, right = drawing.pair()
    drawing.reliability_diagram(left, [(x["reliability"], lines[k]) for k, x in entries.items()])
    right.axhline(0.9, **drawing.GUIDE)
    for name, entry in entries.items():
        drawing.by_step(right, entry["coverage_90_by_step"], **lines[name])
    right.set(xlabel="Steps ahead", ylabel="Share inside the 90% interval")
    _legend(figure, left)
    caption = (
        "The reliability diagram, and the coverage at each step. Honest intervals follow the "
        "dashed lines."
    )
    return Plot.of(figure, "Calibration", caption)


def score_table(result: dict[str, Any]) -> Table:
    def cell(row: dict[str, Any], key: str) -> str:
        ends = row["intervals"][key]
        return number(row["metrics"][key]) + (
            f"\n({' to '.join(map(number, ends))})" if ends else ""
        )

    keys = ("mse", "r2_mean", "crps", "coverage_90", "ks")
    rows = [["Model", *(COLUMNS[key] for key in keys), "Seconds"]]
    for row in result["ranking"]:
        rows.append(
            [row["name"], *(cell(row, key) for key in keys), f"{row['metrics']['seconds']:,.1f}"]
        )
    failed = [run["name"] for run in result["runs"] if run["status"] != "finished"]
    return rows + [[f"{name} (diverged)", *["n/a"] * (len(keys) + 1)] for name in failed]
