"""Splitting a series in time, and the windows of each part.

A window is named by its first target row. Its context may reach back into the part before it; its
targets may not. The series of a long table lie end to end, and each is split by itself.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, pairwise, takewhile

import numpy as np
from jaxtyping import Int

from fmrl_jax.data.series import Series
from fmrl_jax.data.splits import part_edges
from fmrl_jax.errors import InputError

PARTS = ("training", "validation", "test")
FEWEST_WINDOWS, ROUGH_WINDOWS = 8, 3
"""What each part should hold, and what a short series gets by with."""
SHARES = (0.7, 0.1, 0.2)
"""The split that may give way, so that a short series has windows to validate and test on."""


@dataclass(frozen=True, eq=False)
class SeriesSplit:
    """The training, validation and test rows of a series, in order of time."""

    unbroken: np.ndarray = field(repr=False)
    """As ``Series.unbroken``, or as ``Series.reach`` to let windows hold empty cells."""
    edges: tuple[int, ...]
    """The first row of each part, and the row after the last part. A long table has these four for
    one series after another."""
    context: int
    """How many rows a window shows."""
    horizon: int
    """How many rows it predicts."""
    least: int | None = None
    """How many of the rows shown must be recorded ones, if the others may be filled in."""
    fewest: int = FEWEST_WINDOWS
    """How many windows make a part or a fold."""

    def windows(self, part: str) -> np.ndarray:
        """List the windows whose targets lie in one part, and that cross no cut.

        Args:
            part: ``"training"``, ``"validation"`` or ``"test"``.

        Returns:
            The first target row of each window, ``[windows]``.
        """
        return self.between(*self.limits(part))

    @property
    def spans(self) -> Int[np.ndarray, "series edges"]:
        """The edges of each series."""
        return np.reshape(self.edges, (-1, len(PARTS) + 1))

    @property
    def recorded(self) -> int:
        """How many recorded rows every window has before it."""
        return self.least or self.context

    def limits(self, part: str) -> Int[np.ndarray, "2 series"]:
        """The first row of a part in each series, and the row after its last."""
        return self.spans.T[PARTS.index(part) :][:2]

    def size(self, part: str) -> int:
        """The rows of a part, in all series."""
        return int(np.diff(self.limits(part), axis=0).sum())

    def between(
        self, first: int | np.ndarray, stop: int | np.ndarray, context: int | None = None
    ) -> np.ndarray:
        """The windows whose targets lie in these rows, and that have so many rows before them."""
        starts = ranges(first, stop - self.horizon + 1)
        needed = (context or self.recorded) + self.horizon
        return starts[self.unbroken[starts + self.horizon - 1] >= needed]

    def folds(self) -> list[np.ndarray]:
        """The validation windows, and those of each stretch as long before them, latest first."""
        held = (self.between(*self._fold_limits(fold)) for fold in count())
        return list(takewhile(lambda windows: len(windows) >= self.fewest, held))

    def trains_on(self, fold: int, windows: np.ndarray) -> np.ndarray:
        """Which of these windows end before the fold's first one in their series."""
        first, stop = self._fold_limits(fold)
        held = np.append(self.between(first, stop), len(self.unbroken))
        limits = np.minimum(held[np.searchsorted(held, first)], stop)
        return (
            windows + self.horizon <= limits[np.searchsorted(self.spans[1:, 0], windows, "right")]
        )

    @property
    def fits(self) -> bool:
        """Whether each part has enough windows."""
        return all(len(self.windows(part)) >= self.fewest for part in PARTS)

    def _fold_limits(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        start, first, stop, _ = self.spans.T
        back = fold * (stop - first)
        return np.maximum(first - back, start), np.where(first - back > start, stop - back, start)


def split_series(
    series: Series,
    source: str,
    split: Sequence[float],
    horizon: int,
    context: int,
    shrink: bool,
    extend: bool = False,
) -> SeriesSplit:
    """Split a series in time, or refuse with the sizes that would fit.

    With ``shrink``, a short series makes do with a shorter context, then with larger held-out
    parts, and last with a shorter horizon. With ``extend`` too, windows still show the whole
    context, and only the rows that they need before them shrink.
    """
    names = [f"{name} in {source}" for name in series.ids] or [source]
    edges = (
        first + edge
        for name, (first, stop) in zip(names, pairwise(series.limits.tolist()), strict=True)
        for edge in part_edges(name, split, stop - first)
    )
    asked = SeriesSplit(series.reach, tuple(edges), context, horizon)
    choices = [asked, replace(asked, fewest=ROUGH_WINDOWS)]
    for choice in _shrunk(asked, tuple(split) == SHARES) if shrink else choices:
        if choice.fits:
            return replace(choice, context=context, least=choice.context) if extend else choice
    raise InputError(_refusal(_for_training_rows(asked) if shrink else asked, source))


def _shrunk(asked: SeriesSplit, movable: bool) -> Iterator[SeriesSplit]:
    """Ever humbler splits."""
    longest = int(np.ptp(asked.spans, axis=1).max())
    horizon = min(asked.horizon, longest // 4 - ROUGH_WINDOWS + 1)
    rough = [replace(asked, horizon=horizon, fewest=ROUGH_WINDOWS)] * (horizon > 0)
    for whole, halves_from in ((asked, 4 * asked.horizon), *((x, 2 * horizon) for x in rough)):
        # One long series of a table must not be the only one that is scored.
        layouts = [whole] * (len(whole.spans) == 1 or not movable) + [_widened(whole)] * movable
        for split in map(_for_training_rows, layouts):
            yield split
            while split.context >= max(halves_from, 16):
                yield (split := replace(split, context=split.context // 2))


def _widened(split: SeriesSplit) -> SeriesSplit:
    """Validation and test grow to hold their windows, each to at most a quarter of the series."""
    start, first, stop, end = split.spans.T
    held = np.minimum(split.horizon + FEWEST_WINDOWS - 1, (end - start) // 4)
    held = np.where(held >= split.horizon, held, 0)
    validation, test = np.maximum(stop - first, held), np.maximum(end - stop, held)
    spans = np.column_stack([start, end - test - validation, end - test, end])
    return replace(split, edges=tuple(spans.ravel().tolist()))


def _for_training_rows(split: SeriesSplit) -> SeriesSplit:
    """A context that leaves training windows to nine in ten of the series that can be scored."""
    training, validation, _ = np.diff(split.spans).T
    scored = training[validation >= min(split.horizon, validation.max())]
    rows = int(np.quantile(scored, 0.1, method="lower"))
    return split if rows >= 1.25 * split.context else replace(split, context=max(rows // 2, 2))


def _refusal(asked: SeriesSplit, source: str) -> str:
    def longest(most: int, fits: Callable[[int], bool]) -> int:
        return bisect_left(range(1, most + 1), True, key=lambda size: not fits(size))

    def fits(context: int, horizon: int) -> bool:
        return replace(asked, context=context, horizon=horizon).fits

    context, horizon, rows = asked.context, asked.horizon, len(asked.unbroken)
    part = next(part for part in PARTS if len(asked.windows(part)) < FEWEST_WINDOWS)
    remedies = []
    if (most := longest(context, lambda size: fits(size, horizon))) > 1:
        remedies.append(f"`context={most}` or less")
    if most := longest(horizon, lambda size: fits(context, size)):
        remedies.append(f"`horizon={most}` or less")
    if not remedies and (most := longest(horizon, lambda size: fits(2 * size, size))):
        remedies.append(f"`horizon={most}` `context={2 * most}`")
    cut = asked.unbroken.max(initial=0) < np.ptp(asked.spans, axis=1).max()
    return (
        f"{source} is too short for a context of {context:,} and a horizon of {horizon:,}: its "
        f"{asked.size(part):,} {part} rows, of {rows:,}, hold {len(asked.windows(part))} windows, "
        f"and each part needs {FEWEST_WINDOWS}. "
        + (
            f"Gaps and missing values leave at most {asked.unbroken.max():,} rows in a row; "
            "`gaps='ignore'` joins rows across gaps in the clock, and `observations` can leave out "
            "a column that is mostly empty. "
        )
        * bool(cut)
        + (f"What fits: {', or '.join(remedies)}." if remedies else "Give more rows.")
    )


def ranges(first: int | np.ndarray, stop: int | np.ndarray) -> np.ndarray:
    """The numbers from each ``first`` up to its ``stop``, end to end.

    >>> ranges(np.array([0, 5, 9]), np.array([2, 8, 7])).tolist()
    [0, 1, 5, 6, 7]
    """
    lengths = np.maximum(np.atleast_1d(stop - first), 0)
    return np.arange(lengths.sum()) + np.repeat(first - np.cumsum(lengths) + lengths, lengths)


def spread(windows: np.ndarray, most: int) -> np.ndarray:
    """At most so many windows, evenly spread."""
    return windows[np.linspace(0, len(windows) - 1, min(len(windows), most)).round().astype(int)]


def cut(values: np.ndarray, windows: np.ndarray, first: int, stop: int) -> np.ndarray:
    """``[windows, stop - first, obs]``: the rows so far from each window's first target."""
    return values[windows[:, None] + np.arange(first, stop)]
