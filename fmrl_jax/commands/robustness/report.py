"""The verdict and the figures of ``robustness``."""

import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import amount
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.tables import Table, runs_table

UNITS = {
    "frequency": "Frequency removed, in cycles",
    "brightness": "Brightness added, share of range",
    "contrast": "Share of contrast lost",
    "blur": "Blur, in pixels",
    "shift": "Shift, in pixels",
    "rotation": "Rotation, in degrees",
    "compression": "Compression's step",
    "noise": "Noise, share of range",
}
COLUMNS = 4
SCORES = {
    "return": "Return",
    "impact": "Impact",
    "greatest_q": "Greatest Q",
    "discounted_return": "Discounted",
}


def robustness_verdict(result: dict[str, Any]) -> str:
    random = amount(result["baselines"]["random"]["return"])
    runs = _scored(result)
    if not runs:
        return f"The policy does no better than random actions, at {random}: it has no lead."
    impacts = _column(runs, "impact").mean(axis=0)
    worst = runs[0]["changes"][impacts.argmax()]
    clean = amount(np.mean([run["metrics"]["return"] for run in runs]))
    whose = "The policy earns" if len(runs) == 1 else f"On average the {len(runs)} policies earn"
    return (
        f"{whose} {clean}, and random actions {random}. The changes cost {impacts.mean():.0%} of "
        f"that lead on average, and at worst {impacts.max():.0%}: {worst['change']} at "
        f"{worst['strength']:g}."
    )


def robustness_figures(result: dict[str, Any], pictures: list[np.ndarray]) -> list[Plot]:
    """``pictures`` holds one observation as it is, and then under each change."""
    rows = result["runs"][0]["changes"]
    groups = {
        name: [at for at, row in enumerate(rows) if row["change"] == name]
        for name in dict.fromkeys(row["change"] for row in rows)
    }
    runs, plots = _scored(result), []
    with drawing.house_style():
        if runs:
            plots.append(_by_strength(runs, groups))
        if runs and "feature_distance" in rows[0]:
            plots.append(_by_distance(runs, groups, result["config"]["vision_model"]))
        if pictures:
            plots.append(_frames(rows, groups, pictures))
    return plots


def _scored(result: dict[str, Any]) -> list[dict[str, Any]]:
    return [run for run in result["runs"] if run["metrics"]["impact"] is not None]


def _column(runs: list[dict[str, Any]], key: str) -> np.ndarray:
    return np.array([[row[key] for row in run["changes"]] for run in runs], float)


def _by_strength(runs: list[dict[str, Any]], groups: dict[str, list[int]]) -> Plot:
    rows, columns = -(-len(groups) // COLUMNS), min(len(groups), COLUMNS)
    figure = Figure((drawing.WIDTH, 0.8 + 2.1 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    strengths, impacts, errors = (_column(runs, x) for x in ("strength", "impact", "impact_error"))
    for axes, name, colour in itertools.zip_longest(grid.flat, groups, drawing.PALETTE):
        if name is None:
            axes and axes.remove()
            continue
        x, ys = strengths[0, groups[name]], impacts[:, groups[name]]
        axes.axhline(0, **drawing.GUIDE)
        axes.plot(x, ys.mean(axis=0), color=colour, marker="o", ms=3)
        if len(runs) > 1:
            axes.plot(x, ys.T, color=colour, lw=0.6, alpha=0.4)
        else:
            reach = 2 * errors[0, groups[name]]
            axes.fill_between(x, ys[0] - reach, ys[0] + reach, color=colour, alpha=0.15, lw=0)
        axes.set_xlabel(UNITS[name])
    figure.supylabel("Impact", fontsize="medium")
    spread = "Thin lines are single runs." if len(runs) > 1 else "Bands are two standard errors."
    return Plot.of(figure, "Impact by strength", f"0 is no loss, and 1 is random actions. {spread}")


def _by_distance(runs: list[dict[str, Any]], groups: dict[str, list[int]], model: str) -> Plot:
    figure = Figure((drawing.WIDTH, 3.6), layout="constrained")
    axes = figure.subplots()
    distances, impacts = (_column(runs, x).mean(axis=0) for x in ("feature_distance", "impact"))
    for (name, places), colour in zip(groups.items(), drawing.PALETTE, strict=False):
        style = "o" if name == "frequency" else "o-"
        axes.plot(distances[places], impacts[places], style, color=colour, ms=4, label=name)
    axes.set(xlabel="Feature distance", ylabel="Impact")
    figure.legend(loc="outside right upper")
    caption = (
        f"How unlike the frames look to {model}, by LPIPS's formula without its learned weights. "
        "A point at the upper left is a slight change that costs much."
    )
    return Plot.of(figure, "Impact by perceptual distance", caption)


def _frames(
    rows: list[dict[str, Any]], groups: dict[str, list[int]], pictures: list[np.ndarray]
) -> Plot:
    figure = Figure((drawing.WIDTH, 6.6), layout="constrained")
    grid = figure.subplots(COLUMNS, 8)
    shown = [(grid[0, 0], "unchanged", pictures[0])]
    for column, (name, places) in enumerate(groups.items(), start=1):
        picks = np.unique(np.linspace(0, len(places) - 1, COLUMNS).round().astype(int))
        for axes, at in zip(grid[:, column], np.take(places, picks), strict=False):
            shown.append((axes, f"{name} {rows[at]['strength']:g}", pictures[at + 1]))
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, title, picture in shown:
        axes.imshow(np.moveaxis(picture, 0, -1), interpolation="nearest")
        axes.set_title(title, fontsize=8)
    return Plot.of(figure, "What the policy sees", "The latest frame, with a hue for each channel.")


def score_table(result: dict[str, Any]) -> Table:
    return runs_table(result, SCORES)
