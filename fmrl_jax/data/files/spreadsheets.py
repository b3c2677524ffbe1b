"""Excel's and LibreOffice's workbooks, by calamine."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.headers import find_header, is_total, leading_rows
from fmrl_jax.data.files.tables import Table, fold, listed, table_from_columns, unreadable
from fmrl_jax.data.files.units import split_unit
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

_Rows = list[tuple[int, list[Any]]]


def read_spreadsheet(path: Path, wanted: Sequence[str] = ()) -> Table:
    """Read the visible sheet with the most of the ``wanted`` columns, and then the most rows."""
    asked = set(map(fold, wanted))

    def merit(rows: _Rows) -> tuple[int, int]:
        words = {x for _, row in leading_rows(rows) for x in row if isinstance(x, str)}
        return len(asked & {fold(x) for word in words for x in (word, split_unit(word)[0])}), len(
            rows
        )

    sheets = dict(_read_sheets(path))
    sheet = max(sheets, key=lambda name: merit(sheets[name]), default="")
    rows = sheets.pop(sheet, [])
    leading = [(line, list(map(_text, cells))) for line, cells in leading_rows(rows)]
    header = find_header(str(path), leading, wanted)
    rows, notes = rows[header.first :], list(header.notes)
    if len(rows) > 1 and is_total(list(map(_text, rows[-1][1])), leading):
        rows = rows[:-1]
        notes.append(f"Left out the last row of {path}, which sums it up.")
    if sheets:
        notes.append(f"Read the sheet '{sheet}' of {path}, and not: {listed(list(sheets))}.")
    columns = map(_column, zip(*(cells for _, cells in rows), strict=True))
    lines = [line for line, _ in rows]
    pairs = list(zip(header.names, columns, strict=False))
    table = table_from_columns(str(path), pairs, lambda row: f"row {lines[row]}")
    return replace(table, units={**header.units, **table.units}, notes=(*notes, *table.notes))


def _read_sheets(path: Path) -> Iterator[tuple[str, _Rows]]:
    """The rows that are not blank, of each visible sheet that has some."""
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for about in workbook.sheets_metadata:
                if about.visible != SheetVisibleEnum.Visible:
                    continue
                sheet = workbook.get_sheet_by_name(about.name)
                check_size(str(path), sheet.height, sheet.width)
                numbered = enumerate(sheet.to_python(), start=(sheet.start or (0, 0))[0] + 1)
                if rows := [row for row in numbered if any(str(x).strip() for x in row[1])]:
                    yield about.name, rows
    except PasswordError as error:
        raise InputError(f"{path} is locked with a password. Save a copy without one.") from error
    except CalamineError as error:
        raise unreadable(path, str(error)) from error


def _text(cell: Any) -> str:
    """A workbook holds all numbers as floats, and a whole one shows no point."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _column(cells: Sequence[Any]) -> np.ndarray:
    kinds = {type(cell) for cell in cells if cell != ""}
    if kinds == {datetime.timedelta}:
        return np.array([cell if cell != "" else None for cell in cells], "timedelta64[us]")
    if kinds <= {float, int} and any(cell % 1 for cell in cells if cell != ""):
        return np.array([np.nan if cell == "" else cell for cell in cells], np.float64)
    return np.array([x if isinstance(x, float) and x % 1 else _text(x) for x in cells], object)
