"""One source's rows in order, with their episodes and clock, before any row is left out."""

from dataclasses import dataclass, replace

import numpy as np

from fmrl_jax.data.files.clocks import Timeline, read_timeline
from fmrl_jax.data.files.roles import TERMINAL_FLAGS, assign_roles, flagged_rows
from fmrl_jax.data.files.sources import OpenedSource
from fmrl_jax.data.files.tables import Table, listed
from fmrl_jax.data.limits import MAX_DISCRETE_ACTIONS
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError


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


def read_recording(
    opened: OpenedSource, asked: Schema, *, discrete: bool = False, inputs_only: bool = False
) -> Recording:
    """With ``inputs_only``, read no rewards, and no actions but those asked for."""
    table = opened.table
    schema, notes = assign_roles(table, asked, opened.declared)
    if inputs_only:
        actions = schema.actions if asked.actions else ()
        schema, notes = replace(schema, actions=actions, rewards=None, num_actions=None), []
    rewards = (schema.rewards,) if schema.rewards else ()
    columns = {name: table.numbers(name) for name in schema.observations + schema.actions + rewards}
    if discrete or schema.num_actions:
        schema = replace(schema, num_actions=_count_actions(table, schema))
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
        schema=replace(schema, dt=timeline.step),
        notes=(*opened.notes, *notes, *timeline.notes),
    )


def check_choices(table: Table, name: str, count: int) -> np.ndarray:
    """A discrete action's values, which must be indices below ``count``."""
    values = table.numbers(name)
    wrong = np.isfinite(values) & ((values != np.round(values)) | (values < 0) | (values >= count))
    if wrong.any():
        row = int(wrong.argmax())
        raise table.refusal(
            row,
            name,
            f"{values[row]:g} is not a discrete action. "
            f"Number the choices with whole numbers from 0 to at most {count - 1:,}.",
        )
    return values[np.isfinite(values)]


def _count_actions(table: Table, schema: Schema) -> int:
    if len(schema.actions) != 1:
        raise InputError(
            f"{table.source}: a discrete action is one column, and the actions are: "
            f"{listed(schema.actions)}. Name one with `actions`, or leave out `discrete`."
        )
    limit = min(schema.num_actions or MAX_DISCRETE_ACTIONS, MAX_DISCRETE_ACTIONS)
    taken = check_choices(table, schema.actions[0], limit)
    return limit if schema.num_actions else int(taken.max(initial=0)) + 1
