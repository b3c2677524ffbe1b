"""The ensemble of ``fit`` as a model that trains on each context alone."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from fmrl_jax.data import Schema, Trajectories
from fmrl_jax.data.segments import take_rows
from fmrl_jax.dynamics import EnsembleLearner, TrainingData
from fmrl_jax.dynamics.scoring import calibrate
from fmrl_jax.interfaces import DynamicsNetwork, Forecast
from fmrl_jax.runs import Run, train

VALIDATION_SHARE = 0.2
STEPS, LOG_EVERY, BATCH_TRANSITIONS = 400, 20, 256
LOSS_HORIZON = 4
RATES = (
    {"learning_rate": 1e-2, "weight_decay": 1e-2},
    {"learning_rate": 1e-2, "weight_decay": 1.0},
)


@dataclass(frozen=True)
class ContextEnsemble:
    """A ``WorldModel`` that trains in every forecast, and so cannot be traced.

    The end of the context stops the members early, chooses among ``RATES`` and calibrates. Without
    the future actions it trains without any. If training diverges, it forecasts NaN.
    """

    schema: Schema
    network: DynamicsNetwork | None = None
    """The members' architecture; by default the ``mlp`` that reads one row."""

    def forecast(
        self,
        key: PRNGKeyArray,
        observations: Any,
        actions: Any = None,
        *,
        horizon: int,
        num_samples: int = 32,
    ) -> Forecast:
        rows = len(observations)
        if actions is not None and len(actions) < rows:
            actions = None
        plain = replace(self.schema, rewards=None, actions=(), num_actions=None)
        data = Trajectories(
            observations=observations,
            actions=None if actions is None else actions[:rows],
            rewards=None,
            bounds=np.array([0, rows]),
            episodes=np.zeros(1, int),
            terminated=np.zeros(1, bool),
            schema=plain if actions is None else replace(self.schema, rewards=None),
        )
        held_out = max(round(VALIDATION_SHARE * rows), 6)
        validation_horizon, trained = min(horizon, held_out // 3), rows - held_out
        steps = min(LOSS_HORIZON, validation_horizon)
        learner = EnsembleLearner(
            network=self.network, loss_horizon=steps, batch_size=BATCH_TRANSITIONS // steps
        )
        # The history of a validation window may reach into the training rows. Its targets do not.
        overlap = min(learner.history - 1, trained)
        shared = TrainingData.from_trajectories(
            take_rows(data, np.arange(rows) < trained),
            take_rows(data, np.arange(rows) >= trained - overlap),
            context=overlap + 1,
            horizon=validation_horizon,
        )
        seed = int(jax.random.key_data(key)[-1])
        runs = [Run(seed, rates | {"decay_steps": float(STEPS)}) for rates in RATES]
        training = train(learner, shared, runs, steps=STEPS, log_every=LOG_EVERY)
        errors = np.nan_to_num(training.history["validation_mse"], nan=np.inf).min(axis=0)
        if np.isinf(errors).all():
            lost = np.full((num_samples, horizon, observations.shape[1]), np.nan)
            return Forecast(lost[0], lost)
        calibration_key, key = jax.random.split(key)
        model = calibrate(training.models[errors.argmin()], calibration_key, shared.validation)
        return model.forecast(key, observations, actions, horizon=horizon, num_samples=num_samples)
