"""Intervals that follow a forecaster's recent errors, by only those that are known already."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from fmrl_jax.adapters.calibration import activity
from fmrl_jax.adapters.errors import errors_of
from fmrl_jax.adapters.forecaster import SeriesForecaster
from fmrl_jax.adapters.rows import SeriesRows
from fmrl_jax.data.holes import fill_context
from fmrl_jax.data.series_windows import SeriesSplit
from fmrl_jax.errors import InputError
from fmrl_jax.transforms.scaling import Scaler

RECENT_HORIZONS, RECENT_ROWS = 4, 192
"""A forecast counts as recent for the longer of these two."""
MOST_FORECASTS, FEWEST_FORECASTS, MOST_SERIES = 48, 12, 2048
"""How many are made in that time. A table of many columns gets fewer."""
HALF_LIFE = 0.15
"""An error's weight halves in this share of that time, from when it is observed."""
PRIOR = 2.0
"""What the other steps show counts as so many independent errors of a step's own."""
NARROWEST, WIDEST = 0.5, 4.0


@dataclass(frozen=True, eq=False)
class RecentErrors:
    """A forecaster's squared errors before some windows, over those that its calibration expects.

    Attributes:
        origins: The first target row of each earlier forecast, in order.
        sums: The running sums of those ratios, and of how many there were, from zero. Each has
            faded up to its latest origin.
        unbroken: As in ``SeriesRows``.
        stride: The rows between two origins.
    """

    origins: Int[np.ndarray, " origins"]
    sums: Float[np.ndarray, "2 origins+1 horizon obs"]
    unbroken: Int[np.ndarray, " rows"]
    stride: int

    @classmethod
    def before(
        cls, windows: np.ndarray, model: SeriesForecaster, rows: SeriesRows
    ) -> "RecentErrors":
        """Make the earlier forecasts. The windows are in order, and the model is calibrated."""
        calibration, horizon = model.calibration, model.horizon
        assert calibration is not None
        recorded = model.least or model.context
        forecasts = np.clip(MOST_SERIES // rows.channels, FEWEST_FORECASTS, MOST_FORECASTS)
        # A stride that divides a day or a year would see only some of its phases.
        stride = next(x for x in count(-(-_span(horizon) // forecasts)) if math.gcd(x, 6) == 1)
        reach = rows.unbroken[: windows[-1] - 1]
        origins = 1 + np.flatnonzero((reach >= recorded) & ((reach - recorded) % stride == 0))
        following = windows[np.searchsorted(windows, origins, "right")]
        origins = origins[_earliest(following, rows.unbroken, horizon) <= origins]
        terms = np.zeros((2, len(origins) + 1, horizon, rows.channels))
        if len(origins):
            activities = [activity(rows.cut(origin, -recorded, 0)) for origin in origins[:, None]]
            sizes = np.minimum(np.stack(activities) + calibration.floor, calibration.ceiling)
            errors = errors_of(model.predictor, rows, origins, model.context) / np.asarray(sizes)
            ratios = errors**2 / (np.mean(np.square(calibration.paths), axis=0) + 1e-20)
            observed = rows.observed(origins, 0, horizon)
            terms[1, 1:] = counted = np.isfinite(ratios) & (True if observed is None else observed)
            terms[0, 1:] = np.where(counted, ratios.clip(max=1e6), 0)
        for place, gap in enumerate(np.diff(origins), 2):
            terms[:, place] += terms[:, place - 1] * _faded(gap, horizon)
        return cls(origins, terms, rows.unbroken, int(stride))

    def factors(self, windows: np.ndarray) -> Float[np.ndarray, "windows horizon obs"]:
        """By how much to widen each window's intervals. No row from its first target on counts."""
        horizon = self.sums.shape[2]
        steps = np.arange(horizon)
        first = np.searchsorted(self.origins, _earliest(windows, self.unbroken, horizon))[:, None]
        stop = np.maximum(np.searchsorted(self.origins, windows[:, None] - steps), first)

        def sums(before: np.ndarray) -> np.ndarray:
            ages = windows[:, None] - 1 - steps - np.append(0, self.origins)[before]
            return self.sums[:, before, steps] * _faded(ages.clip(0), horizon)[..., None]

        # Forecasts overlap, so the errors h steps ahead hold about one independent value in h rows.
        share = (self.stride / np.maximum(steps + 1, self.stride))[:, None]
        total, seen = share * np.maximum(sums(stop) - sums(first), 0)
        # The first steps' errors are known soonest, and warn of a change for the later ones too.
        shared = (total.mean(axis=1, keepdims=True) + 1) / (seen.mean(axis=1, keepdims=True) + 1)
        variance = (total + PRIOR * shared) / (seen + PRIOR)
        return np.sqrt(variance).clip(NARROWEST, WIDEST).astype(np.float32)


def _span(horizon: int) -> int:
    return max(RECENT_HORIZONS * horizon, RECENT_ROWS)


def _faded(rows: np.ndarray, horizon: int) -> np.ndarray:
    return 0.5 ** (rows / (HALF_LIFE * _span(horizon)))


def _earliest(windows: np.ndarray, unbroken: np.ndarray, horizon: int) -> np.ndarray:
    """The first origin that counts for each window. None lies before a cut."""
    return windows - np.minimum(_span(horizon), unbroken[windows - 1] - 1)


def adapt_intervals(
    forecaster: SeriesForecaster, observations: Float[ArrayLike, "rows obs"]
) -> SeriesForecaster:
    """Widen or narrow the intervals by the errors of forecasts from the series' latest rows.

    Args:
        forecaster: From ``fit_forecaster`` or ``fmrl_jax.load``, and not adapted before.
        observations: The series so far, ``[rows, obs]`` in the user's units, with NaN for a missing
            value. Only rows that follow a whole context can show an error.

    Returns:
        The forecaster for the rows that follow. One without a calibration is returned as it is.
    """
    rows, names = np.asarray(observations, float), forecaster.schema.observations
    if rows.ndim != 2 or rows.shape[1] != len(names) or not len(rows):
        raise InputError(f"`observations` has the shape {rows.shape}. Give [rows, {len(names)}].")
    long = forecaster.schema.episode is not None
    scaler = Scaler.fit(fill_context(rows)) if long else forecaster.scaler
    return next(adapt_each(forecaster, [scaler.transform(rows)]))


def adapt_each(model: SeriesForecaster, series: Sequence[np.ndarray]) -> Iterator[SeriesForecaster]:
    """The same for several series in standard units, whose forecasts are made together."""
    if (calibration := model.calibration) is None or not series:
        return iter([model] * len(series))
    # Empty rows stand for the targets that are still to come.
    padding, lengths = ((0, model.horizon), (0, 0)), np.array(list(map(len, series)))
    values = np.vstack([np.pad(one, padding, constant_values=np.nan) for one in series])
    unbroken = np.hstack([np.pad(np.arange(1, size + 1), padding[0]) for size in lengths])
    stops = np.cumsum(lengths + model.horizon)
    windows = stops - model.horizon
    edges = np.column_stack([windows - lengths, windows, windows, stops]).ravel()
    split = SeriesSplit(unbroken, tuple(edges.tolist()), model.context, model.horizon, model.least)
    factors = RecentErrors.before(windows, model, SeriesRows.of(values, split)).factors(windows)
    return (
        model.replace(calibration=calibration.replace(paths=calibration.paths * x)) for x in factors
    )
