"""Empty cells among observations: which are masked, which cut, and what stands in for them.

``follows`` says whether a row comes one step after the row before it. Rows that follow each other
are a *stretch*, and no value is carried from one stretch into another.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from fmrl_jax.errors import InputError

Holes: TypeAlias = Literal["mask", "cut"]
LONGEST_HOLE = 10
"""A longer run of empty cells in one column cuts."""
MISSED_READINGS = 4
"""A slow sensor may also stay silent for this many of its usual intervals."""
FEWEST_INTERVALS = 5
"""Fewer intervals between readings say nothing of a sensor's rate."""
SLOW_SHARE = 0.4
"""A column that lacks a greater share of its values is a slow sensor's."""
FEWEST_ORIGINS = 0.1
"""Forecasts keep to complete rows only if at least this share of the rows are."""


def check_holes(holes: str) -> None:
    """Refuse an unknown way to treat empty cells."""
    if holes not in ("mask", "cut"):
        raise InputError(f'`holes` is {holes!r}. Choose "mask" or "cut".')


def latest_readings(
    observed: Bool[np.ndarray, " rows"], follows: Bool[np.ndarray, " rows"]
) -> Int[np.ndarray, " rows"]:
    """For each row, the last one up to it in its stretch that has a value, or -1.

    >>> latest_readings(np.array([1, 0, 0, 1], bool), np.array([0, 1, 0, 1], bool)).tolist()
    [0, 0, -1, 3]
    """
    rows = np.arange(len(observed))
    latest = np.maximum.accumulate(np.where(observed, rows, -1))
    return np.where(latest >= np.maximum.accumulate(np.where(follows, 0, rows)), latest, -1)


def next_readings(
    observed: Bool[np.ndarray, " rows"], follows: Bool[np.ndarray, " rows"]
) -> Int[np.ndarray, " rows"]:
    """For each row, the first one from it on in its stretch that has a value, or -1."""
    backwards = latest_readings(observed[::-1], np.append(False, follows[:0:-1]))[::-1]
    return np.where(backwards < 0, -1, len(observed) - 1 - backwards)


def reading_intervals(
    observed: Bool[np.ndarray, " rows"], follows: Bool[np.ndarray, " rows"]
) -> Int[np.ndarray, " intervals"]:
    """The rows from each value of a column to the next one in its stretch."""
    rows = np.flatnonzero(observed)
    return np.diff(rows)[np.diff(np.cumsum(~follows)[rows]) == 0]


def usual_interval(observed: Bool[np.ndarray, " rows"], follows: Bool[np.ndarray, " rows"]) -> int:
    """The median of those, which is 1 but for a slow sensor."""
    intervals = reading_intervals(observed, follows)
    return int(np.median(intervals)) if len(intervals) >= FEWEST_INTERVALS else 1


def usable_cells(
    observed: Bool[np.ndarray, "rows obs"], follows: Bool[np.ndarray, " rows"]
) -> Bool[np.ndarray, "rows obs"]:
    """The cells that have a value, or that lie in a short run of empty ones after a value."""
    usable, stretches = observed.copy(), np.cumsum(~follows)
    # Empty rows at the end of a stretch hold nothing to learn from, as in a plan of actions.
    ahead = next_readings(np.asarray(observed.any(axis=1)), follows) >= 0
    for index in _with_holes(observed):
        column = observed[:, index]
        runs = np.cumsum(column) + stretches
        lengths = np.bincount(runs, ~column)[runs]
        longest = max(LONGEST_HOLE, MISSED_READINGS * usual_interval(column, follows))
        usable[:, index] |= (lengths <= longest) & (latest_readings(column, follows) >= 0) & ahead
    return usable


def hold(
    values: Float[np.ndarray, "rows obs"], follows: Bool[np.ndarray, " rows"]
) -> Float[np.ndarray, "rows obs"]:
    """The values with each missing one replaced by the last before it in its stretch, if any."""
    observed, held = np.isfinite(values), values.copy()
    for index in _with_holes(observed):
        latest = latest_readings(observed[:, index], follows)
        held[:, index] = np.where(latest < 0, np.nan, values[latest, index])
    return held


def fill_between(
    held: Float[np.ndarray, "rows obs"],
    observed: Bool[np.ndarray, "rows obs"],
    follows: Bool[np.ndarray, " rows"] | None = None,
    angles: Sequence[bool] | np.ndarray = (),
) -> Float[np.ndarray, "rows obs"]:
    """Held values put on a straight line to the next value of their stretch, where there is one.

    Give it a context alone, and it fills that from its own rows. By default they are one stretch.

    >>> held, observed = np.array([[1.0, 1.0, 3.0, 3.0]]), np.array([[1, 0, 1, 0]], bool)
    >>> fill_between(held.T, observed.T).ravel().tolist()
    [1.0, 2.0, 3.0, 3.0]
    """
    filled, rows = held.copy(), np.arange(len(held))
    follows = rows > 0 if follows is None else follows
    for index in _with_holes(observed):
        values, column = held[:, index], observed[:, index]
        before, after = latest_readings(column | ~follows, follows), next_readings(column, follows)
        change = np.where(after < 0, 0, values[after] - values)
        if index < len(angles) and angles[index]:
            change = (change + np.pi) % (2 * np.pi) - np.pi
        share = (rows - before) / np.maximum(after - before, 1)
        filled[:, index] = np.where(column, values, values + share * change)
    return filled


def fill_context(rows: Float[np.ndarray, "rows obs"]) -> Float[np.ndarray, "filled obs"]:
    """Successive rows with their NaN filled, from the first by which each column has a value."""
    if not np.isnan(rows).any():
        return rows
    held = hold(rows, np.arange(len(rows)) > 0)
    if np.isnan(held[-1]).any():
        column = int(np.isnan(held[-1]).argmax())
        raise InputError(f"Column {column} of `observations` has no value. Give it one or more.")
    first = int(np.isnan(held).any(axis=1).argmin())
    return fill_between(held[first:], ~np.isnan(rows[first:]))


def complete_rows(observed: Bool[np.ndarray, "rows obs"]) -> Bool[np.ndarray, " rows"]:
    """The rows for forecasts to start from: those that lack no value but a slow sensor's.

    A held value is one step late or more, and a forecast from it would carry that error along.
    """
    complete = np.asarray(observed[:, observed.mean(axis=0) >= 1 - SLOW_SHARE].all(axis=1))
    return complete if complete.mean() >= FEWEST_ORIGINS else np.ones_like(complete)


def _with_holes(observed: Bool[np.ndarray, "rows obs"]) -> list[int]:
    return np.flatnonzero(~observed.all(axis=0)).tolist()
