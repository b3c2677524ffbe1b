"""The verdict and the figure of ``control``."""

from typing import Any

import numpy as np

from fmrl_jax.planning import Tracker, Trial
from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import counted
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.tables import Table, runs_table
from fmrl_jax.reports.units import joined, time_axis

SCORES = {
    "iae": "Mean error",
    "offset": "Offset",
    "travel": "Travel",
    "limit_excess": "Past limits",
}
COLOURS = {"pi": drawing.PALETTE[1], "controller": drawing.PALETTE[0]}
GOOD_OFFSET = 0.02


def control_verdict(result: dict[str, Any], held_out: bool) -> str:
    ours, theirs = result["runs"][0]["metrics"], result["baselines"]["pi"]
    members = counted(result["tested_members"], "member")
    where = f"{members} of the model that it does not plan in" if held_out else "its own model"
    if ours["iae"] is None:
        return f"In a simulation against {where}, the loop ran away. Do not use this controller."
    beside = "where tuned PI loops run away"
    if theirs["iae"] is not None:
        ratio = ours["iae"] / max(theirs["iae"], 1e-30)
        beside = f"with {ratio:.2f} times the error of tuned PI loops"
        if theirs["offset"] > GOOD_OFFSET:
            beside += ", though those have not settled after a load, so the ratio says little"
    settles = (
        ""
        if ours["offset"] <= GOOD_OFFSET
        else f" It is still {ours['offset']:.0%} of the range off after a load: look at the plot."
    )
    return (
        f"In a simulation against {where}, the controller tracks "
        f"{joined(result['config']['track'])} {beside}.{settles} It has not run on the plant."
    )


def control_figures(controller: Tracker, trial: Trial) -> list[Plot]:
    schema = controller.model.schema
    limited = [place for place, _ in controller.limited]
    shown = list(dict.fromkeys([*controller.places, *limited]))[: drawing.MOST_DIMENSIONS]
    actions = range(min(len(controller.low), drawing.MOST_DIMENSIONS))
    step, ahead = time_axis(schema)
    times = np.arange(len(trial.reference)) * step
    with drawing.house_style():
        figure, grid = drawing.panels(len(shown) + len(actions), 1)
        rows = list(grid[:, 0])
        for axes, place in zip(rows, shown, strict=False):
            _paths(axes, times, {name: x[..., place] for name, x in trial.observations.items()})
            for column in np.flatnonzero(controller.places == place):
                axes.plot(times, trial.reference[:, column], **drawing.GUIDE, label="set point")
            for column in np.flatnonzero(np.equal(limited, place)):
                row = np.full(len(schema.observations), controller.limits[-1, column], float)
                axes.axhline(controller.scalers[0].inverse(row)[place], color="#888", ls=":")
            axes.set_ylabel(drawing.column_label(schema, place))
        for axes, action in zip(rows[len(shown) :], actions, strict=True):
            _paths(axes, times, {name: x[..., action] for name, x in trial.actions.items()})
            axes.set_ylabel(drawing.column_label(schema, len(schema.observations) + action))
        for name, first in trial.events.items():
            rows[0].text(first * step, 1.02, f" {name}", transform=rows[0].get_xaxis_transform())
            for axes in rows:
                axes.axvline(first * step, color="#c5cad3", lw=0.8, zorder=0)
        figure.legend(*rows[0].get_legend_handles_labels(), loc=(0.05, 0), ncols=3)
        rows[-1].set_xlabel(ahead.removesuffix(" ahead"))
        caption = (
            "The observations without their noise, and below them the actions, with a line for "
            "each member that stands in for the plant. Dotted lines are soft limits, with margins."
        )
        return [Plot.of(figure, "Simulated loop", caption)]


def _paths(axes: Any, times: np.ndarray, paths: dict[str, np.ndarray]) -> None:
    for name, colour in COLOURS.items():
        first, *_ = axes.plot(times, paths[name].T, color=colour, lw=1, alpha=0.8)
        first.set_label("PI" if name == "pi" else name)
    # PI loops that run away must not flatten the controller's path.
    ours, (low, high) = np.nan_to_num(paths["controller"]), axes.get_ylim()
    if reach := np.ptp(ours):
        axes.set_ylim(max(low, ours.min() - reach), min(high, ours.max() + reach))
    axes.locator_params("y", nbins=4)


def score_table(result: dict[str, Any]) -> Table:
    return runs_table(result, {k: v for k, v in SCORES.items() if k in result["baselines"]["pi"]})
