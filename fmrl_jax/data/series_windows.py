"""Splitting a series in time, and the windows of each part.

A window is named by its first target row. Its context may reach back into the part before it; its
targets may not.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from fmrl_jax.data.series import Series
from fmrl_jax.data.splits import part_edges
from fmrl_jax.errors import InputError

PARTS = ("training", "validation", "test")
FEWEST_WINDOWS = 8


@dataclass(frozen=True, eq=False)
class SeriesSplit:
    """The training, validation and test rows of a series, in order of time."""

    unbroken: np.ndarray = field(repr=False)
    """As ``Series.unbroken``."""
    edges: tuple[int, ...]
    """The first row of each part, and the row after the last part."""
    context: int
    """How many rows a window shows."""
    horizon: int
    """How many rows it predicts."""

    def windows(self, part: str) -> np.ndarray:
        """List the windows whose targets lie in one part, and that have no gap or missing value.

        Args:
            part: ``"training"``, ``"validation"`` or ``"test"``.

        Returns:
            The first target row of each window, ``[windows]``.
        """
        index = PARTS.index(part)
        return self.between(*self.edges[index : index + 2])

    def between(self, first: int, stop: int, context: int | None = None) -> np.ndarray:
        """The windows whose targets lie in these rows, and that have so many rows before them."""
        starts = np.arange(first, stop - self.horizon + 1)
        needed = (context or self.context) + self.horizon
        return starts[self.unbroken[starts + self.horizon - 1] >= needed]

    def folds(self) -> list[np.ndarray]:
        """The validation windows, and those of each stretch as long before them, latest first."""
        _, first, stop, _ = self.edges
        starts = range(first, 0, first - stop)
        held = (self.between(start, start + stop - first) for start in starts)
        return list(takewhile(lambda windows: len(windows) >= FEWEST_WINDOWS, held))

    @property
    def fits(self) -> bool:
        """Whether each part has enough windows."""
        return all(len(self.windows(part)) >= FEWEST_WINDOWS for part in PARTS)


def split_series(
    series: Series, source: str, split: Sequence[float], horizon: int, context: int, shrink: bool
) -> SeriesSplit:
    """Split a series in time, or refuse with the sizes that would fit.

    With ``shrink``, a context that leaves too few windows is shortened first.
    """
    unbroken, rows = series.unbroken, len(series.values)
    edges = part_edges(source, split, rows)

    def longest(sizes: range, fits: Callable[[int], bool]) -> int:
        return bisect_left(sizes, True, key=lambda size: not fits(size))

    def of(context: int, horizon: int) -> SeriesSplit:
        return SeriesSplit(unbroken, edges, context, horizon)

    if shrink:
        if edges[1] < 1.25 * context:
            context = max(edges[1] // 2, 2)
        while context >= 4 * horizon and context >= 16 and not of(context, horizon).fits:
            context //= 2
    if (asked := of(context, horizon)).fits:
        return asked

    part = next(part for part in PARTS if len(asked.windows(part)) < FEWEST_WINDOWS)
    count = edges[PARTS.index(part) + 1] - edges[PARTS.index(part)]
    remedies = []
    if (most := longest(range(1, context + 1), lambda size: of(size, horizon).fits)) > 1:
        remedies.append(f"`context={most}` or less")
    steps = range(1, horizon + 1)
    if most := longest(steps, lambda size: of(context, size).fits):
        remedies.append(f"`horizon={most}` or less")
    if not remedies and (most := longest(steps, lambda size: of(2 * size, size).fits)):
        remedies.append(f"`horizon={most}` `context={2 * most}`")
    cut = unbroken.max(initial=0) < rows
    raise InputError(
        f"{source} is too short for a context of {context:,} and a horizon of {horizon:,}: its "
        f"{count:,} {part} rows, of {rows:,}, hold {len(asked.windows(part))} windows, and each "
        f"part needs {FEWEST_WINDOWS}. "
        + (
            f"Gaps and missing values leave at most {unbroken.max():,} rows in a row; "
            "`gaps='ignore'` joins rows across gaps in the clock. "
        )
        * bool(cut)
        + (f"What fits: {', or '.join(remedies)}." if remedies else "Give more rows.")
    )


def spread(windows: np.ndarray, most: int) -> np.ndarray:
    """At most so many windows, evenly spread."""
    return windows[np.linspace(0, len(windows) - 1, min(len(windows), most)).round().astype(int)]


def cut(values: np.ndarray, windows: np.ndarray, first: int, stop: int) -> np.ndarray:
    """``[windows, stop - first, obs]``: the rows so far from each window's first target."""
    return values[windows[:, None] + np.arange(first, stop)]
