"""Named columns from any source, with refusals that point at the cell."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.amounts import read_amounts, shared_sign
from fmrl_jax.data.files.cells import Kind, parse_numbers
from fmrl_jax.data.files.decimal_marks import settle_marks
from fmrl_jax.data.files.units import split_unit
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError, MissingColumnError


def fold(name: str) -> str:
    """A name without its letter case and the spaces around it, and with its accents composed."""
    return unicodedata.normalize("NFC", name.strip().casefold())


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
    units: Mapping[str, str] = field(default_factory=dict)
    """By column, those that the source gives apart from the names."""
    notes: tuple[str, ...] = ()
    """What its reader assumed or left out."""

    def __len__(self) -> int:
        return len(self.values[0])

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name, which may be given without its unit."""
        found = matching(name, self.names) if name.strip() else []
        if not found:
            bare = matching(name, [split_unit(other)[0] for other in self.names if other])
            found = [other for other in self.names if split_unit(other)[0] in bare]
        if not found:
            raise MissingColumnError(
                f"{self.source} has no column '{name}'. "
                f"Use one of its columns: {listed([other for other in self.names if other])}.",
                name,
            )
        if len(found) > 1:
            raise InputError(
                f"{self.source} has {len(found)} columns named '{name}'. Give each its own name."
            )
        return found[0]

    def unit(self, name: str) -> str:
        """A column's unit, from under its name or from within it. It is empty if there is none."""
        return self._sign(name) or self.units.get(name) or split_unit(name)[1]

    def units_of(self, names: Sequence[str | None]) -> tuple[tuple[str, str], ...]:
        """Those of these columns that have a unit, each with it."""
        return tuple((name, self.unit(name)) for name in names if name and self.unit(name))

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
        texts = list(self.read_texts(index))
        for row in np.flatnonzero(missing):
            texts[row] = texts[row] if keep and fold(texts[row]) in keep else ""
        return texts

    def numbers(self, name: str, words: bool = False) -> np.ndarray:
        """A column of numbers, with NaN where a cell is missing or, if allowed, is a word."""
        index = self._index(name)
        values, kinds = self.values[index], self.kinds[index]
        if kinds is None:
            return values
        if sign := self._sign(name):
            values, kinds = read_amounts(self.texts(name), sign)
        self.refuse_any(
            (kinds == Kind.TEXT) & (not words),
            name,
            "is not a number. Write a plain number there, or empty the cell if it is missing.",
        )
        self.refuse_any(
            kinds == Kind.DOUBTFUL,
            name,
            "could be a fraction or a number of thousands. "
            "Save the numbers with decimal points and no thousands separator.",
        )
        return values

    def labels(self, name: str) -> np.ndarray:
        """A float code for each row, equal where the cells are, and NaN where they are missing."""
        index = self._index(name)
        values, kinds = self.values[index], self.kinds[index]
        # Past 2 ** 53 neighbouring ids would round to one float.
        if (kinds is None or (kinds != Kind.TEXT).all()) and not (np.abs(values) >= 2**53).any():
            return values.astype(np.float64)
        codes: dict[str, float] = {"": np.nan}
        return np.array([codes.setdefault(text, len(codes)) for text in self.texts(name)], float)

    def refuse_any(self, wrong: np.ndarray, name: str, problem: str) -> None:
        """Refuse the first of a column's cells that is ``wrong``, and quote it."""
        if wrong.any():
            row = int(wrong.argmax())
            raise self.refusal(row, name, f"'{self.texts(name)[row][:60]}' {problem}")

    def _sign(self, name: str) -> str:
        """That of percent or of a currency, which all cells of a column share."""
        if self.names.count(name) > 1 or not self.holds_text(name) or self.is_numeric(name):
            return ""
        return shared_sign(self.texts(name))

    def _index(self, name: str) -> int:
        return self.names.index(self.find(name))


def table_from_columns(
    source: str,
    columns: Mapping[Any, Any] | Sequence[tuple[Any, Any]],
    name_row: Callable[[int], str] = "index {}".format,
) -> Table:
    """A table of one-dimensional arrays in memory, which are not copied if they hold floats.

    Pairs of a name and an array may repeat a name, as a mapping cannot.
    """
    pairs = list(columns.items() if isinstance(columns, Mapping) else columns)
    names = tuple(str(name).strip() for name, _ in pairs)
    arrays = [as_array(source, str(name), column) for name, column in pairs]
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
        if arrays[index].dtype == object:
            return ["" if cell is None else _text_of(cell) for cell in arrays[index]]
        return [text.strip() for text in arrays[index].astype(str).tolist()]

    def convert(index: int) -> tuple[np.ndarray, np.ndarray | None]:
        array = arrays[index]
        if array.dtype.kind == "m":
            return array / np.timedelta64(1, "s"), None
        if array.dtype.kind in "biuf":
            return array if array.dtype.kind == "f" else array.astype(np.float64), None
        if array.dtype.kind == "M":
            return np.full(len(array), np.nan), np.int8(Kind.TEXT) * ~np.isnat(array)
        numbers, kinds = parse_numbers(read_texts(index))
        if array.dtype == object:
            # A float among texts is what it is, even if it prints like a number of thousands.
            floats = np.array([isinstance(cell, float) for cell in array])
            kinds[floats & ~np.isnan(numbers)] = Kind.PLAIN
        return numbers, kinds

    values, kinds = zip(*map(convert, range(len(arrays))), strict=True)
    durations = [name for name, x in zip(names, arrays, strict=True) if x.dtype.kind == "m"]
    return Table(
        source=source,
        names=names,
        values=values,
        kinds=kinds,
        read_texts=lru_cache(2)(read_texts),
        name_row=name_row,
        units=dict.fromkeys(durations, "s"),
        notes=settle_marks(source, names, values, kinds),
    )


def _text_of(cell: object) -> str:
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()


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
