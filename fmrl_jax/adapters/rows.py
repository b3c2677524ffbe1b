"""Standardised rows, from which windows are cut with their empty cells filled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from fmrl_jax.data.holes import fill_between, hold, next_readings
from fmrl_jax.data.series import Series
from fmrl_jax.data.series_windows import SeriesSplit, ranges
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.scaling import Scaler

Windows = Int[np.ndarray | Array, "*windows"]
"""The first target row of each. NumPy windows keep the work on the host."""


class SeriesRows(Node):
    """An empty cell is interpolated if the next value is among the rows asked for, or else held."""

    values: Float[np.ndarray, "rows obs"]
    """Interpolated where a cell is empty, and zero where nothing can fill it."""
    unbroken: Int[np.ndarray, " rows"]
    """As in ``SeriesSplit``."""
    held: Float[np.ndarray, "rows obs"] | None = None
    """The last value up to each cell. This and the next are None if no window has an empty cell."""
    following: Int[np.ndarray, "rows obs"] | None = None
    """The row of the first value from each cell on, or a row past the last."""

    @classmethod
    def of(cls, values: Float[np.ndarray, "rows obs"], split: SeriesSplit) -> "SeriesRows":
        """From the split's first rows, or all of them, with NaN for a missing value."""
        unbroken, observed = split.unbroken[: len(values)], np.isfinite(values)
        if observed[unbroken > 0].all():
            return cls(np.nan_to_num(values), unbroken)
        held = np.nan_to_num(hold(values, ~np.isin(np.arange(len(values)), split.spans[:, 0])))
        following = np.column_stack([next_readings(column, unbroken > 1) for column in observed.T])
        following = np.where(following < 0, len(values), following).astype(np.int32)
        return cls(fill_between(held, observed, unbroken > 1), unbroken, held, following)

    @property
    def channels(self) -> int:
        return self.values.shape[1]

    def channel(self, index: int) -> "SeriesRows":
        """The same rows of one column."""
        return jax.tree.map(lambda leaf: leaf[:, index, None] if leaf.ndim == 2 else leaf, self)

    def cut(self, windows: Windows, first: int, stop: int) -> Any:
        """``[*windows, stop - first, obs]``: the rows so far from each window's first target.

        No row from ``stop`` on has a part in them.
        """
        xp, starts = _namespace(windows), windows[..., None]
        rows = xp.maximum(starts + np.arange(first, stop), 0)
        values = xp.asarray(self.values)[rows]
        if self.following is None:
            return values
        closed = xp.asarray(self.following)[rows] < starts[..., None] + stop
        return xp.where(closed, values, xp.asarray(self.held)[rows])

    def contexts(self, windows: Windows, rows: int) -> Any:
        """So many rows before each window, with NaN for those before its series or its last cut."""
        return _namespace(windows).where(
            self.recorded(windows, rows), self.cut(windows, -rows, 0), np.nan
        )

    def recorded(self, windows: Windows, rows: int) -> Any:
        """``[*windows, rows, 1]``: which of the rows before each window are not such NaN."""
        reach = _namespace(windows).asarray(self.unbroken)[windows - 1]
        return (np.arange(-rows, 0) >= -reach[..., None])[..., None]

    def observed(self, windows: Windows, first: int, stop: int) -> Any:
        """Which cells of ``cut`` were not empty, or None if none is."""
        if self.following is None:
            return None
        xp = _namespace(windows)
        rows = xp.maximum(windows[..., None] + np.arange(first, stop), 0)
        return xp.asarray(self.following)[rows] == rows[..., None]

    def any_observed(self, windows: np.ndarray, horizon: int) -> Bool[np.ndarray, " windows"]:
        """Which windows have a target that is not empty."""
        if self.following is None:
            return np.ones(len(windows), bool)
        return self.following.min(axis=1)[windows] < windows + horizon


def observed_mean(
    values: Any, observed: Bool[Array | np.ndarray, "..."] | None, **mean: Any
) -> Any:
    """The mean of the observed values. Along an axis, each mean weighs by how many it holds."""
    if observed is None:
        return values.mean(**mean)
    xp = _namespace(values)
    return xp.where(observed, values, 0).mean(**mean) / xp.maximum(observed.mean(), 1e-9)


def fit_scaler(series: Series, first: Any, stop: Any) -> Scaler:
    """That of these rows, or these ranges of rows. An empty cell counts as the value before it."""
    rows = ranges(first, stop)
    return Scaler.fit(hold(series.values, series.follows)[rows[series.reach[rows] > 0]])


def standardise(series: Series, scaler: Scaler, stops: Any) -> Float[np.ndarray, "rows obs"]:
    """The values in standard units, with NaN where they are missing.

    Given ``stops``, each series of a long table is scaled by its own rows up to its stop, and not
    by the scaler. A column that is constant there counts as missing, and so flatters no score.
    """
    if stops is None:
        return scaler.transform(series.values)
    values = np.full(series.values.shape, np.nan, np.float32)
    for part, first, stop in zip(series.parts(), series.limits, stops, strict=False):
        if part.reach[: stop - first].any():
            own = fit_scaler(part, 0, stop - first)
            scaled = np.where(own.scale > 0, own.transform(part.values), np.nan)
            values[first : first + len(scaled)] = scaled
    return values


def _namespace(values: Any) -> Any:
    return np if isinstance(values, np.ndarray) else jnp
