"""A forecaster's errors on many windows, a batch at a time and on all devices."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax import metrics
from fmrl_jax.adapters.calibration import ErrorPaths, activity
from fmrl_jax.adapters.forecaster import SeriesForecaster
from fmrl_jax.data.series_windows import cut, spread
from fmrl_jax.metrics.calibration import LEVELS

SAMPLES = 32
CALIBRATION_WINDOWS = 512
SERIES_ON_A_CORE, SERIES_ON_AN_ACCELERATOR = 28, 4096
_PARTS = 4


def errors_of(predictor: Any, values: np.ndarray, windows: np.ndarray, context: int) -> np.ndarray:
    """``[windows, horizon, obs]`` targets less forecasts."""
    batches = _batches(predictor, values, windows, context)
    return np.concatenate([(targets - means)[:count] for count, _, means, targets in batches])


def calibrate(
    folds: Sequence[tuple[Any, np.ndarray]], values: np.ndarray, context: int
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
    key: PRNGKeyArray,
    values: np.ndarray,
    windows: np.ndarray,
    on_progress: Callable[[float], None] = lambda share: None,
) -> dict[str, Any]:
    """The ``metrics`` of every window, and their curves by step. Constant channels do not count."""
    varying, horizon = np.asarray(model.scaler.scale) > 0, model.horizon
    sums, ranks, done = np.zeros((3, horizon)), np.zeros((horizon, SAMPLES + 1)), 0
    sampler = model if model.calibration is None else model.replace(predictor=None)
    for count, *batch in _batches(model.predictor, values, windows, model.context):
        found = _statistics(sampler, key, done + np.arange(len(batch[0])), *batch)
        crps, rank = (np.asarray(part)[:count, :, varying] for part in found)
        errors = (batch[2] - batch[1])[:count, :, varying]
        sums += np.stack([errors**2, abs(errors), crps]).mean(axis=3).sum(axis=1, dtype=float)
        cells = np.arange(horizon)[:, None] * (SAMPLES + 1) + rank
        ranks += np.bincount(cells.ravel(), minlength=ranks.size).reshape(ranks.shape)
        done += count
        on_progress(done / len(windows))
    edges = np.arange(SAMPLES + 2) / (SAMPLES + 1)
    each: Any = metrics.reliability(np.stack([edges[:-1], edges[1:]])[:, None])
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
        "coverage_by_step": covered,
        "reliability_early": below[:quarter].mean(axis=0),
        "reliability_late": below[-quarter:].mean(axis=0),
    }


@jax.jit
def _statistics(model: SeriesForecaster, key: PRNGKeyArray, *batch: Any) -> tuple[Array, Array]:
    def one(index: Array, context: Array, mean: Array, targets: Array) -> tuple[Array, Array]:
        samples = model.samples(jax.random.fold_in(key, index), context, mean, SAMPLES)
        # Samples are independent, so neighbours give their mean distance with no sorting.
        apart = jnp.abs(samples[1:] - samples[:-1]).mean(axis=0)
        return jnp.abs(samples - targets).mean(axis=0) - apart / 2, (samples < targets).sum(axis=0)

    return jax.lax.map(lambda window: one(*window), batch, batch_size=_at_once(batch[1].shape[2]))


def _batches(
    predictor: Any, values: np.ndarray, windows: np.ndarray, context: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """How many windows are real, and the contexts, forecasts and targets, always of one size."""
    devices = tuple(jax.local_devices())
    shape = len(devices) * _PARTS, _at_once(values.shape[1])
    sharding, program = _program(devices)
    predictor = jax.device_put(predictor, sharding.update(spec=jax.P()))
    for first in range(0, len(windows), size := shape[0] * shape[1]):
        starts = np.resize(windows[first : first + size], size)
        contexts = cut(values, starts, -context, 0)
        parts = jax.device_put(contexts.reshape(*shape, *contexts.shape[1:]), sharding)
        targets = cut(values, starts, 0, predictor.horizon)
        means = np.asarray(program(predictor, parts)).reshape(targets.shape)
        yield min(size, len(windows) - first), contexts, means, targets


def _at_once(channels: int) -> int:
    cpu = jax.default_backend() == "cpu"
    return max((SERIES_ON_A_CORE if cpu else SERIES_ON_AN_ACCELERATOR) // channels, 1)


@lru_cache(maxsize=2)
def _program(devices: tuple[Any, ...]) -> tuple[Any, Callable[..., Array]]:
    mesh, by_window = jax.sharding.Mesh(devices, "windows"), jax.P("windows")

    def forecasts(predictor: Any, parts: Array) -> Array:
        return jax.lax.map(lambda contexts: predictor(contexts), parts)

    specs: Any = {"in_specs": (jax.P(), by_window), "out_specs": by_window}
    sharded = jax.shard_map(forecasts, mesh=mesh, check_vma=False, **specs)
    return jax.NamedSharding(mesh, by_window), jax.jit(sharded)
