"""MATLAB's .mat files: by SciPy, or by h5py for version 7.3."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.tables import Table, listed, matching, table_from_columns, unreadable
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError

SUFFIXES = (".mat",)


def read_variables(path: Path) -> dict[str, np.ndarray | None]:
    """The arrays of real numbers by name, a struct's as ``name.field``. Any other value is None."""
    import h5py
    from scipy import io

    try:
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                return dict(_flattened(path, file))
        for _, shape, _ in io.whosmat(path):
            check_size(str(path), math.prod(shape), 1)
        return dict(_flattened(path, io.loadmat(path, simplify_cells=True)))
    except InputError:
        raise
    except Exception as error:  # SciPy's reader has no one kind of error for a damaged file.
        raise unreadable(path, str(error)) from error


def table_from_variables(
    source: str, variables: Mapping[str, np.ndarray | None], wanted: Sequence[str]
) -> Table:
    """The vectors and matrices that are as long as the ``wanted`` ones, or else as the longest.

    Time runs along a matrix's longer side, and its columns are ``name_0``, ``name_1``, ...
    """
    columns: dict[str, np.ndarray] = {}
    owners: dict[str, str] = {}
    for name, array in variables.items():
        if array is not None and array.size > 1 and array.ndim <= 2:
            series = np.atleast_2d(array.T if array.shape[0] >= array.shape[-1] else array)
            check_size(source, *series.T.shape)
            for index, column in enumerate(series):
                key = f"{name}_{index}" if len(series) > 1 else name
                columns[key], owners[key] = column, name
    if not columns:
        raise InputError(
            f"{source} has no vector or matrix of real numbers. Save each signal as one, since "
            "MATLAB's tables, timeseries and other objects cannot be read."
        )
    asked = {key: len(columns[key]) for name in wanted for key in matching(name, list(columns))}
    if len(set(asked.values())) > 1:
        lengths = [f"{name} has {length:,}" for name, length in asked.items()]
        raise InputError(
            f"The variables of {source} differ in length: {listed(lengths)}. "
            "Name ones of one length."
        )
    rows = max(asked.values() or map(len, columns.values()))
    kept = {name: column for name, column in columns.items() if len(column) == rows}
    table = table_from_columns(source, kept, lambda row: f"row {row + 1}")
    if unused := [name for name in variables if name not in map(owners.get, kept)]:
        note = f"Left out what is not {rows:,} numbers long in {source}: {listed(unused)}."
        return replace(table, notes=(note,))
    return table


def _flattened(
    path: Path, group: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, np.ndarray | None]]:
    for name, value in group.items():
        if name.startswith(("__", "#")):
            continue
        if isinstance(value, Mapping):
            yield from _flattened(path, value, f"{prefix}{name}.")
        else:
            yield prefix + name, _numbers(path, value)


def _numbers(path: Path, value: Any) -> np.ndarray | None:
    import h5py

    if isinstance(value, h5py.Dataset):
        # Texts, objects and empty arrays are stored as numbers too, and all with reversed axes.
        marks = {"MATLAB_object_decode", "MATLAB_empty"} & set(value.attrs)
        if marks or value.attrs.get("MATLAB_class") == b"char":
            return None
        check_size(str(path), value.size, 1)
        value = np.squeeze(value[()]).T
    array = np.asarray(value) if isinstance(value, np.ndarray | int | float) else None
    return array if array is not None and array.dtype.kind in "biuf" else None
