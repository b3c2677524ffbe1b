"""What any ``Dynamics`` gets for free: forecasts, and a task to act in."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Dynamics, Forecast, State, Transition


def sample_path(
    dynamics: Dynamics, key: PRNGKeyArray, observations: Any, actions: Any, horizon: int
) -> tuple[Array, Array | None]:
    """The observations and rewards of one rollout from a context."""
    keys, past = jax.random.split(key, horizon + 1), len(observations) - 1
    before, after = (None, None) if actions is None else (actions[:past], actions[past:])

    def advance(state: State, inputs: tuple[Array, Any]) -> tuple[State, Any]:
        state, observation, reward = dynamics.step(inputs[0], state, inputs[1])
        return state, (observation, reward)

    return jax.lax.scan(advance, dynamics.start(keys[0], observations, before), (keys[1:], after))[
        1
    ]


def rollout_forecast(
    dynamics: Dynamics,
    key: PRNGKeyArray,
    observations: Any,
    actions: Any = None,
    *,
    horizon: int,
    num_samples: int = 32,
) -> Forecast:
    """``WorldModel.forecast`` for a model that advances one step at a time."""
    check_request(observations, actions, horizon, num_samples)
    samples, rewards = jax.vmap(
        lambda key: sample_path(dynamics, key, observations, actions, horizon)
    )(jax.random.split(key, num_samples))
    return Forecast(mean=samples.mean(axis=0), samples=samples, rewards=rewards)


def check_request(observations: Any, actions: Any, horizon: int, num_samples: int) -> None:
    """Refuse a forecast whose sizes do not agree."""
    if horizon < 1 or num_samples < 1:
        raise InputError(f"horizon ({horizon}) and num_samples ({num_samples}) must be 1 or more.")
    if observations.ndim != 2 or not len(observations):
        raise InputError(
            f"observations has shape {observations.shape}; give [context, obs] with a row or more."
        )
    rows = len(observations) - 1 + horizon
    if actions is not None and (actions.ndim != 2 or len(actions) != rows):
        raise InputError(
            f"actions has shape {actions.shape}; give [context - 1 + horizon, act], which is "
            f"{rows} rows."
        )


class ModelState(struct.PyTreeNode):
    model: State
    observation: Array
    elapsed: Array


class ModelEnv(struct.PyTreeNode):
    """A ``Dynamics`` standing in for an ``Env``. Episodes start from a random recorded context.

    ``observations`` is ``[contexts, rows, obs]`` and ``actions`` is ``[contexts, rows - 1, act]``.
    An episode never terminates, and is truncated after ``max_steps``. The reward is the model's,
    or zero if it has none.
    """

    dynamics: Any
    observations: Any
    actions: Any = None
    max_steps: int = struct.field(pytree_node=False, default=100)
    spec: EnvSpec | None = struct.field(pytree_node=False, default=None)
    """The real task's, for whatever needs its action bounds, such as the random policy."""

    def reset(self, key: PRNGKeyArray) -> tuple[ModelState, Array]:
        choice_key, start_key = jax.random.split(key)
        index = jax.random.randint(choice_key, (), 0, len(self.observations))
        context, actions = jax.tree.map(
            lambda rows: jnp.asarray(rows)[index], (self.observations, self.actions)
        )
        model = self.dynamics.start(start_key, context, actions)
        return ModelState(model, context[-1], jnp.zeros((), int)), context[-1]

    def step(
        self, key: PRNGKeyArray, state: ModelState, action: Array
    ) -> tuple[ModelState, Transition]:
        model, observation, reward = self.dynamics.step(key, state.model, action)
        transition = Transition(
            observation=state.observation,
            action=action,
            reward=jnp.zeros(()) if reward is None else reward,
            next_observation=observation,
            terminated=jnp.zeros((), bool),
            truncated=state.elapsed + 1 >= self.max_steps,
        )
        return ModelState(model, observation, state.elapsed + 1), transition
