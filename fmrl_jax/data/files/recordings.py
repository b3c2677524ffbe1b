"""One source's rows in order, with their episodes and clock, before any row is left out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmrl_jax.data.files.actions import read_choices
from fmrl_jax.data.files.clocks import Timeline, read_timeline
from fmrl_jax.data.files.opened import OpenedSource
from fmrl_jax.data.files.roles import TERMINAL_FLAGS, assign_roles, flagged_rows
from fmrl_jax.data.files.tables import matching
from fmrl_jax.data.ids import separate_series
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError

SEVERAL = ("observations", "actions", "inputs", "angles")
"""The roles that any number of columns may have."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Recording:
    """Float64 rows in which a missing value is still there, as NaN."""

    observations: np.ndarray
    actions: np.ndarray | None
    rewards: np.ndarray | None
    terminal: np.ndarray
    timeline: Timeline
    schema: Schema
    notes: tuple[str, ...]
    action_notes: tuple[str, ...] = ()
    """Those of the notes that say whether the actions were taken as choices or as amounts."""


def read_recording(
    opened: OpenedSource,
    asked: Schema,
    *,
    discrete: bool = False,
    continuous: bool = False,
    inputs_only: bool = False,
    id: str | None = None,
) -> Recording:
    """With ``inputs_only``, read no rewards, and no actions but those asked for."""
    opened, asked = separate_series(opened, _as_the_format_has_it(asked, opened), id)
    table = opened.table
    schema, notes = assign_roles(table, asked, opened.declared)
    if inputs_only:
        actions = schema.actions if asked.actions else schema.inputs
        schema, notes = replace(schema, actions=actions, rewards=None), []
    rewards = (schema.rewards,) if schema.rewards else ()
    columns = {name: table.numbers(name) for name in schema.observations + schema.actions + rewards}
    if discrete and schema.inputs:
        raise InputError(
            "Measured `inputs` go only with continuous actions. Leave out `discrete`: a switch "
            "between 0 and 1 can be read as an amount."
        )
    # A model knows what its actions are.
    continuous |= inputs_only or bool(schema.inputs)
    choices, assumed = read_choices(
        opened, schema.actions, discrete=discrete, continuous=continuous
    )
    schema = replace(schema, num_actions=choices)
    timeline = read_timeline(opened, schema, list(columns.values()))

    def stack(names: tuple[str, ...]) -> np.ndarray:
        matrix = np.empty((len(timeline.rows), len(names)))
        for index, name in enumerate(names):
            matrix[:, index] = columns[name][timeline.rows]
        return matrix

    if opened.terminal is None:
        terminal = flagged_rows(table, schema, TERMINAL_FLAGS)[timeline.rows]
        # The flag may stand in the row of the last action, one row above the state that it led to.
        terminal |= np.roll(terminal, 1) & timeline.follows
    else:
        terminal = opened.terminal[timeline.rows]
    return Recording(
        observations=stack(schema.observations),
        actions=stack(schema.actions) if schema.actions else None,
        rewards=stack(rewards)[:, 0] if rewards else None,
        terminal=terminal,
        timeline=timeline,
        schema=timeline.describe(schema),
        notes=(*opened.notes, *notes, *timeline.notes, *assumed),
        action_notes=tuple(assumed),
    )


def _as_the_format_has_it(asked: Schema, opened: OpenedSource) -> Schema:
    """The name of a column of lists stands for its entries, and a format may have its own clock."""

    def entries(names: tuple[str, ...]) -> tuple[str, ...]:
        found = [(matching(name, list(opened.vectors)) or [name])[0] for name in names]
        return tuple(entry for name in found for entry in opened.vectors.get(name, (name,)))

    roles: dict[str, Any] = {x: entries(getattr(asked, x)) for x in SEVERAL}
    if declared := opened.declared:
        taken = (*roles["observations"], *roles["actions"], *roles["inputs"])
        if not (asked.time or declared.time in taken):
            roles["time"] = declared.time
        if not (asked.episode or asked.episode_start):
            roles["episode"] = declared.episode
    return replace(asked, **roles)
