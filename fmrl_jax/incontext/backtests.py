"""Forecasts from inside the context: where they start, and the sample paths of their errors."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

FEWEST_ROWS = 16
"""A shorter context has no room for back-tests."""
LONGEST = 32
"""The most steps in a back-test."""
DEGREES_OF_FREEDOM = 5
"""Back-tests overlap, so together they say about as much as this many independent errors."""


def backtest_steps(rows: int, horizon: int) -> int:
    return max(min(horizon, LONGEST, rows // 5), 1)


def usable_starts(
    joined: Bool[Array, " steps"], steps: int, count: int, share: float
) -> Int[Array, " count"]:
    """Starts of back-tests, over the last ``share`` of rows with ``steps`` unbroken steps."""
    breaks = jnp.append(0, jnp.cumsum(~joined))
    ranks = jnp.cumsum(breaks[steps:] == breaks[:-steps])
    wanted = jnp.ceil(ranks[-1] * np.linspace(1 - share, 1, count, dtype=np.float32))
    return (ranks < wanted[:, None]).sum(axis=1)


def smooth_over_steps(values: Float[Array, "... steps features"]) -> Array:
    """Average each step with those about as far ahead, since one alone is too noisy."""
    reach = np.log(np.arange(1, values.shape[-2] + 1))
    weights = np.exp(-2 * (reach[:, None] - reach) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32) @ values


def hold_last(values: Float[Array, "... steps features"], horizon: int) -> Array:
    """Extend the steps to the horizon by repeating the last."""
    return values[..., np.minimum(np.arange(horizon), values.shape[-2] - 1), :]


def error_factors(errors: Float[Array, "backtests steps features"], horizon: int) -> Array:
    """Paths over the horizon whose outer products sum to the errors' covariance.

    Past the back-tests' reach they grow as a random walk, up to the gap between two unrelated rows.
    """
    backtests, steps = errors.shape[:2]
    growth = np.sqrt(np.maximum(np.arange(1, horizon + 1) / steps, 1), dtype=np.float32)
    most = jnp.sqrt(2 / jnp.clip(jnp.mean(errors[:, -1] ** 2, axis=0), 1e-12, 2))
    return hold_last(errors, horizon) * jnp.minimum(growth[:, None], most) / backtests**0.5


def student_paths(
    key: PRNGKeyArray, factors: Float[Array, "factors horizon features"], count: int
) -> Float[Array, "count horizon features"]:
    """Random sums of whole paths, so that each is coherent over its steps and features."""
    normal, scale = jnp.split(
        jax.random.normal(key, (count, len(factors) + DEGREES_OF_FREEDOM)), [len(factors)], 1
    )
    return jnp.tensordot(normal * jax.lax.rsqrt(jnp.mean(scale**2, 1, keepdims=True)), factors, 1)
