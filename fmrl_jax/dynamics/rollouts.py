"""Forecasts from any ``Dynamics``."""

from typing import Any

import jax
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Dynamics, Forecast, State


def sample_path(
    dynamics: Dynamics, key: PRNGKeyArray, observations: Any, actions: Any, horizon: int
) -> tuple[Array, Array | None]:
    """The observations and rewards of one rollout from a context."""
    keys, past = jax.random.split(key, horizon + 1), len(observations) - 1
    before, after = (None, None) if actions is None else (actions[:past], actions[past:])

    def advance(state: State, inputs: tuple[Array, Any]) -> tuple[State, Any]:
        state, observation, reward = dynamics.step(inputs[0], state, inputs[1])
        return state, (observation, reward)

    start = dynamics.start(keys[0], observations, before)
    return jax.lax.scan(advance, start, (keys[1:], after))[1]


def rollout_forecast(
    dynamics: Dynamics,
    key: PRNGKeyArray,
    observations: Float[Array, "context obs"],
    actions: Shaped[Array, "rows act"] | None = None,
    *,
    horizon: int,
    num_samples: int = 32,
) -> Forecast:
    """``WorldModel.forecast`` for a model that advances one step at a time.

    Args:
        dynamics: Anything with ``start`` and ``step``.
        key: For the samples.
        observations: ``[context, obs]``.
        actions: ``[context - 1 + horizon, act]``, or None if there are none.
        horizon: How many steps to predict.
        num_samples: How many rollouts to make.

    Returns:
        The rollouts ``[num_samples, horizon, obs]``, their rewards and their mean. They are not
        calibrated; see ``calibrate``.
    """
    check_request(observations, actions, horizon, num_samples)
    samples, rewards = jax.vmap(
        lambda key: sample_path(dynamics, key, observations, actions, horizon)
    )(jax.random.split(key, num_samples))
    return Forecast(mean=samples.mean(axis=0), samples=samples, rewards=rewards)


def check_request(observations: Any, actions: Any, horizon: int, num_samples: int) -> None:
    """Refuse a forecast whose sizes do not agree."""
    if horizon < 1 or num_samples < 1:
        raise InputError(
            f"`horizon` ({horizon}) and `num_samples` ({num_samples}) must be above 0."
        )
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
