"""How far a model's branches can move a return (Benechehab 2026, Theorem 4.4.1)."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real


def return_bound(
    rewards: Real[ArrayLike, "..."],
    model_error: Real[ArrayLike, ""],
    *,
    discount: Real[ArrayLike, ""],
    context: Real[ArrayLike, ""],
    branch_probability: Real[ArrayLike, ""],
    branch_length: Real[ArrayLike, ""],
) -> Float[Array, ""]:
    """The most that the multi-branch return can differ from the true one.

    After the first ``context`` steps, a branch of ``branch_length`` model steps leaves the true
    rollout at each step with ``branch_probability``.

    Args:
        rewards: The possible rewards, or just the extremes. The greatest magnitude counts.
        model_error: A bound on the expected total variation of one step of the model.
        discount: The discount factor, below 1.
        context: The steps before the first branch may start.
        branch_probability: The probability of a branch at each later step.
        branch_length: The model's steps in each branch.

    Returns:
        The bound on the absolute difference. Arrays of settings broadcast.

    Examples:
        >>> settings = dict(discount=0.5, context=1, branch_probability=0.25, branch_length=2)
        >>> float(return_bound(jnp.array([-4.0, 1.0]), 0.125, **settings))
        1.0
    """
    remaining = jnp.abs(jnp.asarray(rewards)).max() * discount**context / (1 - discount)
    return 2 * remaining * branch_length**2 * branch_probability * model_error
