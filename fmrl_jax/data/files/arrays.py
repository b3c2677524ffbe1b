"""Arrays by name as a table, with the roles and the episodes that their keys declare."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from fmrl_jax.data.choices import Choices, as_choices
from fmrl_jax.data.files.axes import FirstAxis, with_episodes_first
from fmrl_jax.data.files.layouts import Rows, holds_arrays, read_episodes, read_rows
from fmrl_jax.data.files.opened import OpenedSource
from fmrl_jax.data.files.tables import as_array, listed, matching, table_from_columns
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError

_D3RLPY_KEY = re.compile(r"(observations|actions|rewards|terminated)_(\d+)(?:_(\d+))?")


def open_mapping(
    source: str, arrays: Mapping[str, Any], asked: Schema, first_axis: FirstAxis, released: bool
) -> OpenedSource:
    """With ``released``, what the first release read is read in the same way."""
    keys = [key for key in arrays if isinstance(key, str)]
    columns, notes = {}, list[str]()
    if holds_arrays(arrays):
        # Further keys, which hold one value for each step.
        named = filter(None, (asked.time, asked.episode or "episode", asked.episode_start))
        further = [key for name in named for key in matching(name, keys)]
        if not released:
            arrays, notes = with_episodes_first(source, arrays, further, first_axis)
        columns = {key: as_array(source, key, arrays[key]) for key in further}
        rows = read_rows(source, arrays, _starts(columns, asked))
    elif len(keys) == len(arrays) and (groups := _episode_groups(arrays, released)):
        rows = read_episodes(source, groups)
    else:
        return OpenedSource(table_from_columns(source, arrays))

    for key, column in columns.items():
        if column.size != rows.steps[-1] + 1:
            raise InputError(
                f"{source}: '{key}' has shape {column.shape}. Give it one value for each step."
            )
        columns[key] = column.ravel()[rows.steps]
    for key in matching(asked.time, list(columns)) if asked.time else ():
        _date_next_observations(columns, key, rows)
    declared = _declared_schema(source, arrays, rows)
    columns |= dict(zip(declared.observations, rows.observations.T, strict=True))
    if rows.actions is not None:
        indices = _from_zero(source, arrays, rows.actions, notes)
        columns |= dict(zip(declared.actions, indices.T, strict=True))
    if rows.rewards is not None:
        columns["reward"] = rows.rewards
    steps, name_step, integers = rows.steps, rows.name_step, rows.integer_actions
    if "discrete_action" in arrays:
        integers = bool(np.asarray(arrays["discrete_action"]).all()) or (integers and released)
    table = table_from_columns(source, columns, lambda row: name_step(steps[row]))
    flags = rows.starts, rows.cuts, rows.terminal
    return OpenedSource(table, declared, *flags, (*notes, *rows.notes), integers)


def _episode_groups(arrays: Mapping[str, Any], released: bool) -> dict[str, Mapping[str, Any]]:
    """Each episode's arrays by its name, in the formats that store them apart."""
    numbered: dict[int, Any] = {}
    names: dict[int, str] = {}
    for key in arrays:
        if match := re.fullmatch(r"episode_(\d+)", key):
            if isinstance(arrays[key], Mapping):
                numbered[int(match[1])], names[int(match[1])] = arrays[key], key
        elif "num_episodes" in arrays and (match := _D3RLPY_KEY.fullmatch(key)):
            role, number, entry = match.groups()
            group = numbered.setdefault(int(number), {})
            if entry is None:
                group[role] = arrays[key]
            else:  # One array of a tuple.
                group.setdefault(role, {})[int(entry)] = arrays[key]
            if role == "terminated" and not released:  # d3rlpy 2 sets it for no time limit.
                group["timeouts"] = np.logical_not(arrays[key])
    return {names.get(k, f"episode {k}"): numbered[k] for k in sorted(numbered)}


def _starts(columns: dict[str, np.ndarray], asked: Schema) -> np.ndarray | None:
    for key in matching(asked.episode_start or "", list(columns)):
        return columns[key].ravel() != 0
    for key in matching(asked.episode or "episode", list(columns)):
        episodes = columns[key].ravel()
        return np.append(True, episodes[1:] != episodes[:-1])
    return None


def _date_next_observations(columns: dict[str, np.ndarray], key: str, rows: Rows) -> None:
    """A next observation has no time of its own: put it one usual step after its step's."""
    added = np.append(False, np.diff(rows.steps) == 0)
    if added.any() and columns[key].dtype.kind in "iufM" and (~added).sum() > 1:
        steps = np.sort(np.diff(columns[key][~added]))
        columns[key][added] += steps[len(steps) // 2]


def _declared_schema(source: str, arrays: Mapping[str, Any], rows: Rows) -> Schema:
    def names(key: str, prefix: str = "", count: int | None = None) -> tuple[str, ...]:
        if key not in arrays or count == 0:
            return tuple(f"{prefix}_{index}" for index in range(count or 0))
        words = as_array(source, key, arrays[key]).ravel().tolist()
        if count not in (None, len(words)):
            raise InputError(f"{source}: '{key}' has {len(words)} names. Give it {count}.")
        return tuple((w.decode() if isinstance(w, bytes) else str(w)).strip() for w in words)

    observations = names("observation_names", "obs", rows.observations.shape[1])
    actions = names("action_names", "act", 0 if rows.actions is None else rows.actions.shape[1])
    rewards = None if rows.rewards is None else "reward"
    if len({*observations, *actions, rewards}) <= len(observations) + len(actions):
        raise InputError(f"{source} gives two columns the same name. Give each its own.")
    dt = _numbers(source, arrays, "dt", 1, "one positive number")
    return Schema(
        observations=observations,
        actions=actions,
        rewards=rewards,
        angles=names("angles"),
        num_actions=_stated_choices(source, arrays, len(actions)),
        dt=None if dt is None else float(dt[0]),
    )


def _numbers(
    source: str, arrays: Mapping[str, Any], key: str, count: int, what: str, above: float = 0
) -> np.ndarray | None:
    """So many numbers from an optional key, in which one stands for all."""
    if key not in arrays or arrays[key] is None:
        return None
    values = as_array(source, key, arrays[key]).ravel()
    usable = values.size in (1, count) and values.dtype.kind in "iuf"
    if not (usable and ((above < values) & (values < np.inf)).all()):
        raise InputError(f"{source}: '{key}' is not {what}. Correct or remove it.")
    return np.broadcast_to(values, count)


def _stated_choices(source: str, arrays: Mapping[str, Any], columns: int) -> Choices:
    what = "one positive number" + " for each action" * (columns > 1)
    counts = _numbers(source, arrays, "num_actions", columns, what) if columns else None
    return None if counts is None else as_choices(counts.astype(int))


def _from_zero(
    source: str, arrays: Mapping[str, Any], actions: np.ndarray, notes: list[str]
) -> np.ndarray:
    """The indices of choices that are numbered from ``first_action``."""
    first = _numbers(source, arrays, "first_action", actions.shape[1], "a number", -np.inf)
    if first is None or not first.any():
        return actions
    notes.append(
        f"{source} numbers its choices from {listed([f'{x:g}' for x in first])}. They are read as "
        "indices from 0, which is what models and policies take and give."
    )
    return actions - first
