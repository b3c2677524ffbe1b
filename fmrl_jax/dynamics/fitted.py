"""What all fitted models share: the user's units on the way in and out, and calibration."""

from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from fmrl_jax.backend.batching import on_host
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.rollouts import check_request
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Forecast, State
from fmrl_jax.pytrees import Node


class HasSchema(Protocol):
    """A model that knows which of its columns are angles, and whether its action is discrete."""

    @property
    def schema(self) -> Schema: ...


class FittedModel(Node):
    """A ``WorldModel`` and a ``Dynamics``. Subclasses work in standard units.

    Float64 arguments give float64 results, so a small signal on a large level survives. Under
    ``jit``, ``vmap`` or ``grad`` all is float32.
    """

    coordinates: Coordinates
    """The scales of the training rows."""
    calibration: Calibration
    """What widens or narrows the sample paths at each step."""

    @property
    def schema(self) -> Schema:
        """The names and meaning of the columns that the model was fitted on."""
        return self.coordinates.schema

    def forecast(
        self,
        key: PRNGKeyArray,
        observations: Float[ArrayLike, "context obs"],
        actions: Shaped[ArrayLike, "rows act"] | None = None,
        *,
        horizon: int,
        num_samples: int = 32,
    ) -> Forecast:
        """Predict the observations that follow a context.

        Args:
            key: For the samples.
            observations: ``[context, obs]``, in the user's units. One row is enough.
            actions: ``[context - 1 + horizon, act]``, row t applied at observation t, or None if
                there are none. With feedthrough, one more row is read if there is one, and
                otherwise the last is held.
            horizon: How many steps to predict.
            num_samples: How many paths to draw.

        Returns:
            The mean path ``[horizon, obs]``, and calibrated paths ``[num_samples, horizon, obs]``.
        """
        context, applied = self._standard_request(observations, actions, horizon, num_samples)
        forecast = standard_forecast(self, key, context, applied, horizon, num_samples)
        mean, samples, rewards = self._restore(
            observations, (forecast.mean, forecast.samples), forecast.rewards
        )
        return Forecast(mean=mean, samples=samples, rewards=rewards)

    def start(
        self,
        key: PRNGKeyArray,
        observations: Float[ArrayLike, "context obs"],
        actions: Shaped[ArrayLike, "rows act"] | None = None,
    ) -> State:
        """Read a context.

        Args:
            key: For a random start.
            observations: ``[context, obs]``, in the user's units.
            actions: The ``[context - 1, act]`` actions between them, or None if there are none.

        Returns:
            The state to ``step`` from.
        """
        return self._start(key, *self._standard_context(observations, actions))

    def _standard_context(self, observations: Any, actions: Any) -> tuple[Any, Any]:
        if actions is None and self.schema.actions and len(observations) == 1:
            actions = np.zeros((0, len(self.schema.actions)))
        context, applied = self._standardise(observations, actions)
        check_request(context, None, 1, 1)
        applied = self._paired(applied, len(context) - 1)
        if applied is not None and len(applied) != len(context) - 1:
            raise InputError(f"A context of {len(context)} rows takes {len(context) - 1} actions.")
        return context, applied

    def _standard_request(
        self, observations: Any, actions: Any, horizon: int, num_samples: int
    ) -> tuple[Any, Any]:
        context, applied = self._standardise(observations, actions)
        applied = self._paired(applied, len(context) - 1 + horizon)
        check_request(context, applied, horizon, num_samples)
        return context, applied

    def _paired(self, actions: Any, rows: int) -> Any:
        """With feedthrough, each action beside the next. One row beyond ``rows`` is only a next."""
        if not self.coordinates.feedthrough or actions.ndim != 2:
            return actions
        paired = self.coordinates.with_next(actions, len(actions) - 1)
        return paired[:rows] if len(actions) == rows + 1 else paired

    def step(
        self, key: PRNGKeyArray, state: State, action: Shaped[ArrayLike, " act"] | None
    ) -> tuple[State, Array, Array | None]:
        """Apply one action, in the model itself and without the calibration.

        Args:
            key: For a Gaussian network's draw.
            state: From ``start`` or from the step before.
            action: ``[act]`` in the user's units, or None if there are no actions.

        Returns:
            The next state, its observation ``[obs]``, and the reward, or None without one.
        """
        applied = self._standard_actions(action)
        if self.coordinates.feedthrough:
            applied = self._paired(applied[None], 1)[0]
        state, observation, reward = self._step(key, state, applied)
        return state, *self._restore(action, (observation,), reward)

    def _start(self, key: PRNGKeyArray, context: Array, actions: Any) -> State:
        raise NotImplementedError

    def _step(self, key: PRNGKeyArray, state: State, action: Any) -> tuple[State, Array, Any]:
        raise NotImplementedError

    def _paths(
        self, key: PRNGKeyArray, context: Array, actions: Any, horizon: int, num_samples: int
    ) -> Forecast:
        """The forecast before calibration."""
        raise NotImplementedError

    def _standardise(self, observations: Any, actions: Any) -> tuple[Any, Any]:
        context = _columns(observations, "observations", self.schema.observations)
        return self.coordinates.observations.transform(context), self._standard_actions(actions)

    def _standard_actions(self, actions: Any) -> Any:
        if not self.schema.actions and (actions is None or not np.size(actions)):
            return None
        if actions is None:
            raise InputError(f"The model needs the actions {', '.join(self.schema.actions)}.")
        return self.coordinates.standard_actions(_columns(actions, "actions", self.schema.actions))

    def _restore(self, like: Any, paths: tuple[Any, ...], rewards: Any) -> tuple[Any, ...]:
        if on_host(self, paths, like) and (like is None or np.asarray(like).dtype == np.float64):
            paths, rewards = jax.tree.map(partial(np.asarray, dtype=np.float64), (paths, rewards))
        if self.coordinates.rewards is not None and rewards is not None:
            rewards = self.coordinates.rewards.inverse(rewards)
        return *map(self.coordinates.restore, paths), rewards


@partial(jax.jit, static_argnums=(4, 5))
def standard_forecast(
    model: FittedModel,
    key: PRNGKeyArray,
    context: Array,
    actions: Any,
    horizon: int,
    num_samples: int,
) -> Forecast:
    """A model's calibrated forecast in standard units, with its angles left unwrapped."""
    path_key, noise_key = jax.random.split(key)
    paths = model._paths(path_key, context, actions, horizon, num_samples)
    deviations = model.coordinates.difference(paths.samples, paths.mean)
    samples = paths.mean + model.calibration.apply(noise_key, deviations)
    return paths.replace(samples=model.coordinates.bounded(samples))


def _columns(values: Any, what: str, names: tuple[str, ...]) -> Any:
    values = np.asarray(values) if on_host(values) else jnp.asarray(values)
    if values.shape[-1:] != (len(names),):
        raise InputError(
            f"{what} has shape {values.shape}, but the model was fitted on {len(names)}: "
            f"{', '.join(names) or 'pass None'}."
        )
    return values
