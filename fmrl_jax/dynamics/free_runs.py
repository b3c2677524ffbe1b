"""Free runs: one forecast through each whole segment, from its first rows and the actions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from fmrl_jax.backend.compiling import brief_jit
from fmrl_jax.data.segments import align
from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.data.windows import Steps
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.window_sizes import CONTEXT
from fmrl_jax.errors import InputError
from fmrl_jax.settings import RANGES, check_range

BATCH_STEPS = 2**14
MOST_SEGMENTS = 16


@dataclass(frozen=True)
class FreeRun:
    """How a model follows recordings with no correction on the way.

    Attributes:
        errors: The recordings less the forecast, ``[rows, obs]`` in the user's units. They are NaN
            in the rows that it started from, and in empty cells. Errors in angles wrap.
        rmse: Their root mean square, under each observation's name.
        mse: Their mean square over the observations that vary, in standard deviations of the
            model's training rows.
    """

    errors: Float[np.ndarray, "rows obs"] = field(repr=False)
    rmse: dict[str, float]
    mse: float


def free_run(model: FittedModel, data: Trajectories, *, context: int = CONTEXT) -> FreeRun:
    """Simulate each unbroken segment of some recordings to its end.

    Args:
        model: An ``Ensemble``, or any model that ``calibrate`` returned.
        data: Recordings that the model was not trained on.
        context: The first rows of a segment that the model reads. A segment with no more rows
            than that is left out.

    Returns:
        The errors of the mean forecast.
    """
    check_range("`context`", context, *RANGES["context"])
    data = align(data, model.schema, source="`data`", reference="the model")
    coordinates = jax.device_get(model.coordinates)
    steps = coordinates.standardise(Steps.from_trajectories(data))
    lengths = np.diff(data.bounds) - context
    if lengths.max() < 1:
        raise InputError(f"No unbroken stretch has over {context:,} rows. Lower `context`.")
    errors = np.full(data.observations.shape, np.nan)
    bare = model.replace(calibration=model.calibration.neutral(1, coordinates.size))
    for segments, horizon in _batches(lengths):
        windows = steps.window(data.bounds[segments] - segments + context - 1, context, horizon)
        means = np.asarray(mean_paths(bare, windows.context, windows.actions, horizon))
        found = coordinates.difference(windows.targets, means)
        found = found if windows.observed is None else np.where(windows.observed, found, np.nan)
        for segment, rows in zip(segments, found, strict=True):
            end = data.bounds[segment + 1]
            errors[end - lengths[segment] : end] = rows[: lengths[segment]]
    scale, varying = coordinates.observations.scale.astype(float), coordinates.varying
    # A column that was constant in training has no standard unit, and may have moved since.
    moved = data.observations - coordinates.observations.inverse(np.zeros(coordinates.size))
    errors = np.where(varying | np.isnan(errors), errors * scale, moved)
    squares = np.ma.masked_array(errors**2, np.isnan(errors)).mean(axis=0).filled(np.nan)
    rmse = dict(zip(model.schema.observations, np.sqrt(squares).tolist(), strict=True))
    counted = varying & ~np.isnan(squares)
    mse = np.mean(squares[counted] / scale[counted] ** 2) if counted.any() else np.nan
    return FreeRun(errors, rmse, float(mse))


def _batches(lengths: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Segments of like length, and that length. Few sizes occur, so few programs are compiled."""
    horizons = 4 ** np.ceil(np.log(np.maximum(lengths, 64)) / np.log(4) - 1e-9).astype(int)
    for horizon in np.unique(horizons[lengths > 0]).tolist():
        segments = np.flatnonzero((horizons == horizon) & (lengths > 0))
        size = int(np.clip(BATCH_STEPS // horizon, 1, MOST_SEGMENTS))
        for first in range(0, len(segments), size):
            yield np.resize(segments[first : first + size], size), horizon


@partial(brief_jit, static_argnums=3)
def mean_paths(model: FittedModel, contexts: Any, actions: Any, horizon: int) -> jax.Array:
    """The mean forecasts ``[windows, horizon, obs]`` of a batch, in standard units."""

    def one(context: jax.Array, actions: Any) -> Any:
        return model._paths(jax.random.key(0), context, actions, horizon, 1).mean

    return jax.numpy.nan_to_num(jax.vmap(one)(contexts, actions), nan=1e6, posinf=1e6, neginf=-1e6)
