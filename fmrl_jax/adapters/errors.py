"""A predictor's forecasts and errors on many windows."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np
from jaxtyping import Array

from fmrl_jax.adapters.extension import extend_back
from fmrl_jax.adapters.forecaster import Predictor
from fmrl_jax.adapters.rows import SeriesRows
from fmrl_jax.backend.window_batches import over_windows


def errors_of(
    predictor: Predictor, rows: SeriesRows, windows: np.ndarray, context: int
) -> np.ndarray:
    """``[windows, horizon, obs]`` targets less forecasts."""
    means = np.concatenate(
        [means for _, means in forecast_batches(predictor, rows, windows, context)]
    )
    return rows.cut(windows, 0, predictor.horizon) - means


def _call_extended(predictor: Predictor, contexts: Array) -> Array:
    return predictor(extend_back(contexts))


def forecast_batches(
    predictor: Predictor, rows: SeriesRows, windows: np.ndarray, context: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One batch of windows after another, with their forecasts."""
    contexts, first = partial(rows.contexts, rows=context), 0
    call = operator.call if (rows.unbroken[windows - 1] >= context).all() else _call_extended
    for means in over_windows(call, predictor, windows, rows.channels, contexts):
        yield windows[first : first + len(means)], means
        first += len(means)
