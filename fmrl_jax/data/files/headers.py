"""Find a table's names among the rows above its data: titles, a logger's preamble and units."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fmrl_jax.data.files.cells import Kind, parse_numbers
from fmrl_jax.data.files.tables import fold, listed
from fmrl_jax.data.files.units import is_unit, split_unit
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError

Row = tuple[int, list[str]]
"""The number of a row that is not blank, as the user would count it, and its cells."""

_HEAD_ROWS, _HEAD_CELLS, _TYPICAL_ROWS = 100, 10_000, 20
_EMPTY, _NUMBER, _DATE, _WORD = range(4)
_DATE_LIKE = re.compile(
    r"\d+[-/.]\w+[-/.]\d|\d+:\d\d|\d{4}[-/ ]?[QMW]?\d\d?$|Q\d[-/ ]\d{4}$|\d\d?/\d{4}$"
    r"|(\d\d? )?[A-Z][a-z]{2,8}( \d\d?,)? \d{4}"
)
_CLOCK_WORD = re.compile(r"#? ?(t|ds|(date|time)([ _]?(time|stamp))?)")
_MARKER = re.compile(r"\?+|#[A-Z/0]+[!?]?")
_TOTAL = re.compile(r"(grand )?totals?:?|sum|average|mean")


@dataclass(frozen=True, kw_only=True)
class Header:
    """What stands above the data."""

    names: tuple[str, ...]
    units: dict[str, str]
    first: int
    """How many rows that are not blank come before the data."""
    kinds: np.ndarray
    """The ``Kind`` of the first cells of data, ``[rows, columns]``."""
    notes: tuple[str, ...]


def leading_rows(rows: Iterable[Row]) -> list[Row]:
    """Enough of the first rows to reach past a long preamble."""
    taken, cells = [], 0
    for row in rows:
        taken.append(row)
        cells += len(row[1])
        if len(taken) >= _HEAD_ROWS and cells >= _HEAD_CELLS:
            break
    return taken


def find_header(source: str, leading: Sequence[Row], wanted: Sequence[str] = ()) -> Header:
    """The names, and where the data begins. ``wanted`` are the columns that the user named."""
    if len(leading) < 2:
        raise InputError(
            f"{source} {'has only one row' if leading else 'is empty'}. "
            "Give a file with a row of column names and rows of data under it."
        )
    head = _Head(source, leading)
    header = head.find_names(wanted)
    if header is None:
        first, units = head.body, {}
        names = tuple(f"column_{index}" for index in range(head.width))
        notes = [f"{source} has no row of names, so its columns are {listed(names, 4)}."]
    else:
        first = head.end_of_labels(header)
        names = tuple(name.strip() for name in leading[header][1])
        # numpy.savetxt writes its header as a comment.
        names = (names[0].removeprefix("# "), *names[1:])
        units = head.find_units(names, range(header + 1, first))
        notes = []
        if (head.types[header][head.filled[header]] == _NUMBER).all():
            notes.append(
                f"Row {leading[header][0]} of {source} counts the columns, and names them."
            )
        if labels := [str(line) for line, _ in leading[header + 1 : first]]:
            notes.append(f"Row(s) {listed(labels)} of {source} hold units or labels, and no data.")
    kinds = np.pad(head.kinds[first:], ((0, 0), (0, 1)))[:, : len(names) + 1]
    return Header(names=names, units=units, first=first, kinds=kinds, notes=tuple(notes))


def is_total(cells: Sequence[str], leading: Sequence[Row]) -> bool:
    """Whether a table's last row sums up the others, as its first word says."""
    place, word = next(((i, fold(cell)) for i, cell in enumerate(cells) if cell.strip()), (0, ""))
    if place or not _TOTAL.fullmatch(word):
        return False
    return not any(fold(row[0]) == word for _, row in leading[:-1])


def _is_clock_word(cell: str) -> bool:
    return bool(_CLOCK_WORD.fullmatch(fold(split_unit(cell)[0])))


class _Head:
    """The first rows, with the type of each cell, and of each column by the last of these rows."""

    def __init__(self, source: str, leading: Sequence[Row]) -> None:
        self.lines = [line for line, _ in leading]
        most = max(len(row) for _, row in leading)
        check_size(source, 0, most)
        padded = [[cell.strip() for cell in row] + [""] * (most - len(row)) for _, row in leading]
        self.cells = np.array(padded, object)
        self.filled = self.cells != ""
        self.kinds = parse_numbers(self.cells.ravel().tolist())[1].reshape(self.cells.shape)
        self.types = np.where(self.kinds == Kind.MISSING, _EMPTY, _NUMBER)
        texts = self.kinds == Kind.TEXT
        self.types[texts] = [_DATE if _DATE_LIKE.match(x) else _WORD for x in self.cells[texts]]

        # The data is at the end, where rows have one length, and may be shorter than a preamble.
        lengths = np.array([len(row) for _, row in leading])
        alike = len(lengths) - 1 - np.flatnonzero(lengths != lengths[-1]).max(initial=-1)
        typical = slice(-min(_TYPICAL_ROWS, (alike if alike > 1 else len(leading)) // 2), None)
        counts = [(self.types[typical] == kind).sum(axis=0) for kind in range(4)]
        usual = np.argmax([0 * counts[_EMPTY], *counts[1:]], axis=0)
        self.valued = (usual == _NUMBER) | (usual == _DATE)
        """The columns of numbers or of dates."""
        self.fits = self.valued & (self.types == usual)
        self.misfits = self.valued & ~self.fits & (self.types != _EMPTY)
        values = self.fits.sum(axis=1)
        whole = (2 * values > np.median(values[typical])) & ~self.misfits.any(axis=1)
        self.body = int(whole.argmax()) if whole.any() else len(leading) - 1
        """The first row that is surely data, or else the last."""
        self.width = int(np.flatnonzero(self.filled[self.body :].any(axis=0))[-1]) + 1
        self.room = int(lengths[self.body :].max())

    def find_names(self, wanted: Sequence[str]) -> int | None:
        """The index of the row above the data that is most like names, or None if there is none."""
        if self.filled.sum(axis=1).max() == 1 and self.width == 1:
            return self._only_name()
        # The first cell does not count: a title fills it, and a saved index leaves it empty.
        fullness = self.filled[:, 1 : self.room].sum(axis=1)
        least = min(self.filled[self.body].sum() // 2, self.room - 1)
        above = [row for row in range(self.body) if fullness[row] >= max(least, 1)]
        above = [row for row in above if not self._is_comment(row)]
        if not above:
            return self.body if self._names_by_numbers(self.body) else None
        asked = set(map(fold, wanted))
        blank = max((i for i in above[1:] if self.lines[i] > self.lines[i - 1] + 1), default=0)

        def likeness(row: int) -> tuple[int, ...]:
            cells = self.cells[row][self.filled[row]]
            bare = {fold(split_unit(cell)[0]) for cell in cells}
            first = len(asked & (bare | set(map(fold, cells)))), fullness[row]
            if not self.valued.any():  # Among nothing but words, a row of data looks like names.
                return first
            return (
                *first,
                self.misfits[row].sum() - (self.types[row] == _DATE).sum(),
                not self.filled[row, self.room :].any(),
                not self._recurs(row, self.types[row] == _WORD),
                not all(map(is_unit, cells)),
                len(set(cells)) == len(cells),
                any(map(_is_clock_word, cells)),
                row >= blank,
            )

        best = max(above, key=likeness)
        # A preamble's setting, such as "Rate,100", or a first row of data with a word in it.
        valued = self.fits[best].sum() >= max(self.misfits[best].sum(), 1)
        if valued and self._has_fractions(best) and not _is_clock_word(self.cells[best, 0]):
            self.body = best if self.fits[best, 0] else self.body
            return None
        return best

    def end_of_labels(self, header: int) -> int:
        """The first row of data under the names, past any rows of units or other labels."""
        first = header + 1
        for row in range(first, self.body if self.valued.any() else 0):
            if self._is_labels(row):
                first = row + 1
            elif not self.misfits[row, 0]:  # Such as "Gain,1,10", between two rows of labels.
                break
        return first

    def find_units(self, names: Sequence[str], labels: Sequence[int]) -> dict[str, str]:
        """The cells of the row of labels that has the most units, if a third of them are."""

        def share(row: int) -> float:
            cells = self.cells[row][self.filled[row]]
            named = re.fullmatch(r"\W*units?\W*", fold(cells[0]))
            return 1.0 if named else float(np.mean(list(map(is_unit, cells))))

        if not labels or share(row := max(labels, key=share)) < 1 / 3:
            return {}
        cells = (re.sub(r"^\((.*)\)$|^\[(.*)\]$", r"\1\2", x).lstrip("# ") for x in self.cells[row])
        return {
            name: unit
            for name, unit in zip(names, cells, strict=False)
            if not re.fullmatch(r"-*|1|\W*units?\W*", fold(unit))
        }

    def _only_name(self) -> int | None:
        """In a file of one column, a title is as wide as a name."""
        if not self.valued.any():
            return 0
        row = self.body - 1
        if row > 0 and is_unit(self.cells[row, 0]) and " " not in self.cells[row - 1, 0]:
            return row - 1
        while row > 0 and self.types[row, 0] == _EMPTY:
            row -= 1
        return row if row >= 0 else None

    def _is_comment(self, row: int) -> bool:
        """A comment names the columns only if it has a word for each."""
        return self.cells[row, 0][:1] == "#" and self.filled[row].sum() != self.width

    def _has_fractions(self, row: int) -> bool:
        return bool((self.kinds[row][self.fits[row]] != Kind.PLAIN).any())

    def _names_by_numbers(self, row: int) -> bool:
        """Whether a row that looks like data holds names, such as 0, 1, 2 or years."""
        words = self.filled[row] & ~self.valued
        if self._recurs(row, words):
            return False
        if words.sum() > self.fits[row].sum():
            return True
        counted = parse_numbers(self.cells[row][self.fits[row]].tolist())[0]
        counts = len(counted) > 1 and (np.diff(counted) == 1).all() and not self._has_fractions(row)
        return bool(counts and (words.any() or counted[0] in (0, 1)))

    def _is_labels(self, row: int) -> bool:
        """Whether a row has words where data has values, and none that data has further down."""
        words = [cell for cell in self.cells[row][self.misfits[row]] if not _MARKER.fullmatch(cell)]
        values = self.fits[row] & (self.cells[row] != "1")  # 1 is a unit too.
        if not words or values.any() or self.fits[row, 0]:
            return False
        return not self._recurs(row, self.filled[row] & ~self.fits[row])

    def _recurs(self, row: int, columns: np.ndarray) -> bool:
        below = self.cells[max(self.body, row + 1) :]
        # Logs that were joined repeat their whole header.
        below = below[(below != self.cells[row]).any(axis=1)]
        return bool((below == self.cells[row])[:, columns].any())
