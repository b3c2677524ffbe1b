"""Open any source as a table, with whatever its format says about roles and episodes."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fmrl_jax.data.files import csv, folders, lerobot, matlab, parquet, spreadsheets
from fmrl_jax.data.files.arrays import open_mapping
from fmrl_jax.data.files.axes import FirstAxis
from fmrl_jax.data.files.dataframes import DataFrame, is_dataframe, table_from_dataframe
from fmrl_jax.data.files.layouts import holds_arrays
from fmrl_jax.data.files.numeric_clocks import AS_RELEASED
from fmrl_jax.data.files.opened import OpenedSource
from fmrl_jax.data.files.sql import refusing_damage
from fmrl_jax.data.files.tables import Table, listed, table_from_columns
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError

Source = str | os.PathLike[str] | Mapping[str, Any] | DataFrame
"""The path of a file or of a data set's folder, arrays or columns by name, or a DataFrame."""

TABLE_SUFFIXES = csv.SUFFIXES + parquet.SUFFIXES + spreadsheets.SUFFIXES
SUFFIXES = TABLE_SUFFIXES + matlab.SUFFIXES + folders.SUFFIXES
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


def open_source(
    source: Source, asked: Schema, label: str = "The data", first_axis: FirstAxis = "auto"
) -> OpenedSource:
    """Read a path, or else a mapping or a DataFrame, which messages call ``label``."""
    released = asked.time_unit == AS_RELEASED
    if is_dataframe(source):
        return OpenedSource(table_from_dataframe(label, source))
    if isinstance(source, Mapping):
        return open_mapping(label, source, asked, first_axis, released)
    path = readable_path(source, label)
    wanted = [*asked.observations, *asked.actions, *filter(None, [asked.time, asked.rewards])]
    if path.suffix.lower() in matlab.SUFFIXES and path.is_file():
        variables = matlab.read_variables(path)
        if holds_arrays(numbers := {k: x for k, x in variables.items() if x is not None}):
            return open_mapping(str(path), numbers, asked, first_axis, released)
        return OpenedSource(matlab.table_from_variables(str(path), variables, wanted))
    if folders.has_arrays(path):
        with folders.open_arrays(path, released) as arrays:
            return open_mapping(str(path), arrays, asked, first_axis, released)
    if path.is_dir():
        with refusing_damage(path):
            return lerobot.open_data_set(path, wanted)
    table = read_table(path, wanted)
    if path.suffix.lower() not in parquet.SUFFIXES:
        return OpenedSource(table)
    if lerobot.has_frames(table) and not released:
        return lerobot.describe_frames(table, path)
    return OpenedSource(table, vectors=parquet.vectors_of(table))


def read_table(path: Path, wanted: Sequence[str] = ()) -> Table:
    """Read a Parquet file, a workbook, or text whatever its suffix.

    ``wanted`` are the columns that the user named, which tell the row of names and the sheet.
    """
    with refusing_damage(path):
        if path.suffix.lower() in parquet.SUFFIXES:
            return parquet.read_parquet(path, wanted)
        if path.suffix.lower() in spreadsheets.SUFFIXES:
            return spreadsheets.read_spreadsheet(path, wanted)
        return csv.read_csv(path, wanted)


def readable_path(source: object, label: str) -> Path:
    """The file or folder that a path stands for, if it has data in a known format."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"{label} is a {type(source).__name__}. Give a path, a DataFrame, or a mapping such as "
            "{'observations': array, 'actions': array}."
        )
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir() and (path := folders.data_in(path)).is_dir():
        return path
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
    names = (wanted,) if isinstance(wanted, str) else tuple(wanted)
    opened = open_source(source, Schema(observations=names))
    if opened.starts is not None:
        raise InputError(f"{opened.table.source} holds episodes. Give a table of plain columns.")
    return opened.table
