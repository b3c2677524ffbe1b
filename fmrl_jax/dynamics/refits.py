"""Training a winner again on all the rows."""

from dataclasses import replace

import jax
import numpy as np

from fmrl_jax.data.segments import filled_rows
from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.folds import Fitted, Fold
from fmrl_jax.dynamics.gauss_newton import GaussNewtonLearner
from fmrl_jax.dynamics.plan import log_every
from fmrl_jax.dynamics.training_data import TrainingData, standard_steps
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.transforms.scaling import Scaler


def all_rows(fold: Fold, data: Trajectories) -> TrainingData:
    """The fold's data with these rows to train on. Its scales stay, and its ranges widen."""
    coordinates = _widened(fold.data.coordinates, data)
    return fold.data.replace(coordinates=coordinates, train=standard_steps(coordinates, data))


def refit(fold: Fold, data: TrainingData, fitted: Fitted, index: int) -> Ensemble | None:
    """The model of one run after training on ``data``, not calibrated, or None if it diverged.

    No rows are left to stop it early, so it takes the steps that validation found best. Muon and
    AdamW start afresh. Gauss-Newton goes on from the winner, as a new start may end far worse.
    """
    learner, curves, run = fitted.learner, fitted.curves, fold.run(fitted.learner, index)
    assert fitted.model is not None
    hparams, whole = dict(run.hparams), fold.plan.steps_of(learner)
    if fitted.untouched:
        return fitted.model.replace(coordinates=data.coordinates)
    best = int(curves["step"][np.nan_to_num(curves["validation_mse"], nan=np.inf).argmin()])
    if isinstance(learner, GaussNewtonLearner):
        learner, steps = replace(learner, restarts=1), max(best // 2, whole // 8, 1)
        leaves = jax.tree.leaves(fitted.model.params)
        hparams["start"] = np.hstack([x.reshape(len(x), np.size(x[0])) for x in leaves])
        del hparams["decay_steps"]
    else:
        steps = max(best, whole // 4, 1)
        hparams |= {"decay_steps": float(steps), **fold.start(learner)}
    training = fold.trainer.train(
        f"refit{index}-{fold.stage(learner)}",
        "Training again on all the rows",
        learner,
        data,
        {index: Run(run.seed, hparams)},
        steps=steps,
        log_every=log_every(steps),
    )
    return training.models[0] if training.statuses == ["finished"] else None


def _widened(coordinates: Coordinates, data: Trajectories) -> Coordinates:
    def widen(scaler: Scaler, rows: np.ndarray, kept: np.ndarray | bool = False) -> Scaler:
        kept = kept | np.equal(scaler.scale, 0)  # The model goes on ignoring such a column.
        centred = rows - scaler.offset - scaler.remainder
        low = np.where(kept, scaler.low, np.minimum(scaler.low, centred.min(axis=0)))
        high = np.where(kept, scaler.high, np.maximum(scaler.high, centred.max(axis=0)))
        return scaler.replace(low=low.astype(np.float32), high=high.astype(np.float32))

    wider = widen(coordinates.observations, filled_rows(data), coordinates.is_angle)
    if coordinates.actions is None or data.actions is None:
        return coordinates.replace(observations=wider)
    applied = np.delete(data.actions, data.bounds[1:] - 1, axis=0)
    return coordinates.replace(observations=wider, actions=widen(coordinates.actions, applied))
