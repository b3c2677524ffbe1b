"""Calibrating a model on some recordings, and scoring it on others."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from fmrl_jax import metrics
from fmrl_jax.backend.compiling import brief_jit
from fmrl_jax.capabilities import follows
from fmrl_jax.data.segments import align
from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.data.windows import Window
from fmrl_jax.dynamics.calibrated import Calibrated
from fmrl_jax.dynamics.calibration import (
    SPREAD_SHARES,
    TRUSTING_SHARES,
    Calibration,
    stretch_needed,
)
from fmrl_jax.dynamics.context import history_of
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.networks.protocols import ReadsAnyLength
from fmrl_jax.dynamics.training_data import standard_windows
from fmrl_jax.dynamics.window_sizes import CONTEXT, most_windows, stretch_lengths, window_sizes
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Dynamics, WorldModel
from fmrl_jax.settings import RANGES, check_range

SAMPLES = 32
BATCH_VALUES = 2**21
"""How many sampled values one batch of windows may hold."""


@dataclass(frozen=True)
class Scores:
    """How well a model forecasts. Constant dimensions and empty cells are left out of all means.

    Attributes:
        metrics: Those of ``fmrl fit`` by name, such as ``r2_mean``, ``crps`` and ``coverage_90``.
        r2: For each step and dimension, ``[horizon, obs]``; NaN for a constant dimension.
        coverage: The share of truths inside the central 90% interval at each step, ``[horizon]``.
        reliability: The share of truths below each of evenly spaced quantiles, ``[levels]``.
        window_errors: The mean squared error of each window, in the order of time, ``[windows]``.
    """

    metrics: dict[str, float]
    r2: Float[np.ndarray, "horizon obs"] = field(repr=False)
    coverage: Float[np.ndarray, " horizon"] = field(repr=False)
    reliability: Float[np.ndarray, " levels"] = field(repr=False)
    window_errors: Float[np.ndarray, " windows"] = field(repr=False)


@dataclass(frozen=True)
class Examples:
    """Forecasts with their 90% intervals, in the user's units."""

    truth: Float[np.ndarray, "examples rows obs"]
    """The context, then the horizon."""
    mean: Float[np.ndarray, "examples horizon obs"]
    lower: Float[np.ndarray, "examples horizon obs"]
    upper: Float[np.ndarray, "examples horizon obs"]


def calibrate(
    model: Dynamics,
    key: PRNGKeyArray,
    data: Trajectories | Window,
    *,
    horizon: int | None = None,
    context: int | None = None,
) -> FittedModel:
    """Give a model intervals that hold at each step of the horizon.

    Args:
        model: Any ``Dynamics``, deterministic or not, that JAX can trace.
        key: For the sample paths.
        data: Recordings that the model was not trained on. Or a batch of windows in
            the model's standard units, such as ``TrainingData.validation``.
        horizon: The steps to forecast in each window: 100, or fewer for short episodes.
        context: The rows that the model reads first: 32, or fewer for short episodes.

    Returns:
        The model with a ``forecast`` whose samples are calibrated: its central 90% interval holds
        90% of these truths. An ``Ensemble`` stays one. ``start`` and ``step`` are unchanged.
    """
    model, windows = _with_windows(model, data, horizon, context)
    errors, variances = _gather(
        (errors, np.mean(deviations**2, axis=1))
        for errors, deviations, _ in _forecasts(model, key, windows, None)
    )
    trusted = isinstance(model, Ensemble) and follows(model.architecture, ReadsAnyLength)
    observed, shares = (
        jax.device_get(windows.observed),
        TRUSTING_SHARES if trusted else SPREAD_SHARES,
    )
    calibration = Calibration.fit(errors, variances, observed, shares)
    stretches = [
        stretch_needed(*batch[:2]) for batch in _forecasts(model, key, windows, calibration)
    ]
    return model.replace(calibration=calibration.widened(np.concatenate(stretches), observed))


def score(
    model: Dynamics | WorldModel,
    key: PRNGKeyArray,
    data: Trajectories | Window,
    *,
    horizon: int | None = None,
    context: int | None = None,
) -> Scores:
    """Measure a model's accuracy and calibration, as ``fmrl fit`` does.

    Errors are scaled by the deviations of the rows that the model was fitted or calibrated on,
    and for any other model by those of ``data``.

    Args:
        model: Any ``Dynamics`` or ``WorldModel`` that JAX can trace.
        key: For the sample paths.
        data: Recordings that neither training nor calibration saw. Or a batch of windows in
            the model's standard units, such as ``TrainingData.validation``.
        horizon: The steps to forecast in each window: 100, or fewer for short episodes.
        context: The rows that the model reads first: 32, or fewer for short episodes.

    Returns:
        The metrics, and their course over the horizon.
    """
    model, windows = _with_windows(model, data, horizon, context)

    def of_batch(errors: Any, deviations: Any, rewards: Any) -> tuple[Any, ...]:
        samples, truths = np.moveaxis(deviations, 1, 0), errors
        pits = np.moveaxis(np.asarray(metrics.pit(samples, truths)), 0, -1)
        return errors, metrics.crps(samples, truths), pits, rewards

    errors, crps, pits, rewards = _gather(
        of_batch(*batch) for batch in _forecasts(model, key, windows, model.calibration)
    )
    r2 = _r2(model, errors, windows)
    pits, counted = np.moveaxis(pits, -1, 0), _counted(model, windows)
    by_step = _mean_where(metrics.coverage(pits[:, None]), counted, axis=(0, 2))
    quarter = max(len(by_step) // 4, 1)
    shares: Any = metrics.reliability(pits[:, counted])
    distances = np.abs(shares - metrics.calibration.LEVELS)
    figures = {
        "r2_mean": _mean(r2),
        "r2_first": _mean(r2[0]),
        "r2_last": _mean(r2[-1]),
        "mse": np.mean(errors[counted] ** 2, dtype=np.float64),
        "crps": np.mean(crps[counted], dtype=np.float64),
        "coverage_90": _mean(by_step),
        "coverage_90_early": _mean(by_step[:quarter]),
        "coverage_90_late": _mean(by_step[-quarter:]),
        "ks": distances.max(),
        "ece": distances.mean(),
    }
    if rewards is not None and windows.rewards is not None:
        figures["reward_r2"] = _mean(metrics.r2(rewards, np.asarray(windows.rewards)))
    by_window = np.nan_to_num(_mean_where(errors.astype(float) ** 2, counted, axis=(1, 2)))
    return Scores({k: float(v) for k, v in figures.items()}, r2, by_step, shares, by_window)


def errors_and_deviations(
    model: FittedModel, key: PRNGKeyArray, windows: Window
) -> tuple[np.ndarray, ...]:
    """The truths and the calibrated samples, each less the mean forecast, in standard units."""
    return _gather(batch[:2] for batch in _forecasts(model, key, windows, model.calibration))


def mean_scores(model: FittedModel, key: PRNGKeyArray, windows: Window) -> tuple[float, float]:
    """``r2_mean`` and ``mse`` alone, which need no calibration."""
    errors = _errors(model, key, windows)
    mse = _mean_where(errors.astype(float) ** 2, _counted(model, windows), axis=(0, 1, 2))
    return _mean(_r2(model, errors, windows)), float(mse)


def example_forecasts(model: FittedModel, key: PRNGKeyArray, windows: Window) -> Examples:
    """Forecasts of the windows at the 10th, 50th and 90th percentile of the error."""
    errors = _errors(model, key, windows)
    order = np.argsort(_mean_where(errors**2, _counted(model, windows), axis=(1, 2)))
    shown = order[(np.array([0.1, 0.5, 0.9]) * len(order)).astype(int)]
    # Repeats of each window pool their samples, for smooth bands from the same compiled program.
    repeated = jax.tree.map(lambda leaf: leaf[np.repeat(shown, 32)], windows)
    errors, deviations = errors_and_deviations(model, key, repeated)
    lower, upper = np.quantile(deviations.reshape(3, -1, *errors.shape[1:]), [0.05, 0.95], axis=1)
    rows = np.concatenate([windows.context[shown], windows.targets[shown]], axis=1)
    steps = model.coordinates.difference(rows[:, 1:], rows[:, :-1])
    truth = np.cumsum(np.concatenate([rows[:, :1], steps], axis=1), axis=1)  # with no jump at ±π
    mean = truth[:, windows.context.shape[1] :] - errors[::32]
    scaler = model.coordinates.observations
    return Examples(*map(scaler.inverse, (truth, mean, mean + lower, mean + upper)))


def _with_windows(
    model: Any, data: Trajectories | Window, horizon: int | None, context: int | None
) -> tuple[FittedModel, Window]:
    if isinstance(data, Window):
        if not isinstance(model, FittedModel) or (horizon, context) != (None, None):
            raise InputError("Windows serve a fitted model, at their own sizes. Give Trajectories.")
        return model, data
    if not isinstance(data, Trajectories):
        raise InputError(f"`data` is a {type(data).__name__}. Read it with load_trajectories.")
    for name, size in (("horizon", horizon), ("context", context)):
        check_range(f"`{name}`", 1 if size is None else size, *RANGES[name])
    if not isinstance(model, FittedModel):
        model = Calibrated.of(model, data)
    schema = model.schema if data.rewards is not None else replace(model.schema, rewards=None)
    data = align(data, schema, source="`data`", reference="the model")
    wanted = context or max(history_of(model), CONTEXT)
    horizon, context = window_sizes([stretch_lengths(data)], horizon, context, "`data`", wanted)
    limit = most_windows(context, horizon, model.coordinates.size)
    return model, standard_windows(model.coordinates, data, context, horizon, limit)


def _r2(model: FittedModel, errors: np.ndarray, windows: Window) -> np.ndarray:
    # Zero is the training rows' mean, and for an angle their circular mean.
    targets = model.coordinates.difference(np.asarray(windows.targets, np.float64), 0)
    if windows.observed is None:
        return np.where(model.coordinates.varying, metrics.r2(targets - errors, targets), np.nan)
    mean = partial(_mean_where, counted=_counted(model, windows), axis=0)
    variance = mean((targets - mean(targets)) ** 2)
    return 1 - mean(errors.astype(float) ** 2) / np.where(variance > 1e-20, variance, np.nan)


def _counted(model: FittedModel, windows: Window) -> np.ndarray:
    """``[windows, horizon, obs]``: the targets that were observed, in dimensions that vary."""
    varying = np.broadcast_to(model.coordinates.varying, windows.targets.shape)
    return varying if windows.observed is None else varying & np.asarray(windows.observed)


def _mean_where(values: Any, counted: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """The mean of what counts, or NaN if that is nothing."""
    with np.errstate(invalid="ignore"):
        return np.sum(values, axis, where=counted) / counted.sum(axis)


def _mean(values: Any) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else float("nan")


def _errors(model: FittedModel, key: PRNGKeyArray, windows: Window) -> np.ndarray:
    """The truths less the mean forecasts."""
    return np.concatenate([batch[0] for batch in _forecasts(model, key, windows, None)])


def _forecasts(
    model: FittedModel, key: PRNGKeyArray, windows: Window, calibration: Calibration | None
) -> Iterator[tuple[Any, ...]]:
    """For each batch: the truths and the samples less the mean forecast, and the mean rewards.

    This is ``standard_forecast`` in parts, so that all models share the programs that draw random
    numbers, which are the slow ones to compile.
    """
    count, horizon, size = windows.targets.shape
    batch = int(np.clip(BATCH_VALUES // (SAMPLES * horizon * size), 1, 128))
    model = model.replace(calibration=Calibration.neutral(1, size))
    for first in range(0, count, batch):
        # The last batch repeats a window, so that one program serves every count.
        indices = np.minimum(np.arange(first, first + batch), count - 1)
        path_keys, noise_keys = _keys(key, indices)
        part = jax.tree.map(itemgetter(indices), windows)
        errors, deviations, rewards = _raw_forecasts(model, path_keys, part)
        if calibration is not None:
            deviations = _calibrated(calibration, noise_keys, deviations)
            if model.coordinates.bounds is not None:
                means = (part.targets - errors)[:, None]
                deviations = model.coordinates.bounded(means + deviations) - means
        real = slice(count - first)
        yield jax.tree.map(itemgetter(real), jax.device_get((errors, deviations, rewards)))


@brief_jit
@partial(jax.vmap, in_axes=(None, 0))
def _keys(key: PRNGKeyArray, index: Any) -> tuple[Any, ...]:
    return tuple(jax.vmap(jax.random.fold_in, (None, 0))(key, 2 * index + np.arange(2)))


@brief_jit
@partial(jax.vmap, in_axes=(None, 0, 0))
def _raw_forecasts(model: FittedModel, key: PRNGKeyArray, window: Window) -> tuple[Any, ...]:
    paths: Any = model._paths(key, window.context, window.actions, len(window.targets), SAMPLES)
    return (
        model.coordinates.difference(window.targets, paths.mean),
        model.coordinates.difference(paths.samples, paths.mean),
        None if paths.rewards is None else paths.rewards.mean(axis=0),
    )


_calibrated = brief_jit(jax.vmap(Calibration.apply, (None, 0, 0)))


def _gather(batches: Iterator[tuple[Any, ...]]) -> tuple[Any, ...]:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)
