"""Policy-gradient losses of one example (Benechehab 2026, sections 6.3.2 and E.2.1).

Each of the first three has, on average, the gradient of -(E[reward] + entropy · H(policy)).
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, PyTree

from fmrl_jax.errors import InputError
from fmrl_jax.nets.distributions import Categorical, Gaussian

Distribution: TypeAlias = Gaussian | Categorical
Reward: TypeAlias = Callable[[PyTree, PyTree], Array]
"""Scores a prediction against the target."""


@runtime_checkable
class HasExpectation(Protocol):
    """A reward that knows its mean under a Gaussian, as ``QuadraticReward`` does."""

    def expected(self, policy: Gaussian, target: PyTree) -> Float[Array, ""]:
        """The mean reward of the policy's samples."""


def exact_loss(
    policy: Distribution, reward: Reward, target: PyTree, entropy: ArrayLike = 1.0
) -> Float[Array, ""]:
    """The policy-gradient loss with no sampling.

    Args:
        policy: The distribution of one prediction.
        reward: ``(prediction, target) -> scalar``. For a ``Categorical`` it may be any function.
            For a ``Gaussian`` it needs the method ``expected``, as ``QuadraticReward`` has it.
        target: The right answer, as the reward takes it.
        entropy: The weight of the policy's entropy.

    Returns:
        The scalar -(E[reward] + entropy · H(policy)).
    """
    if isinstance(policy, Categorical):
        rewards = jax.vmap(reward, (0, None))(jnp.arange(len(policy.logits)), target)
        return -(policy.probabilities @ rewards + entropy * policy.entropy())
    if not isinstance(reward, HasExpectation):
        raise InputError(
            "This reward has no exact mean under a Gaussian. Use reparameterised_loss."
        )
    return -(reward.expected(policy, target) + entropy * policy.entropy())


def reparameterised_loss(
    key: PRNGKeyArray,
    policy: Gaussian,
    reward: Reward,
    target: PyTree,
    entropy: ArrayLike = 1.0,
    *,
    num_samples: int = 8,
) -> Float[Array, ""]:
    """The policy-gradient loss whose gradient goes through the samples and the reward.

    Args:
        key: For the samples.
        policy: The distribution of one prediction.
        reward: ``(prediction, target) -> scalar``, differentiable in the prediction.
        target: The right answer, as the reward takes it.
        entropy: The weight of the policy's entropy.
        num_samples: How many predictions to draw.

    Returns:
        An estimate of the scalar -(E[reward] + entropy · H(policy)).
    """
    if isinstance(policy, Categorical):
        raise InputError("A class cannot be reparameterised. Use exact_loss.")
    samples = jax.vmap(policy.sample)(jax.random.split(key, num_samples))
    return -(jax.vmap(reward, (0, None))(samples, target).mean() + entropy * policy.entropy())


def reinforce_loss(
    key: PRNGKeyArray,
    policy: Distribution,
    reward: Reward,
    target: PyTree,
    entropy: ArrayLike = 1.0,
    *,
    num_samples: int = 8,
) -> Float[Array, ""]:
    """REINFORCE, for any reward. Each sample's baseline is the mean reward of the others.

    Its Hessian is not the objective's, so it cannot be the inner objective of ``Bilevel``.

    Args:
        key: For the samples.
        policy: The distribution of one prediction.
        reward: ``(prediction, target) -> scalar``.
        target: The right answer, as the reward takes it.
        entropy: The weight of the policy's entropy.
        num_samples: How many predictions to draw: two or more.

    Returns:
        An estimate of the scalar -(E[reward] + entropy · H(policy)), with REINFORCE's gradient.
    """
    if num_samples < 2:
        raise InputError("The baseline needs `num_samples` of 2 or more.")
    samples = jax.lax.stop_gradient(jax.vmap(policy.sample)(jax.random.split(key, num_samples)))
    rewards = jax.lax.stop_gradient(jax.vmap(reward, (0, None))(samples, target))
    advantages = (rewards - rewards.mean()) * num_samples / (num_samples - 1)
    surrogate = jnp.mean(advantages * jax.vmap(policy.log_prob)(samples))
    # Its value is the objective's estimate, and its gradient the surrogate's.
    expected = rewards.mean() + surrogate - jax.lax.stop_gradient(surrogate)
    return -(expected + entropy * policy.entropy())


def group_advantages(rewards: Float[ArrayLike, " group"]) -> Float[Array, " group"]:
    """Standardise the rewards of one prompt's completions.

    Args:
        rewards: ``[group]``.

    Returns:
        The advantages, ``[group]``. Equal rewards give zeros.

    Examples:
        >>> group_advantages(jnp.array([0.0, 5.0, 10.0])).round(3).tolist()
        [-1.0, 0.0, 1.0]
    """
    rewards = jnp.asarray(rewards, float)
    centred = (moved := rewards - rewards[0]) - moved.mean()
    spread = jnp.sqrt(jnp.sum(centred**2) / max(len(rewards) - 1, 1))
    return centred / jnp.where(spread > 0, spread, 1)


def grpo_loss(
    log_probs: Float[Array, "group *tokens"],
    rewards: Float[ArrayLike, " group"],
    *,
    old_log_probs: Float[Array, "group *tokens"] | None = None,
    reference_log_probs: Float[Array, "group *tokens"] | None = None,
    mask: Bool[ArrayLike, "group *tokens"] | None = None,
    clip: ArrayLike = 0.2,
    kl_weight: ArrayLike = 1e-3,
    entropy: ArrayLike = 0.0,
) -> Float[Array, ""]:
    """GRPO (Shao et al. 2024) for one prompt: a mean over each completion's tokens, then the group.

    Args:
        log_probs: Those of the sampled tokens ``[group, tokens]``, or of whole samples
            ``[group]``, under the policy that is trained.
        rewards: ``[group]``, one for each completion.
        old_log_probs: Under the policy that drew them; by default the same.
        reference_log_probs: Under the policy to stay near. Without them there is no KL term.
        mask: Which tokens are real, in the shape of ``log_probs``.
        clip: How far a probability's ratio to its old one may move and still gain.
        kl_weight: The weight of the divergence from the reference.
        entropy: The weight of the entropy, which is estimated from the samples.

    Returns:
        The loss, a scalar.
    """
    group, stop = len(log_probs), jax.lax.stop_gradient
    real = jnp.ones(log_probs.shape, bool) if mask is None else jnp.asarray(mask, bool)

    def tokens(values: Array) -> Array:
        return jnp.where(real, values, 0).reshape(group, -1)

    logs, advantages = tokens(log_probs), stop(group_advantages(rewards))[:, None]
    ratio = jnp.exp(logs - stop(logs if old_log_probs is None else tokens(old_log_probs)))
    gains = jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - clip, 1 + clip) * advantages)
    gains -= entropy * ratio * stop(logs)
    if reference_log_probs is not None:
        gap = stop(tokens(reference_log_probs)) - logs
        gains -= kl_weight * (jnp.expm1(gap) - gap)
    shares = real.reshape(group, -1) / jnp.maximum(real.reshape(group, -1).sum(axis=1), 1)[:, None]
    return -jnp.sum(gains * shares) / group
