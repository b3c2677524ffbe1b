"""The one place where the text of a cell becomes a number."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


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
    DOUBTFUL = 7
    """One of those two, where the other cells do not tell."""


_MACROS = rf"""
CREATE MACRO tidy(cell) AS trim(replace(coalesce(cell, ''), chr(160), ' '), ' ' || chr(9));
CREATE MACRO is_missing(cell) AS
    lower(tidy(cell)) IN ('', 'na', 'n/a', '#n/a', '<na>', 'nan', 'nat', 'null', 'none');
CREATE MACRO ungroup(cell) AS CASE
    WHEN regexp_full_match(cell, '[+-]?\d{{1,3}}((,\d{{3}})+\.\d+|(,\d{{3}}){{2,}})')
        THEN replace(cell, ',', '')
    WHEN regexp_full_match(cell, '[+-]?\d{{1,3}}((\.\d{{3}})+,\d+|(\.\d{{3}}){{2,}})')
        THEN replace(cell, '.', '')
    WHEN regexp_full_match(cell, '[+-]?\d{{1,3}}([\pZ'']\d{{3}})+([.,]\d+)?')
        THEN regexp_replace(cell, '[\pZ'']', '', 'g')
    ELSE cell END;
CREATE MACRO signed(cell) AS regexp_replace(replace(cell, chr(8722), '-'),
    '^(?:\((\d[\d.,\pZ'']*)\)|(\d[\d.,]*[.,]\d+)-)$', '-\1\2');
CREATE MACRO to_number(cell) AS coalesce(
    try_cast(cell AS DOUBLE),
    try_cast(replace(cell, ',', '.') AS DOUBLE),
    CASE WHEN regexp_matches(cell, ':|/') THEN NULL
        ELSE try_cast(replace(ungroup(signed(tidy(cell))), ',', '.') AS DOUBLE) END,
    CASE lower(tidy(cell)) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END,
    'nan'::DOUBLE);
CREATE MACRO like_thousands(cell) AS CASE WHEN strlen(cell) > 12 THEN false
    ELSE regexp_full_match(cell, '\D*[1-9]\d{{0,2}}[.,]\d{{3}}\D*') END;
CREATE MACRO to_kind(cell, number) AS (CASE
    WHEN isnan(number) THEN if(is_missing(cell) OR try_cast(cell AS DOUBLE) IS NOT NULL,
        {Kind.MISSING}, {Kind.TEXT})
    WHEN (contains(cell, ',') OR abs(number) >= 1e6) AND regexp_matches(cell, '[.,].*[.,]')
        THEN if(regexp_matches(cell, '^[^.]*,.*[.,]'), {Kind.POINT}, {Kind.COMMA})
    WHEN contains(cell, '.') THEN if(like_thousands(cell), {Kind.POINT_OR_THOUSANDS}, {Kind.POINT})
    WHEN contains(cell, ',') THEN if(like_thousands(cell), {Kind.COMMA_OR_THOUSANDS}, {Kind.COMMA})
    ELSE {Kind.PLAIN} END)::TINYINT;
"""

_FETCHED_CELLS = 1_000_000


def connect(large: bool = False) -> "DuckDBPyConnection":
    """A DuckDB connection that knows the macros above, and neither prints, spills nor downloads.

    Opening a database takes longer than reading a small file, so those share one. A ``large`` file
    has its own, which uses every core, and returns its memory when it is closed.
    """
    from fmrl_jax.backend.process import available_cores  # It imports JAX.

    connection = _open_database(available_cores()) if large else _shared_database().cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


@cache
def _shared_database() -> "DuckDBPyConnection":
    return _open_database(threads=1)


def _open_database(threads: int) -> "DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": "", "threads": threads}
    )
    # Left alone, DuckDB keeps every block of a file that it has read until memory runs short.
    connection.execute("SET enable_external_file_cache = false;" + _MACROS)
    return connection


def fetch_numbers(
    relation: str, parameters: Sequence[str], columns: Sequence[str], large: bool = False
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each text column of an SQL relation as float64 (NaN where it is no number) and as kinds."""
    with connect(large) as connection:
        # All cells in one column: a copy of the macros for each would take long to plan.
        ((count,),) = connection.execute(
            f"""CREATE TEMP TABLE cells AS SELECT number, to_kind(cell, number) AS kind FROM (
                SELECT cell, to_number(cell) AS number FROM (
                    SELECT unnest([{", ".join(columns)}]) AS cell FROM {relation}))""",
            parameters,
        ).fetchall()
        numbers, kinds = np.empty(count), np.empty(count, np.int8)
        # A fetch holds its result several times over, so take it in pieces.
        for start in range(0, count, _FETCHED_CELLS):
            stop = start + _FETCHED_CELLS
            piece = connection.execute(f"FROM cells WHERE rowid >= {start} AND rowid < {stop}")
            numbers[start:stop], kinds[start:stop] = piece.fetchnumpy().values()
    return list(numbers.reshape(-1, len(columns)).T), list(kinds.reshape(-1, len(columns)).T)


def fetch_plain_numbers(
    relation: str,
    parameters: Sequence[str],
    columns: Sequence[str],
    mark: str,
    first: int,
    large: bool,
) -> Iterator[np.ndarray | None]:
    """The quick way, for columns whose cells from row ``first`` on are empty or bare numbers with
    this decimal mark. Each other column is None."""
    text = "{0}" if mark == "." else "if(contains({0}, '.'), NULL, replace({0}, ',', '.'))"
    number = f"coalesce(try_cast({text} AS DOUBLE), if({{0}} IS NULL, 'nan'::DOUBLE, NULL)) {{0}}"
    selected = ", ".join(map(number.format, columns))
    with connect(large) as connection:
        connection.execute(
            f"CREATE TEMP TABLE cells AS SELECT {selected} FROM {relation}", parameters
        )
        for name in columns:
            values = connection.execute(f"SELECT {name} FROM cells").fetchnumpy()[name][first:]
            yield None if np.ma.is_masked(values) else np.ma.getdata(values)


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
