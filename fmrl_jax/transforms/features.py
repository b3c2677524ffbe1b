"""A table's columns as a network's inputs, whatever text or gaps they hold."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from flax import struct
from jaxtyping import Float, Int

from fmrl_jax.data.files.tables import Table, fold
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.scaling import Scaler

MOST_CATEGORIES = 64
FEW_VALUES = 16
"""Whole numbers with up to so many values may be codes, and count as categories as well."""
LEAST_ROWS = 2
WORDS = ("none",)


@dataclass(frozen=True)
class Column:
    """How one column of a table is encoded: as a number, as categories, or as both."""

    name: str
    numeric: bool
    categories: tuple[str | float | None, ...]
    """Each has an input of its own. None stands for a missing cell."""

    def __post_init__(self) -> None:
        # The first release kept accents as the table had them.
        folded = tuple(fold(x) if isinstance(x, str) else x for x in self.categories)
        object.__setattr__(self, "categories", folded)

    @classmethod
    def fit(cls, table: Table, name: str, rows: Int[np.ndarray, " rows"]) -> "Column":
        numeric = table.is_numeric(name)
        cells = cells_of(table, name, numeric)
        counts = Counter(cells[row] for row in rows)
        known = [cell for cell in counts if isinstance(cell, float)]
        codes = 2 < len(known) <= FEW_VALUES and not np.any(np.mod(known, 1))
        kinds = (str, float) if codes else str
        common = [cell for cell, count in counts.most_common() if count >= LEAST_ROWS]
        kept = [cell for cell in common if isinstance(cell, kinds)][:MOST_CATEGORIES]
        return cls(name, numeric, (*sorted(kept, key=repr), *[None] * (None in counts)))


class Features(Node):
    """Standardised numbers, in which a missing one is the mean, and an input for each category.

    A category that training did not see twice has none.
    """

    columns: tuple[Column, ...] = struct.field(pytree_node=False)
    scalers: tuple[Scaler, ...]
    """One for each numeric column."""

    @classmethod
    def fit(cls, table: Table, names: Sequence[str], rows: Int[np.ndarray, " rows"]) -> "Features":
        """From these rows alone. A column that tells them apart in no way is left out."""
        columns, scalers = [], []
        for column in (Column.fit(table, name, rows) for name in names):
            if column.numeric:
                values = _finite(table, column.name)[rows]
                known = values[~np.isnan(values)]
                scaler = Scaler.fit(known if len(known) else np.zeros(1))
                if scaler.scale > 0 or (column.categories and len(known)):
                    columns.append(column)
                    scalers.append(scaler)
            elif len(column.categories) > 1:
                columns.append(column)
        return cls(tuple(columns), tuple(scalers))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def size(self) -> int:
        return len(self.scalers) + sum(len(column.categories) for column in self.columns)

    def encode(self, table: Table) -> Float[np.ndarray, "rows features"]:
        found = np.zeros((len(table), self.size), np.float32)
        for index, (_, scaler, values) in enumerate(self.numbers(table)):
            found[:, index] = np.nan_to_num(scaler.transform(values))
        first = len(self.scalers)
        for column in (column for column in self.columns if column.categories):
            places = {cell: first + index for index, cell in enumerate(column.categories)}
            at = np.array([places.get(x, -1) for x in cells_of(table, column.name, column.numeric)])
            found[at >= 0, at[at >= 0]] = 1
            first += len(places)
        return found

    def numbers(self, table: Table) -> Iterator[tuple[str, Scaler, np.ndarray]]:
        """Each numeric column's name, its scaler, and its values with NaN where there is none."""
        numeric = (column.name for column in self.columns if column.numeric)
        for name, scaler in zip(numeric, self.scalers, strict=True):
            yield name, scaler, _finite(table, name)

    def surprises(self, table: Table) -> dict[str, int]:
        """How many cells of each column are missing or hold a text, for which it has no input."""
        counts = {
            column.name: sum(
                cell not in column.categories and not isinstance(cell, float)
                for cell in cells_of(table, column.name, column.numeric)
            )
            for column in self.columns
        }
        return {name: count for name, count in counts.items() if count}


def cells_of(table: Table, name: str, numeric: bool) -> list:
    """Numbers, or texts without their letter case; None where a cell is missing.

    Among texts, "none" is one more. Among numbers, a word stays a word.
    """
    if not numeric:
        return [fold(text) or None for text in table.texts(name, WORDS)]
    numbers = _finite(table, name).tolist()
    texts = table.texts(name) if table.holds_text(name) else [""] * len(numbers)
    return [x if x == x else fold(text) or None for x, text in zip(numbers, texts, strict=True)]


def _finite(table: Table, name: str) -> np.ndarray:
    values = table.numbers(name, words=True).astype(np.float64)
    return np.where(np.isfinite(values), values, np.nan)
