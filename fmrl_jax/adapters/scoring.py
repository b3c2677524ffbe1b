"""A forecaster's calibration and its scores on many windows."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax import metrics
from fmrl_jax.adapters.calibration import ErrorPaths, activity
from fmrl_jax.adapters.drift import recent_errors
from fmrl_jax.adapters.errors import errors_of, forecast_batches
from fmrl_jax.adapters.forecaster import Predictor, SeriesForecaster
from fmrl_jax.adapters.rows import SeriesRows
from fmrl_jax.backend.window_batches import at_once
from fmrl_jax.data.series_windows import spread
from fmrl_jax.metrics.calibration import LEVELS
from fmrl_jax.metrics.ties import block_means

SAMPLES = 32
CALIBRATION_WINDOWS = 512


def calibrate(
    folds: Sequence[tuple[Predictor, np.ndarray]], rows: SeriesRows, context: int, recorded: int
) -> ErrorPaths:
    """From each predictor's errors on its own validation windows, which have ``recorded`` rows."""
    chosen, errors, count = [], [], 0
    for predictor, windows in folds:
        horizon = predictor.horizon
        if (scored := rows.any_observed(windows, horizon)).any():
            windows = windows[scored]
        count += len(windows) + horizon - 1
        chosen.append(spread(windows, CALIBRATION_WINDOWS // len(folds)))
        errors.append(errors_of(predictor, rows, chosen[-1], context))
    activities = np.concatenate([activity(rows.cut(windows, -recorded, 0)) for windows in chosen])
    observed = rows.observed(np.concatenate(chosen), 0, horizon)
    return ErrorPaths.fit(activities, np.concatenate(errors), count, observed)


def score(
    model: SeriesForecaster,
    rows: SeriesRows,
    windows: np.ndarray,
    on_progress: Callable[[float], None] = lambda share: None,
    fixed_intervals: bool = False,
) -> dict[str, Any]:
    """The ``metrics`` of every window, and their curves by step.

    Constant channels and empty cells do not count. A step that has nothing else scores NaN.
    """
    varying, horizon = np.asarray(model.scaler.scale) > 0, model.horizon
    sums, ranks, done = np.zeros((3, horizon)), np.zeros((horizon, SAMPLES + 1)), 0
    # Calibrated samples need no predictor, so one program serves the model and its baselines.
    sampler = model if model.calibration is None else model.replace(predictor=None)
    key, size, squares = jax.random.key(0), 0, np.zeros((2, len(varying)))
    by_window, fixed = [], fixed_intervals or model.calibration is None
    recent = None if fixed else recent_errors(windows, model, rows)
    for starts, means in forecast_batches(model.predictor, rows, windows, model.context):
        count, size = len(starts), size or len(starts)
        contexts, targets = rows.contexts(starts, model.context), rows.cut(starts, 0, horizon)
        widening = None if recent is None else recent.widening(starts)
        # The last batch repeats windows, so that one program serves all.
        repeat = itemgetter(np.arange(size) % count)
        batch = jax.tree.map(repeat, (starts, contexts, means, widening, targets))
        crps, rank = (np.asarray(x)[:count, :, varying] for x in _statistics(sampler, key, *batch))
        errors = (targets - means)[..., varying]
        observed = rows.observed(starts, 0, horizon)
        counted = np.ones(errors.shape, bool) if observed is None else observed[..., varying]
        terms = np.where(counted, np.stack([errors**2, abs(errors), crps]), 0)
        sums += terms.mean(axis=3).sum(axis=1, dtype=float)
        cells = np.arange(horizon)[:, None] * (SAMPLES + 1) + rank
        ranks += np.bincount(cells[counted], minlength=ranks.size).reshape(ranks.shape)
        squares[:, varying] += np.sum([terms[0], counted], axis=(1, 2), dtype=float)
        by_window.append(terms[0].sum(axis=(1, 2)) / np.maximum(counted.sum(axis=(1, 2)), 1))
        done += count
        on_progress(done / len(windows))
    edges = np.arange(SAMPLES + 2) / (SAMPLES + 1)
    # For each rank of a truth among its samples, the chance that it lies below each level.
    each = np.asarray(metrics.reliability(np.stack([edges[:-1], edges[1:]])[:, None]))
    counts = np.where(ranks.any(axis=1), ranks.sum(axis=1), np.nan)
    by_step, whole_windows = ranks / counts[:, None] @ each.T, counts / varying.sum()
    covered_by_step = by_step[:, LEVELS.index(0.95)] - by_step[:, LEVELS.index(0.05)]
    below, covered = by_step[counts > 0], covered_by_step[counts > 0]
    distances, quarter = abs(below.mean(axis=0) - LEVELS), max(len(below) // 4, 1)
    means = sums.mean(axis=1) / np.nan_to_num(whole_windows).mean()
    figures = dict(zip(("mse", "mae", "crps"), means, strict=True)) | {
        "coverage_90": covered.mean(),
        "coverage_90_early": covered[:quarter].mean(),
        "coverage_90_late": covered[-quarter:].mean(),
        "ks": distances.max(),
        "ece": distances.mean(),
    }
    # The series of a long table have no one scale to give an error its units by.
    scale = np.asarray(model.scaler.scale) if model.schema.episode is None else np.nan
    return {
        "metrics": figures,
        "mse_by_step": sums[0] / whole_windows,
        "mse_by_block": block_means(np.concatenate(by_window), 1 + len(windows) // horizon),
        "rmse_by_dimension": np.sqrt(squares[0] / np.maximum(squares[1], 1)) * scale,
        "coverage_by_step": covered_by_step,
        "reliability_early": below[:quarter].mean(axis=0),
        "reliability_late": below[-quarter:].mean(axis=0),
    }


@jax.jit
def _statistics(
    model: SeriesForecaster, key: PRNGKeyArray, *batch: np.ndarray
) -> tuple[Array, Array]:
    def one(
        index: Array, context: Array, mean: Array, widening: Array | None, targets: Array
    ) -> tuple[Array, Array]:
        calibration = model.calibration
        if calibration is not None and widening is not None:
            calibration = calibration.replace(widening=widening)
        sampler = model.replace(calibration=calibration)
        samples = sampler.samples(jax.random.fold_in(key, index), context, mean, SAMPLES)
        # Samples are independent, so neighbours give their mean distance with no sorting.
        apart = jnp.abs(samples[1:] - samples[:-1]).mean(axis=0)
        return jnp.abs(samples - targets).mean(axis=0) - apart / 2, (samples < targets).sum(axis=0)

    return jax.lax.map(lambda window: one(*window), batch, batch_size=at_once(batch[1].shape[2]))
