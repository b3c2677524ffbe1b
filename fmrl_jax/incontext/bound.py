"""How far a model's branches can move a return (Benechehab 2026, Theorem 4.4.1)."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


def return_bound(
    rewards: ArrayLike,
    model_error: Any,
    *,
    discount: Any,
    context: Any,
    branch_probability: Any,
    branch_length: Any,
) -> Array:
    """The most that the multi-branch return can differ from the true one.

    After the first ``context`` steps, a branch of ``branch_length`` model steps leaves the true
    rollout at each step with ``branch_probability``.

    Args:
        rewards: The possible rewards, or just the extremes. The greatest magnitude counts.
        model_error: A bound on the expected total variation of one step of the model.

    Examples:
        >>> settings = dict(discount=0.5, context=1, branch_probability=0.25, branch_length=2)
        >>> float(return_bound(jnp.array([-4.0, 1.0]), 0.125, **settings))
        1.0
    """
    remaining = jnp.abs(jnp.asarray(rewards)).max() * discount**context / (1 - discount)
    return 2 * remaining * branch_length**2 * branch_probability * model_error
