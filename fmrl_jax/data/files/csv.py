"""Tables of text: CSV, TSV and columns that are lined up with spaces."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from fmrl_jax.data.files.cells import Kind, fetch_numbers, parse_numbers
from fmrl_jax.data.files.sql import fetch_texts, file_pattern
from fmrl_jax.data.files.tables import Table
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")

_HEAD_CHARACTERS = 1_000_000
_SNIFFED_CHARACTERS = 20_000
_HEAD_ROWS = 100
_STREAMED_BYTES = 100_000_000


def read_csv(path: Path) -> Table:
    """Read text with any usual separator, under a row of names that may have a title above it."""
    with path.open(encoding="utf-8-sig") as file:
        head = file.read(_HEAD_CHARACTERS)
    if "\0" in head:
        raise InputError(f"{path} holds NUL bytes, so it is not text. Save it as CSV in UTF-8.")
    separator = _find_separator(head)
    leading = [cells for _, cells in islice(_filled_rows(path, separator), _HEAD_ROWS)]
    if len(leading) < 2:
        raise InputError(
            f"{path} {'has only one row' if leading else 'is empty'}. "
            "Give a file with a row of column names and rows of data under it."
        )
    check_size(str(path), 0, max(map(len, leading)))
    header = _find_header(path, leading)
    names = [name.strip() for name in leading[header]]
    # numpy.savetxt writes its header as a comment.
    names = names[1:] if names[0] == "#" and separator == " " else names
    names[0] = names[0].removeprefix("# ")
    check_size(str(path), path.stat().st_size * head.count("\n") / len(head), len(names))

    # One column more than the header has, to catch the rows that are too long.
    columns = [f"c{index}" for index in range(len(names) + 1)]
    # DuckDB's serial scan keeps the whole file in memory; its other refuses line breaks in cells.
    breaks = any("\n" in cell for row in leading for cell in row)
    streamed = path.stat().st_size > _STREAMED_BYTES and not breaks
    relation = f"""(FROM {_split_lines(separator, columns, streamed)}
        WHERE CASE WHEN tidy(c0) != '' THEN true ELSE tidy(concat({", ".join(columns)})) != '' END
        OFFSET {header + 1})"""
    parameters = [file_pattern(path)]
    values, kinds = fetch_numbers(relation, parameters, columns)

    def name_row(row: int) -> str:
        line, _ = next(islice(_filled_rows(path, separator), header + 1 + row, None), ("?", []))
        return f"row {line}"

    if not len(values[0]):
        raise InputError(f"{path} has no rows under its header. Give a file with data in it.")
    if (too_long := kinds[-1] != Kind.MISSING).any():
        raise InputError(
            f"{path}, {name_row(int(too_long.argmax()))} has more cells than the {len(names)} in "
            "the header. Name every column, and quote any cell that holds the separator."
        )
    width = max(index for index, name in enumerate(names) if name) + 1
    if kinds[width - 1][-1] == Kind.MISSING and len(_last_row(path, separator)) < width:
        raise InputError(
            f"{path}, {name_row(len(values[0]) - 1)} has fewer cells than the {width} in the "
            "header, so the file looks cut off. Copy it again, or complete or delete that row."
        )
    return Table(
        source=str(path),
        names=tuple(names),
        values=values[:-1],
        kinds=kinds[:-1],
        read_texts=lambda index: fetch_texts(relation, parameters, f"c{index}"),
        name_row=name_row,
        expects_decimal_commas=separator == ";",
    )


def _split_lines(separator: str, columns: list[str], streamed: bool) -> str:
    """An SQL relation with the cells of each line as text."""
    options = f"""header = false, auto_detect = false, null_padding = true, strict_mode = false,
        parallel = {streamed}, hive_partitioning = false, buffer_size = 4000000"""
    if separator != " ":
        return f"""read_csv(?, delim = '{separator}', quote = '"', escape = '"',
            columns = {dict.fromkeys(columns, "VARCHAR")}, {options})"""
    # Columns that are lined up have runs of spaces between them, which are not empty cells.
    cells = ", ".join(f"trim(cells[{i + 1}], '\"') AS {name}" for i, name in enumerate(columns))
    return rf"""(SELECT {cells} FROM (SELECT regexp_extract_all(line, '"[^"]*"|\S+') AS cells FROM
        read_csv(?, delim = chr(31), quote = '', columns = {{'line': 'VARCHAR'}}, {options})))"""


def _find_separator(head: str) -> str:
    import clevercsv

    sample = head[: head.find("\n", _SNIFFED_CHARACTERS) + 1] or head
    # A title's spaces separate nothing if the rows under it have none.
    spaces = [" "] if " " in sample.strip().rpartition("\n")[2].strip() else []
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=[",", ";", "\t", "|", *spaces])
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _find_header(path: Path, rows: list[list[str]]) -> int:
    """The index of the fullest row above the numbers, or of a row that counts the columns."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    lengths = [len(row) for row in filled]
    flat, _ = parse_numbers([cell for row in filled for cell in row])
    numbers = [row[~np.isnan(row)] for row in np.split(flat, np.cumsum(lengths)[:-1])]
    numeric = [2 * len(row) >= length for row, length in zip(numbers, lengths, strict=True)]
    usual = np.median(lengths[1:])
    body = next((i for i in range(len(rows)) if numeric[i] and lengths[i] >= usual), len(rows) - 1)
    if max(lengths) == 1:
        header = max(body - 1, 0) if any(numeric) else 0
    else:
        # The first cell does not count: a title fills it, and a saved index leaves it empty.
        scores = [sum(bool(cell.strip()) for cell in row[1:]) for row in rows[:body]]
        best = max(scores, default=0)
        header = scores.index(best) if best and 2 * (best + 1) > lengths[body] else body
    counted = numbers[header]
    numbered = len(counted) > 1 and counted[0] in (0, 1) and (np.diff(counted) == 1).all()
    if numeric[header] and not numbered:
        raise InputError(
            f"{path} has no row of column names for its {lengths[body]} column(s) of numbers. "
            "Add one above them."
        )
    return header


def _filled_rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())


def _last_row(path: Path, separator: str) -> list[str]:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _HEAD_CHARACTERS))
        lines = file.read().decode(errors="replace").splitlines()
    rows = csv.reader(reversed(lines), delimiter=separator, skipinitialspace=True)
    return next((cells for cells in rows if "".join(cells).strip()), [])
