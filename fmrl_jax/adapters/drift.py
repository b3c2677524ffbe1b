"""Intervals that follow a forecaster's recent errors, by only those that are known already."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import ArrayLike, Float

from fmrl_jax.adapters.calibration import activity
from fmrl_jax.adapters.errors import errors_of
from fmrl_jax.adapters.forecaster import SeriesForecaster
from fmrl_jax.adapters.rows import SeriesRows
from fmrl_jax.data.holes import fill_context
from fmrl_jax.data.series_windows import SeriesSplit
from fmrl_jax.errors import InputError
from fmrl_jax.metrics.recent_errors import RecentErrors, recent_origins
from fmrl_jax.transforms.scaling import Scaler


def recent_errors(windows: np.ndarray, model: SeriesForecaster, rows: SeriesRows) -> RecentErrors:
    """Make the forecasts before some windows, which are in order. The model is calibrated."""
    calibration, horizon = model.calibration, model.horizon
    assert calibration is not None
    recorded = model.least or model.context
    origins = recent_origins(windows, rows.unbroken, recorded, horizon, rows.channels)
    errors = np.zeros((0, horizon, rows.channels))
    if len(origins):
        activities = [activity(rows.cut(origin, -recorded, 0)) for origin in origins[:, None]]
        units = calibration.units(np.stack(activities))
        errors = errors_of(model.predictor, rows, origins, model.context) / np.asarray(units)
    expected, observed = np.asarray(calibration.paths)[None], rows.observed(origins, 0, horizon)
    return RecentErrors.of(origins, errors, expected, observed, rows.unbroken)


def adapt_intervals(
    forecaster: SeriesForecaster, observations: Float[ArrayLike, "rows obs"]
) -> SeriesForecaster:
    """Widen or narrow the intervals by the errors of forecasts from the series' latest rows.

    Args:
        forecaster: From ``fit_forecaster`` or ``fmrl_jax.load``.
        observations: The series so far, ``[rows, obs]`` in the user's units, with NaN for a missing
            value. Only rows that follow a whole context can show an error.

    Returns:
        The forecaster for the rows that follow. One without a calibration is returned as it is.
    """
    rows, names = np.asarray(observations, float), forecaster.schema.observations
    if rows.ndim != 2 or rows.shape[1] != len(names) or not len(rows):
        raise InputError(f"`observations` has the shape {rows.shape}. Give [rows, {len(names)}].")
    filled = fill_context(rows)
    scaler = forecaster.scaler if forecaster.schema.episode is None else Scaler.fit(filled)
    # As in a forecast, the rows count from the first by which each column has had a value.
    stretch = np.vstack([filled[0], rows[len(rows) - len(filled) + 1 :]])
    return next(adapt_each(forecaster, [scaler.transform(stretch)]))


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
    widenings = recent_errors(windows, model, SeriesRows.of(values, split)).widening(windows)
    return (model.replace(calibration=calibration.replace(widening=x)) for x in widenings)
