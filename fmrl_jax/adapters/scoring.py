"""A forecaster's errors on many windows, its calibration and its scores."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax import metrics
from fmrl_jax.adapters.calibration import ErrorPaths, activity
from fmrl_jax.adapters.forecaster import Predictor, SeriesForecaster
from fmrl_jax.backend.window_batches import at_once, over_windows
from fmrl_jax.data.series_windows import cut, spread
from fmrl_jax.metrics.calibration import LEVELS

SAMPLES = 32
CALIBRATION_WINDOWS = 512


def errors_of(
    predictor: Predictor, values: np.ndarray, windows: np.ndarray, context: int
) -> np.ndarray:
    """``[windows, horizon, obs]`` targets less forecasts."""
    means = np.concatenate([means for _, means in _batches(predictor, values, windows, context)])
    return cut(values, windows, 0, predictor.horizon) - means


def calibrate(
    folds: Sequence[tuple[Predictor, np.ndarray]], values: np.ndarray, context: int
) -> ErrorPaths:
    """From each predictor's errors on its own validation windows."""
    activities, errors, rows = [], [], 0
    for predictor, windows in folds:
        rows += len(windows) + predictor.horizon - 1
        windows = spread(windows, CALIBRATION_WINDOWS // len(folds))
        activities.append(activity(cut(values, windows, -context, 0)))
        errors.append(errors_of(predictor, values, windows, context))
    return ErrorPaths.fit(np.concatenate(activities), np.concatenate(errors), rows)


def score(
    model: SeriesForecaster,
    values: np.ndarray,
    windows: np.ndarray,
    on_progress: Callable[[float], None] = lambda share: None,
) -> dict[str, Any]:
    """The ``metrics`` of every window, and their curves by step. Constant channels do not count."""
    varying, horizon = np.asarray(model.scaler.scale) > 0, model.horizon
    sums, ranks, done = np.zeros((3, horizon)), np.zeros((horizon, SAMPLES + 1)), 0
    # Calibrated samples need no predictor, so one program serves the model and its baselines.
    sampler = model if model.calibration is None else model.replace(predictor=None)
    key, size, squares = jax.random.key(0), 0, np.zeros(len(varying))
    for starts, means in _batches(model.predictor, values, windows, model.context):
        count, size = len(starts), size or len(starts)
        contexts, targets = np.split(
            cut(values, starts, -model.context, horizon), [model.context], 1
        )
        # The last batch repeats windows, so that one program serves all.
        batch = (x[np.arange(size) % count] for x in (starts, contexts, means, targets))
        crps, rank = (np.asarray(x)[:count, :, varying] for x in _statistics(sampler, key, *batch))
        errors = (targets - means)[..., varying]
        sums += np.stack([errors**2, abs(errors), crps]).mean(axis=3).sum(axis=1, dtype=float)
        squares[varying] += np.mean(errors**2, axis=1).sum(axis=0, dtype=float)
        cells = np.arange(horizon)[:, None] * (SAMPLES + 1) + rank
        ranks += np.bincount(cells.ravel(), minlength=ranks.size).reshape(ranks.shape)
        done += count
        on_progress(done / len(windows))
    edges = np.arange(SAMPLES + 2) / (SAMPLES + 1)
    # For each rank of a truth among its samples, the chance that it lies below each level.
    each = np.asarray(metrics.reliability(np.stack([edges[:-1], edges[1:]])[:, None]))
    below = ranks / ranks.sum(axis=1, keepdims=True) @ each.T
    covered = below[:, LEVELS.index(0.95)] - below[:, LEVELS.index(0.05)]
    distances, quarter = abs(below.mean(axis=0) - LEVELS), max(horizon // 4, 1)
    figures = dict(zip(("mse", "mae", "crps"), sums.mean(axis=1) / done, strict=True)) | {
        "coverage_90": covered.mean(),
        "coverage_90_early": covered[:quarter].mean(),
        "coverage_90_late": covered[-quarter:].mean(),
        "ks": distances.max(),
        "ece": distances.mean(),
    }
    return {
        "metrics": figures,
        "mse_by_step": sums[0] / done,
        "rmse_by_dimension": np.sqrt(squares / done) * np.asarray(model.scaler.scale),
        "coverage_by_step": covered,
        "reliability_early": below[:quarter].mean(axis=0),
        "reliability_late": below[-quarter:].mean(axis=0),
    }


@jax.jit
def _statistics(
    model: SeriesForecaster, key: PRNGKeyArray, *batch: np.ndarray
) -> tuple[Array, Array]:
    def one(index: Array, context: Array, mean: Array, targets: Array) -> tuple[Array, Array]:
        samples = model.samples(jax.random.fold_in(key, index), context, mean, SAMPLES)
        # Samples are independent, so neighbours give their mean distance with no sorting.
        apart = jnp.abs(samples[1:] - samples[:-1]).mean(axis=0)
        return jnp.abs(samples - targets).mean(axis=0) - apart / 2, (samples < targets).sum(axis=0)

    return jax.lax.map(lambda window: one(*window), batch, batch_size=at_once(batch[1].shape[2]))


def _batches(
    predictor: Predictor, values: np.ndarray, windows: np.ndarray, context: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One batch of windows after another, with their forecasts."""
    contexts, first = partial(cut, values, first=-context, stop=0), 0
    for means in over_windows(operator.call, predictor, windows, values.shape[1], contexts):
        yield windows[first : first + len(means)], means
        first += len(means)
