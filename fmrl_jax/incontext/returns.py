"""Policy evaluation from the start of an episode (Benechehab 2026, section 4.4.3)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from fmrl_jax.backend.batching import on_host
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.dicl import DICL
from fmrl_jax.interfaces import Forecast, WorldModel


def forecast_rewards(
    model: WorldModel,
    key: PRNGKeyArray,
    observations: Any,
    actions: Any,
    rewards: Any,
    *,
    horizon: int,
    num_samples: int = 32,
) -> Forecast:
    """The rewards of the next ``horizon`` steps, as a forecast of one column.

    The model must work from its context, where each reward becomes a last feature of the
    observation that it led to. ``observations`` has one row more than ``rewards`` and ``actions``,
    so the model sees no future action, which would give the policy's answer away.
    """
    xp: Any = np if on_host(observations, rewards) else jnp
    observations, rewards = xp.asarray(observations), xp.asarray(rewards)
    steps = len(observations) - 1
    if not steps or rewards.shape != (steps,) or (actions is not None and len(actions) != steps):
        raise InputError(
            f"{steps + 1} observations take {steps} rewards and as many actions, one or more. "
            "Pass nothing from after the last observation."
        )
    rows = xp.concatenate([observations[1:], rewards[:, None]], axis=1)
    if isinstance(model, DICL) and model.transform is None:
        # vICL's other columns have no bearing on this one.
        rows, actions, model = rows[:, -1:], None, model.replace(angle_indices=())
    past = None if actions is None else actions[1:]
    found: Any = model.forecast(key, rows, past, horizon=horizon, num_samples=num_samples)
    return Forecast(mean=found.mean[:, -1:], samples=found.samples[..., -1:])
