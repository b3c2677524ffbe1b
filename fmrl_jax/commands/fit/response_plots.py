"""The step responses and the Bode plot of a fitted model, with its members' spread."""

from typing import Any

import numpy as np

from fmrl_jax.commands.fit.free_run_plots import COLOURS
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.linearisation import (
    AT_REST,
    Linearisation,
    linearise_members,
    standard_response,
)
from fmrl_jax.errors import InputError
from fmrl_jax.reports import drawing
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.units import time_axis

MOST_SHOWN, MOST_STEPS = 3, 1000
MOST_WEIGHTS_OF_A_STEP = 100_000
"""Past so many observations times actions and observations, a linearisation takes too long."""


def response_figures(model: FittedModel, ranked: np.ndarray) -> list[Plot]:
    """None without continuous actions. ``ranked`` lists the observations that vary."""
    schema = model.schema
    columns = len(schema.observations) + len(schema.actions)
    large = columns * len(schema.observations) > MOST_WEIGHTS_OF_A_STEP
    if large or schema.num_actions or not schema.actions:
        return []
    try:
        members = [x for x in linearise_members(model, {}) if np.isfinite(x.A).all()]
    except InputError:  # A user's network may have no forward derivative.
        return []
    if not members:
        return []
    response = np.median([standard_response(model, x, MOST_STEPS) for x in members], axis=0)
    # The pairs in which an action has the most effect within some steps.
    effect = np.abs(response[:30]).max(axis=0)
    shown = np.sort(ranked[np.argsort(-effect[ranked].max(axis=1))[:MOST_SHOWN]])
    actions = np.sort(np.argsort(-effect[shown].max(axis=0))[:MOST_SHOWN])
    steps = _steps_to_show(response[:, shown][:, :, actions])
    resting = np.median([one.drift for one in members]) <= AT_REST
    where = (
        "at an equilibrium near the middle of the training rows"
        if resting
        else "near the middle of the training rows, where it has no equilibrium"
    )
    caption = f"Each line is a member, linearised {where}."
    if (len(shown), len(actions)) != (len(ranked), len(schema.actions)):
        caption += " Only the columns with the strongest effects are shown."
    return [
        _step_responses(schema, members, shown, actions, steps, caption),
        _bode(schema, members, shown, actions, steps),
    ]


def _steps_to_show(response: np.ndarray) -> int:
    """Somewhat more than it takes to settle, or to run away."""
    sizes = np.abs(response).max(axis=(1, 2))
    if sizes.max() > 100:
        return max(int((sizes > 100).argmax()), 10)
    moving = np.abs(response - response[-1]).max(axis=(1, 2)) > 0.03 * sizes.max()
    return int(np.clip(1.3 * np.flatnonzero(moving).max(initial=0), 10, MOST_STEPS))


def _step_responses(
    schema: Schema, members: list[Linearisation], shown: Any, actions: Any, steps: int, caption: str
) -> Plot:
    figure, grid = drawing.panels(len(shown), len(actions))
    responses = np.array([one.step_response(steps) for one in members])
    step, ahead = time_axis(schema)
    for row, place in zip(grid, shown, strict=True):
        for axes, action in zip(row, actions, strict=True):
            axes.axhline(0, **drawing.GUIDE)
            lines = responses[:, :, place, action].T
            axes.plot(
                np.arange(steps + 1) * step, lines, color=COLOURS["ensemble"], lw=1, alpha=0.7
            )
            axes.locator_params(nbins=4)
        row[0].set_ylabel(drawing.column_label(schema, place))
    for top, bottom, action in zip(grid[0], grid[-1], actions, strict=True):
        top.set_title(_action_label(schema, action))
        bottom.set_xlabel(ahead)
    caption = (
        f"The change in each observation after an action rises by 1, in their units. {caption}"
    )
    return Plot.of(figure, "Step responses", caption)


def _bode(
    schema: Schema, members: list[Linearisation], shown: Any, actions: Any, steps: int
) -> Plot:
    figure, grid = drawing.panels(2, len(actions))
    frequencies = np.geomspace(0.3 / steps, np.pi, 150) / members[0].dt
    gains = np.array([one.frequency_response(frequencies) for one in members])
    # Logarithmic axes take long to draw, so the logarithms are drawn on plain ones.
    decades = np.log10(frequencies)
    for top, bottom, action in zip(*grid, actions, strict=True):
        for place, colour in zip(shown, drawing.PALETTE, strict=False):
            own, line = gains[:, :, place, action].T, {"color": colour, "lw": 1, "alpha": 0.7}
            first, *_ = top.plot(decades, 20 * np.log10(np.abs(own) + 1e-30), **line)
            first.set_label(" " + drawing.short(schema.observations[place]))
            # A negative gain starts at -180 degrees, in every member.
            bottom.plot(decades, np.degrees(np.unwrap(np.angle(own * 1j), axis=0)) - 90, **line)
        top.set_title(_action_label(schema, action))
        bottom.set_xlabel(f"Radians a {'second' if schema.dt else 'step'}")
        bottom.set_xticks(np.arange(np.ceil(decades[0]), decades[-1]))
        bottom.xaxis.set_major_formatter(lambda decade, _: f"{10**decade:g}")
        for axes in (top, bottom):
            axes.locator_params("y", nbins=4)
    grid[0, 0].set_ylabel("Gain (dB)")
    grid[1, 0].set_ylabel("Phase (degrees)")
    grid[0, 0].legend()
    caption = (
        "The same linearisations by frequency. Where the members part, the log says little. "
        "fmrl export writes the matrices."
    )
    return Plot.of(figure, "Bode plot", caption)


def _action_label(schema: Schema, action: int) -> str:
    return drawing.column_label(schema, len(schema.observations) + action, 30).replace("\n", " ")
