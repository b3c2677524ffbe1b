"""Intervals that widen when a fitted model's latest errors outgrow its calibration."""

from typing import TypeVar

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, Shaped

from fmrl_jax.data.holes import complete_rows, hold
from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.dynamics.context import history_of
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.networks.protocols import training_rows
from fmrl_jax.dynamics.scoring import errors_and_deviations
from fmrl_jax.dynamics.training_data import standard_steps
from fmrl_jax.errors import InputError
from fmrl_jax.metrics.recent_errors import RecentErrors, recent_origins

Model = TypeVar("Model", bound=FittedModel)


def adapt_intervals(
    model: Model,
    observations: Float[ArrayLike, "rows obs"],
    actions: Shaped[ArrayLike, "steps act"] | None = None,
) -> Model:
    """Widen the intervals by the errors of forecasts from an episode's latest rows.

    They never narrow. Those rows may be ones that the model was trained on, and a machine at rest
    is easier to forecast than the move that is planned for it.

    Args:
        model: From ``fit_dynamics``, ``calibrate`` or ``fmrl_jax.load``, and not adapted before.
        observations: The unbroken rows so far, ``[rows, obs]`` in the user's units, with NaN for a
            missing value. Only rows that follow the model's history can show an error.
        actions: ``[rows - 1, act]``, row t applied at observation t, or None if there are none.
            Any later rows are ignored.

    Returns:
        The model for the rows that follow. Only its ``forecast``'s samples differ.
    """
    if not isinstance(model, FittedModel):
        raise InputError(f"{type(model).__name__} has no intervals to adapt. Call calibrate first.")
    episode = _episode(model, observations, actions)
    rows, (horizon, size) = len(episode.observations), model.calibration.spread.shape
    trained = isinstance(model, Ensemble) and training_rows(model.architecture)
    context, now, unbroken = trained or history_of(model), np.array([rows]), np.arange(1, rows + 1)
    origins = recent_origins(now, unbroken, context, horizon, size)
    if episode.observed is not None:
        origins = _after_complete_rows(origins, episode.observed)
    if not len(origins):
        return model
    windows = standard_steps(model.coordinates, episode).window(origins - 1, context, horizon)
    errors, deviations = errors_and_deviations(model, jax.random.key(0), windows)
    observed = windows.mask[..., None] & (True if windows.observed is None else windows.observed)
    recent = RecentErrors.of(origins, errors, deviations, np.asarray(observed), unbroken)
    ((factor, _),) = recent.widening(now)
    return model.replace(calibration=model.calibration.times(factor.clip(min=1)))


def _after_complete_rows(
    origins: Int[np.ndarray, " origins"], observed: Bool[np.ndarray, "rows obs"]
) -> Int[np.ndarray, " moved"]:
    """Move each forecast on until it starts at a complete row, as those of the calibration did.

    The lag of a held value would count as the model's error.
    """
    allowed = 1 + np.flatnonzero(complete_rows(observed)[:-1])
    places = np.unique(np.searchsorted(allowed, origins))
    return allowed[places[places < len(allowed)]]


def _episode(
    model: FittedModel, observations: ArrayLike, actions: ArrayLike | None
) -> Trajectories:
    """The rows as one segment, from the first by which every column has had a value."""
    schema, values = model.schema, np.asarray(observations, float)
    size, width = len(schema.observations), len(schema.actions)
    if values.ndim != 2 or values.shape[1] != size or not len(values):
        raise InputError(f"`observations` has the shape {values.shape}. Give [rows, {size}].")
    steps, applied = len(values) - 1, None
    if width:
        applied = np.zeros((0, width)) if actions is None else np.asarray(actions, float)
        if applied[:steps].shape != (steps, width) or not np.isfinite(applied[:steps]).all():
            raise InputError(f"Give `actions` as [{steps}, {width}], with no value missing.")
        applied = np.pad(applied[:steps], ((0, 1), (0, 0)))
    observed = np.isfinite(values)
    first = np.where(observed.any(axis=0), observed.argmax(axis=0), steps).max()
    return Trajectories(
        observations=hold(values, np.arange(len(values)) > 0)[first:],
        actions=None if applied is None else applied[first:],
        rewards=None,
        bounds=np.array([0, len(values) - first]),
        episodes=np.zeros(1, int),
        terminated=np.zeros(1, bool),
        schema=schema,
        observed=None if observed[first:].all() else observed[first:],
    )
