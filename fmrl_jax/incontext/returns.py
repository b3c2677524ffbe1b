"""Policy evaluation from the start of an episode (Benechehab 2026, section 4.4.3)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray, Real

from fmrl_jax.backend.batching import on_host
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.base import check_forecast
from fmrl_jax.incontext.dicl import DICL
from fmrl_jax.interfaces import Forecast, WorldModel


def forecast_rewards(
    model: WorldModel,
    key: PRNGKeyArray,
    observations: Real[ArrayLike, "steps+1 obs"],
    actions: Real[ArrayLike, "steps act"] | None,
    rewards: Real[ArrayLike, " steps"],
    *,
    horizon: int,
    num_samples: int = 32,
) -> Forecast:
    """Forecast the rewards that follow the start of an episode.

    Each reward becomes a last feature of the observation that it led to. The model sees no future
    action, which would give the policy's answer away.

    Args:
        model: A world model that works from its context, and so takes one more column.
        key: For the samples.
        observations: ``[steps + 1, obs]``.
        actions: The ``[steps, act]`` actions between them, or None if there are none.
        rewards: ``[steps]``.
        horizon: How many more rewards to predict.
        num_samples: How many paths to draw.

    Returns:
        A forecast of one column: its mean is ``[horizon, 1]``.
    """
    xp: Any = np if on_host(observations, actions, rewards) else jnp
    seen, earned = xp.asarray(observations), xp.asarray(rewards)
    steps, applied = len(seen) - 1, None if actions is None else xp.asarray(actions)
    if not steps or earned.shape != (steps,) or (applied is not None and len(applied) != steps):
        raise InputError(
            f"{steps + 1} observations take {steps} rewards and as many actions, one or more. "
            "Pass nothing from after the last observation."
        )
    rows = xp.concatenate([seen[1:], earned[:, None]], axis=1)
    if isinstance(model, DICL) and model.transform is None:
        # vICL's other columns have no bearing on this one.
        rows, applied, model = rows[:, -1:], None, model.replace(angle_indices=())
    past = None if applied is None else applied[1:]
    found: Any = model.forecast(key, rows, past, horizon=horizon, num_samples=num_samples)
    check_forecast(found, horizon, rows.shape[1])
    return Forecast(mean=found.mean[:, -1:], samples=found.samples[..., -1:])
