"""Open any source as a table, with whatever its format says about roles and episodes."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files import csv, hdf5, matlab, npz, parquet, spreadsheets
from fmrl_jax.data.files.dataframes import DataFrame, is_dataframe, table_from_dataframe
from fmrl_jax.data.files.layouts import Rows, episode_groups, holds_arrays, read_episodes, read_rows
from fmrl_jax.data.files.minari import minari_file, minari_num_actions
from fmrl_jax.data.files.sql import refusing_damage
from fmrl_jax.data.files.tables import (
    Table,
    as_array,
    listed,
    matching,
    table_from_columns,
    unreadable,
)
from fmrl_jax.data.limits import MAX_DISCRETE_ACTIONS
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError

Source = str | os.PathLike[str] | Mapping[str, Any] | DataFrame
"""The path of a file or a Minari folder, arrays or columns by name, or a DataFrame."""

ARRAY_SUFFIXES = npz.SUFFIXES + hdf5.SUFFIXES
TABLE_SUFFIXES = csv.SUFFIXES + parquet.SUFFIXES + spreadsheets.SUFFIXES
SUFFIXES = TABLE_SUFFIXES + matlab.SUFFIXES + ARRAY_SUFFIXES
_NO_TABLES = (
    ".pkl",
    ".pickle",
    ".pt",
    ".pth",
    ".joblib",
    ".npy",
    ".json",
    ".jsonl",
    ".xml",
    ".zip",
)


@dataclass(frozen=True)
class OpenedSource:
    """A source's columns. A file of arrays also declares their roles and flags its rows."""

    table: Table
    declared: Schema | None = None
    starts: np.ndarray | None = None
    cuts: np.ndarray | None = None
    terminal: np.ndarray | None = None
    notes: tuple[str, ...] = ()


def open_source(source: Source, asked: Schema, label: str = "The data") -> OpenedSource:
    """Read a path, or else a mapping or a DataFrame, which messages call ``label``."""
    if is_dataframe(source):
        return OpenedSource(table_from_dataframe(label, source))
    if isinstance(source, Mapping):
        return _open_mapping(label, source, asked)
    path = readable_path(source, label)
    wanted = [*asked.observations, *asked.actions, *filter(None, [asked.time, asked.rewards])]
    if path.suffix.lower() in matlab.SUFFIXES:
        variables = matlab.read_variables(path)
        if holds_arrays(numbers := {k: x for k, x in variables.items() if x is not None}):
            return _open_mapping(str(path), numbers, asked)
        return OpenedSource(matlab.table_from_variables(str(path), variables, wanted))
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        return OpenedSource(read_table(path, wanted))
    with open_arrays(path) as arrays:
        return _open_mapping(str(path), arrays, asked, minari_num_actions(path))


def read_table(path: Path, wanted: Sequence[str] = ()) -> Table:
    """Read a Parquet file, a workbook, or text whatever its suffix.

    ``wanted`` are the columns that the user named, which tell the row of names and the sheet.
    """
    with refusing_damage(path):
        if path.suffix.lower() in parquet.SUFFIXES:
            return parquet.read_parquet(path)
        if path.suffix.lower() in spreadsheets.SUFFIXES:
            return spreadsheets.read_spreadsheet(path, wanted)
        return csv.read_csv(path, wanted)


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, Any]]:
    """The arrays and groups of an .npz or HDF5 file, which stays open while they are read."""
    open_file = npz.open_npz if path.suffix.lower() in npz.SUFFIXES else hdf5.open_hdf5
    try:
        with open_file(path) as arrays:
            yield arrays
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise unreadable(path, str(error)) from error


def readable_path(source: object, label: str) -> Path:
    """The file that a path stands for, if it has data in a known format."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"{label} is a {type(source).__name__}. Give a path, a DataFrame, or a mapping such as "
            "{'observations': array, 'actions': array}."
        )
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        path = minari_file(path)
    if path.suffix.lower() in _NO_TABLES:
        raise InputError(
            f"{path} is not in a format that can be read, and pickles are never loaded. "
            f"Save it as one of: {listed(SUFFIXES)}."
        )
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Give a file with data in it.")
    return path


def open_table(source: Source, wanted: Sequence[str] = ()) -> Table:
    """A source that holds plain columns. ``wanted`` are those that the user named."""
    if isinstance(source, Mapping):
        return table_from_columns("The data", source)
    opened = open_source(source, Schema(observations=tuple(wanted)))
    if opened.declared is not None:
        raise InputError(f"{opened.table.source} holds episodes. Give a table of plain columns.")
    return opened.table


def _open_mapping(
    source: str, arrays: Mapping[str, Any], asked: Schema, num_actions: int | None = None
) -> OpenedSource:
    keys = [key for key in arrays if isinstance(key, str)]
    columns = {}
    if holds_arrays(arrays):
        # Further keys, which hold one value for each step.
        named = filter(None, (asked.time, asked.episode or "episode", asked.episode_start))
        for key in (key for name in named for key in matching(name, keys)):
            columns[key] = as_array(source, key, arrays[key])
        rows = read_rows(source, arrays, _starts(columns, asked))
    elif len(keys) == len(arrays) and (groups := episode_groups(arrays)):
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
    declared = _declared_schema(source, arrays, rows, num_actions)
    columns |= dict(zip(declared.observations, rows.observations.T, strict=True))
    if rows.actions is not None:
        columns |= dict(zip(declared.actions, rows.actions.T, strict=True))
    if rows.rewards is not None:
        columns["reward"] = rows.rewards
    steps = rows.steps
    table = table_from_columns(source, columns, lambda row: f"index {steps[row]}")
    return OpenedSource(table, declared, rows.starts, rows.cuts, rows.terminal, tuple(rows.notes))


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


def _declared_schema(
    source: str, arrays: Mapping[str, Any], rows: Rows, num_actions: int | None
) -> Schema:
    def names(key: str, prefix: str = "", count: int | None = None) -> tuple[str, ...]:
        if key not in arrays or count == 0:
            return tuple(f"{prefix}_{index}" for index in range(count or 0))
        words = as_array(source, key, arrays[key]).ravel().tolist()
        if count not in (None, len(words)):
            raise InputError(f"{source}: '{key}' has {len(words)} names. Give it {count}.")
        return tuple((w.decode() if isinstance(w, bytes) else str(w)).strip() for w in words)

    def scalar(key: str) -> float | None:
        if key not in arrays or arrays[key] is None:
            return None
        value = as_array(source, key, arrays[key])
        if value.size != 1 or value.dtype.kind not in "iuf" or not 0 < value.item() < np.inf:
            raise InputError(f"{source}: '{key}' is not one positive number. Correct or remove it.")
        return float(value.item())

    observations = names("observation_names", "obs", rows.observations.shape[1])
    actions = names("action_names", "act", 0 if rows.actions is None else rows.actions.shape[1])
    rewards = None if rows.rewards is None else "reward"
    if len({*observations, *actions, rewards}) <= len(observations) + len(actions):
        raise InputError(f"{source} gives two columns the same name. Give each its own.")
    count = scalar("num_actions") or num_actions
    flagged = "discrete_action" in arrays and np.asarray(arrays["discrete_action"]).all()
    if not count and rows.actions is not None and len(actions) == 1:
        taken = rows.actions[np.isfinite(rows.actions)]
        if (rows.integer_actions or flagged) and taken.size:
            if taken.min() >= 0 and taken.max() < MAX_DISCRETE_ACTIONS:
                count = taken.max() + 1
            else:
                rows.notes.append(
                    f"The integer actions of {source} run from {taken.min():g} to "
                    f"{taken.max():g}, so they are taken as amounts and not as choices."
                )
    return Schema(
        observations=observations,
        actions=actions,
        rewards=rewards,
        angles=names("angles"),
        num_actions=int(count) if count and actions else None,
        dt=scalar("dt"),
    )
