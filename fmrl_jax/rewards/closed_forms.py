"""The best reward of a Gaussian linear model, and its estimate (Benechehab 2026, section 6.4)."""

import jax.numpy as jnp
from jaxtyping import ArrayLike, Float

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.rewards.models import QuadraticReward
from fmrl_jax.rewards.settings import Form

LEAST_VARIANCE = 1e-12


@full_precision
def optimal_reward(
    covariance: Float[ArrayLike, "size size"], entropy: ArrayLike = 1.0, form: Form = "full"
) -> QuadraticReward:
    """U = λ/2 · Σ⁻¹, for the covariance Σ of the targets given the inputs (Proposition 6.4.1).

    Args:
        covariance: Σ, ``[size, size]``.
        entropy: λ, the weight of the policy's entropy.
        form: That of U. The isotropic one is λn / (2 tr Σ) (Corollary 6.4.1).

    Returns:
        The reward under which policy gradient finds the policy of maximum likelihood.

    Examples:
        >>> covariance = jnp.diag(jnp.array([0.2, 0.3]))
        >>> optimal_reward(covariance, form="isotropic").matrix.round(4).tolist()
        [[2.0, 0.0], [0.0, 2.0]]
    """
    kept = QuadraticReward.of(covariance, form).matrix
    return QuadraticReward.of(jnp.linalg.inv(kept) * entropy / 2, form)


def heuristic_reward(
    values: Float[ArrayLike, "examples size"],
    entropy: ArrayLike = 1.0,
    form: Form = "full",
    shrinkage: ArrayLike = 0.0,
) -> QuadraticReward:
    """The optimal reward for the covariance of some values: Algorithm 17.

    Args:
        values: ``[examples, size]``. The algorithm takes the targets, or their embeddings. A
            model's residuals are nearer to the Σ of Proposition 6.4.1.
        entropy: λ, the weight of the policy's entropy.
        form: That of the reward's matrix.
        shrinkage: The share of an isotropic covariance that is mixed in. The singular covariance
            of one-hot labels or of embeddings needs some.

    Returns:
        The ``optimal_reward`` of that covariance.
    """
    centred = jnp.asarray(values, float) - jnp.mean(values, axis=0)
    covariance = jnp.matmul(centred.T, centred, precision="highest") / len(centred)
    added = shrinkage * jnp.diag(covariance).mean() + LEAST_VARIANCE
    shrunk = (1 - shrinkage) * covariance + added * jnp.eye(len(covariance))
    return optimal_reward(shrunk, entropy, form)
