"""Named columns from any source, with refusals that point at the cell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.cells import Kind, parse_dates, parse_numbers
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError


def fold(name: str) -> str:
    """A name without its letter case and the spaces around it."""
    return name.strip().casefold()


def matching(name: str, names: Sequence[str]) -> list[str]:
    """The names that ``name`` can mean. An exact spelling wins, so that t and T stay apart."""
    exact = [other for other in names if other == name.strip()]
    return exact or [other for other in names if fold(other) == fold(name)]


def listed(names: Sequence[str], most: int = 40) -> str:
    """Names for a sentence."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest if names else "none"


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """Columns by name. A cell that is no number matters only once its column is asked for."""

    source: str
    names: tuple[str, ...]
    """As spelled in the source, and empty for a column without a name."""
    values: Sequence[np.ndarray]
    kinds: Sequence[np.ndarray | None]
    """For each column, its cells' ``Kind``; None where the source holds numbers and not text."""
    read_texts: Callable[[int], list[str]]
    name_row: Callable[[int], str]
    """A row as the user would find it, counting any title and blank rows."""
    expects_decimal_commas: bool = False

    def __len__(self) -> int:
        return len(self.values[0])

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        found = matching(name, self.names) if name.strip() else []
        if not found:
            raise InputError(
                f"{self.source} has no column '{name}'. "
                f"Use one of its columns: {listed([other for other in self.names if other])}."
            )
        if len(found) > 1:
            raise InputError(
                f"{self.source} has {len(found)} columns named '{name}'. Give each its own name."
            )
        return found[0]

    def refusal(self, row: int, name: str, problem: str) -> InputError:
        """An error that points at one cell."""
        return InputError(f"{self.source}, {self.name_row(int(row))}, column '{name}': {problem}")

    def is_numeric(self, name: str) -> bool:
        """Whether a column holds numbers, allowing for a minority of stray words."""
        index = self._index(name)
        numbers, kinds = np.count_nonzero(~np.isnan(self.values[index])), self.kinds[index]
        return bool(numbers > 0 and (kinds is None or numbers >= np.sum(kinds == Kind.TEXT)))

    def holds_text(self, name: str) -> bool:
        """Whether any cell of a column is neither a number nor missing."""
        kinds = self.kinds[self._index(name)]
        return kinds is not None and bool((kinds == Kind.TEXT).any())

    def texts(self, name: str, keep: tuple[str, ...] = ()) -> list[str]:
        """A column's cells as written, and empty where they are missing.

        ``keep`` has words for a missing value, in lower case, that count as text.
        """
        index = self._index(name)
        kinds = self.kinds[index]
        missing = np.isnan(self.values[index]) if kinds is None else kinds == Kind.MISSING
        cells = zip(self.read_texts(index), missing.tolist(), strict=True)
        return ["" if gone and fold(text) not in keep else text for text, gone in cells]

    def numbers(self, name: str, words: bool = False) -> np.ndarray:
        """A column of numbers, with NaN where a cell is missing or, if allowed, is a word."""
        index = self._index(name)
        kinds = self.kinds[index]
        if kinds is None:
            return self.values[index]
        self._refuse_any(
            (kinds == Kind.TEXT) & (not words),
            name,
            "is not a number. Write a plain number there, or empty the cell if it is missing.",
        )
        points = (kinds == Kind.POINT).any()
        doubtful = np.zeros(len(self), bool)
        if points or not (self.expects_decimal_commas or self._has_decimal_commas):
            doubtful |= kinds == Kind.COMMA_OR_THOUSANDS
        if self._has_decimal_commas and not points:
            doubtful |= kinds == Kind.POINT_OR_THOUSANDS
        self._refuse_any(
            doubtful,
            name,
            "could be a fraction or a number of thousands. "
            "Save the numbers with decimal points and no thousands separator.",
        )
        return self.values[index]

    def labels(self, name: str) -> np.ndarray:
        """A float code for each row, equal where the cells are, and NaN where they are missing."""
        index = self._index(name)
        values, kinds = self.values[index], self.kinds[index]
        # Past 2 ** 53 neighbouring ids would round to one float.
        if (kinds is None or (kinds != Kind.TEXT).all()) and not (np.abs(values) >= 2**53).any():
            return values.astype(np.float64)
        codes: dict[str, float] = {"": np.nan}
        return np.array([codes.setdefault(text, len(codes)) for text in self.texts(name)], float)

    def clock(self, name: str) -> tuple[np.ndarray, np.datetime64 | None]:
        """Seconds for each row, and the date that they count from if the column holds dates."""
        kinds = self.kinds[self._index(name)]
        if kinds is None or self.is_numeric(name) or (kinds == Kind.MISSING).all():
            numbers = self.numbers(name).astype(np.float64)
            packed = (
                "date" in fold(name) and ((numbers > 17e6) & (numbers < 22e6)).all()
            )  # 20240131
            if not packed:
                return numbers, None
        day_first, month_first = parse_dates(self.texts(name))
        dates = min(day_first, month_first, key=lambda reading: np.isnat(reading).sum())
        self._refuse_any(
            np.isnat(dates) & (kinds != Kind.MISSING),
            name,
            "is not a time. Write seconds, or dates such as 2024-01-31 12:00:00.",
        )
        if (np.isnat(day_first) == np.isnat(month_first)).all():
            self._refuse_any(
                (day_first != month_first) & ~np.isnat(dates),
                name,
                "could have the day or the month first. Write dates as 2024-01-31.",
            )
        # Subtract as integers: a float64 cannot hold today's date to the nanosecond.
        origin = dates[~np.isnat(dates)][0]
        return (dates - origin) / np.timedelta64(1, "s"), origin

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return any(
            (kinds == Kind.COMMA).any() and not (kinds == Kind.TEXT).any()
            for kinds in self.kinds
            if kinds is not None
        )

    def _index(self, name: str) -> int:
        return self.names.index(self.find(name))

    def _refuse_any(self, wrong: np.ndarray, name: str, problem: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise self.refusal(row, name, f"'{self.texts(name)[row][:60]}' {problem}")


def table_from_columns(
    source: str, columns: Mapping[Any, Any], name_row: Callable[[int], str] = "index {}".format
) -> Table:
    """A table of one-dimensional arrays in memory, which are not copied if they hold floats."""
    names = tuple(str(name).strip() for name in columns)
    arrays = [as_array(source, str(name), column) for name, column in columns.items()]
    for name, array in zip(names, arrays, strict=True):
        if array.ndim != 1 or array.shape != arrays[0].shape:
            raise InputError(
                f"{source}: '{name}' has shape {array.shape}. Give columns of one dimension and "
                f"one length, or an array named 'observations'. It holds: {listed(names)}."
            )
    if not arrays or not len(arrays[0]):
        raise InputError(f"{source} is empty. Give data with two rows or more.")
    check_size(source, len(arrays[0]), len(arrays))

    def read_texts(index: int) -> list[str]:
        cells = zip(arrays[index].tolist(), arrays[index].astype(str).tolist(), strict=True)
        return ["" if cell is None else text.strip() for cell, text in cells]

    def convert(index: int) -> tuple[np.ndarray, np.ndarray | None]:
        array = arrays[index]
        if array.dtype.kind == "m":
            return array / np.timedelta64(1, "s"), None
        if array.dtype.kind in "biuf":
            return array if array.dtype.kind == "f" else array.astype(np.float64), None
        return parse_numbers(read_texts(index))

    values, kinds = zip(*map(convert, range(len(arrays))), strict=True)
    return Table(
        source=source,
        names=names,
        values=values,
        kinds=kinds,
        read_texts=read_texts,
        name_row=name_row,
    )


def unreadable(path: Path, cause: str) -> InputError:
    """The refusal of a file on which its reader failed."""
    return InputError(
        f"{path} cannot be read, and may be damaged or cut off ({cause[:200]}). "
        "Copy or save it again."
    )


def known_shape(value: object) -> tuple[int, ...]:
    """The shape of an array that may still lie in its file. It is empty for a list."""
    return getattr(value, "shape", None) or ()


def as_array(source: str, name: str, value: object) -> np.ndarray:
    """The value as an array. Rows of different lengths are refused."""
    try:
        return np.asarray(value)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{source}: the rows of '{name}' differ in length. "
            "Give episodes of different lengths as a list with one mapping for each."
        ) from error
