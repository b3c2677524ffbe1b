"""Someone else's model, with the scaling and calibration that ours have."""

from typing import Any

import jax
import numpy as np
from flax import struct
from jaxtyping import Array, PRNGKeyArray, PyTree

from fmrl_jax.capabilities import follows, missing_members
from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.context import history_of
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.rollouts import rollout_forecast
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Dynamics, Forecast, State, WorldModel


class _Constant(struct.PyTreeNode):
    """Carries an object that is no pytree through ``jit``. It need not be hashable."""

    get: Any = struct.field(pytree_node=False)


class Calibrated(FittedModel):
    """Its ``forecast`` is calibrated. ``start`` and ``step`` are the inner model's own."""

    inner: PyTree

    @classmethod
    def of(cls, model: Dynamics | WorldModel, data: Trajectories) -> "Calibrated":
        """The model in the coordinates of these rows, not yet calibrated."""
        if not follows(model, WorldModel) and (missing := missing_members(model, Dynamics)):
            raise InputError(
                f"{type(model).__name__} has no {' or '.join(missing)}, as a Dynamics needs."
            )
        numbers = (jax.Array, np.ndarray, np.generic, int, float)
        traceable = all(isinstance(leaf, numbers) for leaf in jax.tree.leaves(model))
        neutral = Calibration.neutral(1, len(data.schema.observations))
        return cls(Coordinates.fit(data), neutral, model if traceable else _Constant(lambda: model))

    @property
    def model(self) -> Any:
        return self.inner.get() if isinstance(self.inner, _Constant) else self.inner

    @property
    def history(self) -> int:
        return history_of(self.model)

    def start(self, key: PRNGKeyArray, observations: Any, actions: Any = None) -> State:
        return self.model.start(key, observations, actions)

    def step(self, key: PRNGKeyArray, state: State, action: Any) -> tuple[State, Array, Any]:
        return self.model.step(key, state, action)

    def _paths(
        self, key: PRNGKeyArray, context: Array, actions: Any, horizon: int, num_samples: int
    ) -> Forecast:
        coordinates, model = self.coordinates, self.model
        if coordinates.actions is not None:
            discrete = self.schema.num_actions
            actions = actions.astype(int) if discrete else coordinates.actions.inverse(actions)
        request = key, coordinates.restore(context), actions
        sizes: Any = {"horizon": horizon, "num_samples": num_samples}
        if follows(model, WorldModel):
            found = model.forecast(*request, **sizes)
        else:
            found = rollout_forecast(model, *request, **sizes)
        mean, samples = jax.tree.map(
            coordinates.observations.transform, (found.mean, found.samples)
        )
        if not follows(model, WorldModel):  # The plain mean of angles is wrong across their seam.
            mean = samples[0] + coordinates.difference(samples, samples[0]).mean(axis=0)
        rewards = found.rewards
        if coordinates.rewards is not None and rewards is not None:
            rewards = coordinates.rewards.transform(rewards)
        return Forecast(mean, samples, rewards)
