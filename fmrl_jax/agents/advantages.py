"""The backward recursion that PPO's advantages and TD-MPC's λ-returns share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fmrl_jax.interfaces import Transition


def advantages(
    steps: Transition,
    values: Float[Array, " time *envs"],
    next_values: Float[Array, " time *envs"],
    discount: Array | float,
    gae_lambda: Array | float,
    unroll: bool = False,
) -> Float[Array, " time *envs"]:
    """Generalised advantage estimates (Schulman et al. 2016). Only a termination has no future."""
    errors = steps.reward + discount * jnp.where(steps.terminated, 0, next_values) - values
    decays = jnp.where(steps.terminated | steps.truncated, 0, discount * gae_lambda)

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        return (now := step[0] + step[1] * later), now

    last = jnp.zeros_like(errors[0])
    return jax.lax.scan(back, last, (errors, decays), reverse=True, unroll=unroll)[1]
