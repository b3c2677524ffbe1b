"""pandas and Polars DataFrames. Neither library is imported for this: a caller who has one did."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol, TypeGuard

import numpy as np

from fmrl_jax.data.files.tables import Table, fold, table_from_columns
from fmrl_jax.data.files.units import is_unit


class DataFrame(Protocol):
    """A DataFrame of pandas or of Polars."""

    @property
    def columns(self) -> Any: ...


def is_dataframe(value: object) -> TypeGuard[DataFrame]:
    """Whether a value is a DataFrame of either library."""
    return _is_of("pandas", value) or _is_of("polars", value)


def table_from_dataframe(source: str, frame: Any) -> Table:
    """The frame's columns, after any pandas index that has a name or holds times."""
    if _is_of("polars", frame):
        return table_from_columns(source, [(x.name, _from_polars(x)) for x in frame.get_columns()])
    names, units = _names_and_units(frame.columns)
    columns = [(name, _from_pandas(frame.iloc[:, place])) for place, name in enumerate(names)]
    table = table_from_columns(source, [*_index_columns(frame, names), *columns])
    return replace(table, units={**units, **table.units})


def records_of(frame: Any) -> list[dict[str, Any]]:
    """Each row as a dictionary of plain values, with None for a missing one."""
    if _is_of("polars", frame):
        return frame.to_dicts()
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{k: x.tolist() if isinstance(x, np.ndarray) else x for k, x in r.items()} for r in rows]


def _is_of(library: str, value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), "DataFrame", ()))


def _names_and_units(labels: Any) -> tuple[list[str], dict[str, str]]:
    """Labels of several levels are joined, unless the last level holds units."""
    import pandas as pd

    if isinstance(labels, pd.RangeIndex):
        return [f"column_{label}" for label in labels], {}
    if labels.nlevels == 1:
        # That is what read_csv calls a column without a name, such as a saved index.
        return ["" if str(x).startswith("Unnamed: ") else str(x) for x in labels], {}
    levels = [["" if str(x).startswith("Unnamed: ") else str(x) for x in label] for label in labels]
    has_units = 2 * sum(is_unit(parts[-1]) for parts in levels) >= len(levels)
    names = ["_".join(filter(None, parts[: -1 if has_units else None])) for parts in levels]
    units = {name: parts[-1].strip("()[]") for name, parts in zip(names, levels, strict=True)}
    return names, units if has_units else {}


def _index_columns(frame: Any, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    import pandas as pd

    for place, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(place)
        timed = isinstance(level, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
        name = "time" if name is None and timed else name
        if name is not None and fold(str(name)) not in map(fold, names):
            yield str(name), _from_pandas(level.to_series())


def _from_pandas(column: Any) -> np.ndarray:
    import pandas as pd

    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else column.to_numpy()
    if isinstance(column.dtype, pd.PeriodDtype) and column.dt.freq.name[0] != "Q":
        return column.dt.start_time.to_numpy()
    # Dates with a zone keep their offsets as text.
    return column.to_numpy(object, na_value=None)


def _from_polars(column: Any) -> np.ndarray:
    zoned = getattr(column.dtype, "time_zone", None)
    if column.dtype.is_nested():
        return np.fromiter(map(str, column.to_list()), object)
    return (column.dt.to_string() if zoned else column).to_numpy()
