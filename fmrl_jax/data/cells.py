"""The one place where the text of a cell becomes a number or a date."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np


class Kind(IntEnum):
    """How a cell is written."""

    MISSING = 0
    PLAIN = 1
    POINT = 2
    COMMA = 3
    # 1.234 and 1,234 are fractions or thousands, and only the other cells can tell which.
    POINT_OR_THOUSANDS = 4
    COMMA_OR_THOUSANDS = 5
    TEXT = 6


_MACROS = rf"""
CREATE MACRO tidy(cell) AS trim(coalesce(cell, ''), ' ' || chr(9) || chr(160));
CREATE MACRO is_missing(cell) AS
    lower(tidy(cell)) IN ('', 'na', 'n/a', '#n/a', '<na>', 'nan', 'nat', 'null', 'none');
CREATE MACRO to_number(cell) AS coalesce(
    try_cast(cell AS DOUBLE),
    try_cast(replace(cell, ',', '.') AS DOUBLE),
    try_cast(replace(replace(tidy(cell), ',', '.'), chr(8722), '-') AS DOUBLE),
    CASE lower(tidy(cell)) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END,
    'nan'::DOUBLE);
CREATE MACRO like_thousands(cell) AS CASE WHEN strlen(cell) > 12 THEN false
    ELSE regexp_full_match(cell, '\D*[1-9]\d{{0,2}}[.,]\d{{3}}\D*') END;
CREATE MACRO to_kind(cell, number) AS (CASE
    WHEN isnan(number) THEN if(is_missing(cell) OR try_cast(cell AS DOUBLE) IS NOT NULL,
        {Kind.MISSING}, {Kind.TEXT})
    WHEN contains(cell, '.') THEN if(like_thousands(cell), {Kind.POINT_OR_THOUSANDS}, {Kind.POINT})
    WHEN contains(cell, ',') THEN if(like_thousands(cell), {Kind.COMMA_OR_THOUSANDS}, {Kind.COMMA})
    ELSE {Kind.PLAIN} END)::TINYINT;
"""

_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
_DAY_FIRST = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%Y", "%d.%m.%y", "%d.%m.%Y")
_MONTH_FIRST = ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y")


def connect() -> Any:
    """A DuckDB connection that knows the macros above, and neither prints, spills nor downloads."""
    import duckdb

    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": "", "threads": 1}
    )
    connection.execute("SET enable_progress_bar = false;" + _MACROS)
    return connection


def fetch_numbers(
    relation: str, parameters: Sequence[Any], columns: Sequence[str]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each text column of an SQL relation as float64 (NaN where it is no number) and as kinds."""
    numbers = ", ".join(f"{cell}, to_number({cell}) AS {cell}_number" for cell in columns)
    outputs = ", ".join(f"{cell}_number, to_kind({cell}, {cell}_number)" for cell in columns)
    with connect() as connection:
        query = f"SELECT {outputs} FROM (SELECT {numbers} FROM {relation})"
        arrays = list(connection.execute(query, parameters).fetchnumpy().values())
    return arrays[0::2], arrays[1::2]


def _as_relation(texts: Sequence[str]) -> tuple[str, list[str]]:
    # One joined string binds far faster than a list of strings.
    joined = "\x1f".join(text.replace("\x1f", " ") for text in texts)
    return "(SELECT unnest(string_split(?, chr(31))) AS cell)", [joined]


def parse_numbers(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Numbers and kinds for text that is already in memory.

    >>> parse_numbers(["1.5", "2,5", "n/a"])[0].tolist()
    [1.5, 2.5, nan]
    """
    (numbers,), (kinds,) = fetch_numbers(*_as_relation(texts), ["cell"])
    return numbers[: len(texts)], kinds[: len(texts)]


def parse_dates(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Nanosecond dates (NaT where there is none), read with the day first and the month first."""

    def reading(days: tuple[str, ...]) -> str:
        formats = [day + clock for day in days + _NAMED_MONTHS for clock in _CLOCKS]
        # The cast alone would take 01/02/24 for a day in the year 1.
        return rf"""coalesce(epoch_ns(CASE
            WHEN regexp_matches(cell, '^\d{{4}}\D') THEN try_cast(cell AS TIMESTAMP_NS)
            WHEN regexp_matches(cell, '^\d+:') THEN try_cast('1970-01-01 ' || cell AS TIMESTAMP_NS)
            ELSE try(try_strptime(cell, {formats})::TIMESTAMP_NS) END), {np.iinfo(np.int64).min})"""

    relation, parameters = _as_relation(texts)
    with connect() as connection:
        query = f"SELECT {reading(_DAY_FIRST)} AS a, {reading(_MONTH_FIRST)} AS b FROM {relation}"
        day_first, month_first = connection.execute(query, parameters).fetchnumpy().values()
    return day_first.astype("datetime64[ns]"), month_first.astype("datetime64[ns]")
