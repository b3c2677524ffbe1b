"""Tables of text: CSV, TSV and columns that are lined up with spaces, gzipped or not."""

import csv
import gzip
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from fmrl_jax.data.files.cells import Kind, fetch_numbers, fetch_plain_numbers
from fmrl_jax.data.files.decimal_marks import decimal_marks, settle_marks
from fmrl_jax.data.files.headers import Header, Row, find_header, is_total, leading_rows
from fmrl_jax.data.files.sql import fetch_texts, file_pattern
from fmrl_jax.data.files.tables import Table
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".gz")
"""The usual ones. A file with a suffix of no other format is read as text too."""

_HEAD_CHARACTERS = 1_000_000
_SNIFFED_CHARACTERS = 20_000
_STREAMED_BYTES = 100_000_000
_VALUE = (
    r'(?>"[^"]*"(?= |$)|\d+[-/.:]\d+[-/.:T][\d/.:TZ+-]*(?= |$)|\d+:\d\d'
    r"|[(+-]?(\d{1,3}([.,]\d{3})+(?!\d)|\d+)([.,]\d+)?([eE][+-]?\d+)?\)?)"
)
_LINED_UP_VALUES = re.compile(f"{_VALUE}( +{_VALUE})+")


def read_csv(path: Path, wanted: Sequence[str] = ()) -> Table:
    """Read text with any usual separator. ``wanted`` are the columns that the user named."""
    with _open_text(path) as file:
        head = file.read(_HEAD_CHARACTERS)
    if "\0" in head:
        raise InputError(f"{path} holds NUL bytes, so it is not text. Save it as CSV in UTF-8.")
    separator = _find_separator(head)
    leading = leading_rows(_filled_rows(path, separator))
    header = find_header(str(path), leading, wanted)
    names, first = header.names, header.first
    size, last_row = _size_and_last_row(path, separator)
    check_size(str(path), size * head.count("\n") / len(head), len(names))

    # One column more than the header has, to catch the rows that are too long.
    columns = [f"c{index}" for index in range(len(names) + 1)]
    # DuckDB's serial scan keeps the whole file in memory; its other refuses line breaks in cells.
    breaks = any("\n" in cell for _, row in leading for cell in row)
    streamed = size > _STREAMED_BYTES and not breaks
    relation = f"""(FROM {_split_lines(separator, columns, streamed, _is_gzipped(path))}
        WHERE CASE WHEN ascii(c0) BETWEEN 33 AND 126 THEN true
            ELSE tidy(concat({", ".join(columns)})) != '' END)"""
    parameters = [file_pattern(path)]
    values, kinds, mark = _read_cells(relation, parameters, columns, header, separator, streamed)

    def name_row(row: int) -> str:
        line, _ = next(islice(_filled_rows(path, separator), first + row, None), ("?", []))
        return f"row {line}"

    @lru_cache(2)  # Each call reads the whole file, and a clock's cells are asked for often.
    def read_texts(index: int) -> list[str]:
        return fetch_texts(relation, parameters, f"c{index}")[first : first + rows]

    rows, notes = len(values[0]), header.notes
    width = max(index for index, name in enumerate(names) if name) + 1
    if rows > 1 and is_total(last_row, leading):
        rows, notes = rows - 1, (*notes, f"Left out the last row of {path}, which sums it up.")
        values, kinds = ([column[:rows] for column in part] for part in (values, kinds))
    elif rows and kinds[width - 1][-1] == Kind.MISSING and len(last_row) < width:
        raise InputError(
            f"{path}, {name_row(rows - 1)} has fewer cells than the {width} in the "
            "header, so the file looks cut off. Copy it again, or complete or delete that row."
        )
    if not rows:
        raise InputError(f"{path} has no rows under its header. Give a file with data in it.")
    if (too_long := kinds.pop() != Kind.MISSING).any():
        raise InputError(
            f"{path}, {name_row(int(too_long.argmax()))} has more cells than the {len(names)} in "
            "the header. Name every column, and quote any cell that holds the separator."
        )
    return Table(
        source=str(path),
        names=names,
        values=values[:-1],
        kinds=kinds,
        read_texts=read_texts,
        name_row=name_row,
        units=header.units,
        notes=notes + settle_marks(str(path), names, values[:-1], kinds, separator, mark),
    )


def _read_cells(
    relation: str,
    parameters: list[str],
    columns: list[str],
    header: Header,
    separator: str,
    large: bool,
) -> tuple[list[np.ndarray], list[np.ndarray], str | None]:
    """Each column's numbers and kinds, and the one decimal mark of the first rows, if any.

    With that mark, columns of bare numbers are read several times as fast as the others.
    """
    numeric = ~(header.kinds == Kind.TEXT).any(axis=0)
    marks = decimal_marks(header.kinds[:, numeric]) or ({"."} if separator == "," else set())
    mark = marks.pop() if len(marks) == 1 else None
    found: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    if mark:
        plain = [name for name, tried in zip(columns, numeric, strict=True) if tried]
        fetched = fetch_plain_numbers(relation, parameters, plain, mark, header.first, large)
        for name, numbers in zip(plain, fetched, strict=True):
            if numbers is not None:
                found[name] = numbers, np.int8(Kind.PLAIN) * ~np.isnan(numbers)
    if others := [name for name in columns if name not in found]:
        parsed = fetch_numbers(relation, parameters, others, large)
        for name, *both in zip(others, *parsed, strict=True):
            found[name] = both[0][header.first :], both[1][header.first :]
    return [found[name][0] for name in columns], [found[name][1] for name in columns], mark


def _split_lines(separator: str, columns: list[str], streamed: bool, gzipped: bool) -> str:
    """An SQL relation with the cells of each line as text."""
    options = f"""header = false, auto_detect = false, null_padding = true, strict_mode = false,
        parallel = {streamed}, hive_partitioning = false, buffer_size = 4000000,
        compression = '{"gzip" if gzipped else "none"}'"""
    if separator != " ":
        return f"""read_csv(?, delim = '{separator}', quote = '"', escape = '"',
            columns = {dict.fromkeys(columns, "VARCHAR")}, {options})"""
    # Columns that are lined up have runs of spaces between them, which are not empty cells.
    cells = ", ".join(f"trim(cells[{i + 1}], '\"') AS {name}" for i, name in enumerate(columns))
    return rf"""(SELECT {cells} FROM (SELECT regexp_extract_all(line, '"[^"]*"|\S+') AS cells FROM
        read_csv(?, delim = chr(31), quote = chr(30), escape = chr(30),
            columns = {{'line': 'VARCHAR'}}, {options})))"""


def _find_separator(head: str) -> str:
    import clevercsv

    head = re.sub(r"\r\n?", "\n", head)
    sample = head[: head.find("\n", _SNIFFED_CHARACTERS) + 1] or head
    last = [line.strip(" ") for line in sample.strip("\n ").split("\n")[-2:]]
    # The sniffer would split these at their decimal commas, or take quoted cells for one.
    if _LINED_UP_VALUES.fullmatch(last[-1]):
        return " "
    # What separates the words of a title or a preamble separates nothing if the data has none.
    used = [mark for mark in ",;\t|" if mark in "".join(last) or '"' in sample]
    used += [" "] if " " in last[-1].strip() else []
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=used or [","])
    return dialect.delimiter if dialect and dialect.delimiter in used else ","


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _open_text(path: Path) -> IO[str]:
    opener = gzip.open if _is_gzipped(path) else open
    return opener(path, "rt", encoding="utf-8-sig", newline="")


def _filled_rows(path: Path, separator: str) -> Iterator[Row]:
    with _open_text(path) as file:
        yield from _split_rows(file, separator)


def _split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank, as ``_split_lines`` counts them."""
    if separator == " ":
        rows: Iterable[Row] = enumerate(map(_lined_up_cells, lines), start=1)
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, cells) for cells in reader)
    return ((line, cells) for line, cells in rows if "".join(cells).strip())


def _lined_up_cells(line: str) -> list[str]:
    """A unit in brackets belongs to the name before it, and a comment's sign to the one after."""
    cells = re.findall(r'"[^"]*"|(?:^[#%] +)?[^\s(\[]\S*(?: [(\[][^\d\s]\S*[)\]])?|\S+', line)
    return [re.sub(r"^[#%] +", "# ", cell).strip('"') for cell in cells]


def _size_and_last_row(path: Path, separator: str) -> tuple[int, list[str]]:
    with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(max(0, size - _HEAD_CHARACTERS))
        lines = file.read().decode(errors="replace").splitlines()
    return size, next(_split_rows(reversed(lines), separator), (0, []))[1]
