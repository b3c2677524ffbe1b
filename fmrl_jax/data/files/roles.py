"""Which column is what: as the user names them, else as the source or convention has it."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fmrl_jax.data.files.numeric_clocks import AS_RELEASED
from fmrl_jax.data.files.tables import Table, fold, listed
from fmrl_jax.data.files.times import named_clock, other_half
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError

ARRAY_KEYS = {
    "observations": ("observations", "obs"),
    "next_observations": ("next_observations", "next_obs"),
    "actions": ("actions", "acts", "action"),
    "rewards": ("rewards", "rews", "reward"),
    "terminals": ("terminals", "terminations", "terminated", "terminal", "dones", "done"),
    "timeouts": ("timeouts", "truncations", "truncated"),
}
"""The names that RL libraries give each array."""
# The role's field in the schema, its name in a sentence, and its usual names, best first.
_SINGLE_ROLES = (
    ("time", "the clock", ("time", "timestamp", "t")),
    ("episode", "the episode", ("episode", "episode_id")),
    ("episode_start", "the start of an episode", ("episode_start",)),
    ("rewards", "the reward", ("reward", "rewards")),
)
TERMINAL_FLAGS = ("terminal", "terminals", "terminated", "done", "dones")
END_FLAGS = (*TERMINAL_FLAGS, "timeout", "timeouts", "truncated")
_ACTION = re.compile(r"actions?|(actions?|act)_.+")


def assign_roles(table: Table, asked: Schema, declared: Schema | None) -> tuple[Schema, list[str]]:
    """Complete the roles that were asked for, in the table's spelling, and say what was assumed.

    ``declared`` holds the roles that a file of arrays gives its own columns. The inputs stand apart
    in ``asked``, and join the actions in the result.
    """
    schema = _spell(table, asked)
    taken = _columns(schema)
    for name in taken:
        if taken.count(name) > 1:
            raise InputError(f"{table.source}: column '{name}' is named twice. Give it one role.")
    free = [name for name in table.names if name and name not in taken]
    notes: list[str] = []
    if declared is None:
        schema, notes = _by_convention(table, schema, free)
    else:
        schema = _as_declared(schema, declared, free)
    if not schema.observations:
        raise InputError(
            f"{table.source} has no column of numbers left to be an observation. "
            f"Name some with `observations`. Its columns are: {listed(table.names)}."
        )
    for name in schema.angles:
        if name not in schema.observations:
            raise InputError(
                f"{table.source}: the angle '{name}' is not an observation. "
                f"Give `angles` some of: {listed(schema.observations)}."
            )
    units = table.units_of(_columns(schema))
    return replace(schema, actions=schema.actions + schema.inputs, units=units), notes


def flagged_rows(table: Table, schema: Schema, usual: Sequence[str]) -> np.ndarray:
    """The rows marked in any column of flags that has a usual name and no other role."""
    flagged = np.zeros(len(table), bool)
    for name in _flag_columns(table, schema, usual):
        flagged |= table.numbers(name) == 1
    return flagged


def _flag_columns(table: Table, schema: Schema, usual: Sequence[str]) -> list[str]:
    named = [name for name in table.names if fold(name) in usual and name not in _columns(schema)]
    return [
        name
        for name in named
        if table.is_numeric(name) and np.isin(np.nan_to_num(table.numbers(name)), (0, 1)).all()
    ]


def _spell(table: Table, asked: Schema) -> Schema:
    def several(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(table.find(name) for name in names)

    def one(name: str | None) -> str | None:
        return None if name is None else table.find(name)

    return Schema(
        observations=several(asked.observations),
        actions=several(asked.actions),
        inputs=several(asked.inputs),
        angles=tuple(dict.fromkeys(several(asked.angles))),
        rewards=one(asked.rewards),
        time=one(asked.time),
        time_unit=asked.time_unit,
        episode=one(asked.episode),
        episode_start=one(asked.episode_start),
    )


def _columns(schema: Schema) -> list[str]:
    single = (getattr(schema, role) for role, _, _ in _SINGLE_ROLES)
    return [*schema.observations, *schema.actions, *schema.inputs, *filter(None, single)]


def _as_declared(schema: Schema, declared: Schema, free: list[str]) -> Schema:
    def remaining(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in free)

    observations = schema.observations or remaining(declared.observations)
    actions = schema.actions or remaining(declared.actions)
    return replace(
        schema,
        observations=observations,
        actions=actions,
        rewards=schema.rewards or (declared.rewards if declared.rewards in free else None),
        angles=schema.angles or tuple(name for name in declared.angles if name in observations),
        dt=declared.dt,
    )


def _by_convention(table: Table, schema: Schema, free: list[str]) -> tuple[Schema, list[str]]:
    assumed, released = [], schema.time_unit == AS_RELEASED
    for role, phrase, usual in _SINGLE_ROLES:
        found = [name for word in usual for name in free if fold(name) == word]
        if role == "time" and not (schema.time or released):
            found = _clocks(table, found, free)
        if found and getattr(schema, role) is None:
            schema = replace(schema, **{role: found[0]})  # type: ignore[arg-type]
            free.remove(found[0])
            assumed.append(f"{found[0]} is {phrase}")
    if schema.time and not released and (half := other_half(table, schema.time)) in free:
        free.remove(half)
    for name in _flag_columns(table, schema, END_FLAGS):
        free.remove(name)
        assumed.append(f"{name} marks the end of an episode")
    if not schema.actions:
        actions = tuple(name for name in free if _ACTION.fullmatch(fold(name)))
        schema = replace(schema, actions=actions)
        free = [name for name in free if name not in actions]
        assumed.append(
            f"the actions are {listed(actions)}"
            if actions
            else "no actions were named"
            + (not schema.inputs) * ", so the system is taken to run by itself"
        )
    if not schema.observations:
        numeric = tuple(name for name in free if table.is_numeric(name))
        schema = replace(schema, observations=numeric)
        assumed.append(f"the observations are {listed(numeric)}")
        if unused := [name for name in free if name not in numeric]:
            assumed.append(f"columns that are not numbers are left out ({listed(unused)})")
    return schema, [f"Assumed for {table.source}: {'; '.join(assumed)}."] if assumed else []


def _clocks(table: Table, usual: list[str], free: list[str]) -> list[str]:
    """The columns that may be the clock, best first. A capital T is more often a temperature."""
    if sure := [name for name in usual if name != "T"]:
        return sure
    if name := named_clock(table, free):
        return [name]
    return [name for name in usual if not table.unit(name)]
