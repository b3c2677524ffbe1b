"""IQ-Learn's objective (Garg et al. 2021), whatever finds the values in it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def soft_value(
    values: Float[Array, " actions"], temperature: Float[Array, ""] | float
) -> Float[Array, ""]:
    """A state's value under the softmax of its actions' values, with the bonus for entropy."""
    return temperature * jax.nn.logsumexp(values / temperature)


def iq_loss(
    chosen: Float[Array, " batch"],
    value: Float[Array, " batch"],
    future: Float[Array, " batch"],
    expert: Bool[Array, " batch"],
    reward_penalty: Float[Array, ""] | float = 0.5,
    *,
    online: bool = False,
) -> Float[Array, ""]:
    """The objective's negative, on a batch of the demonstrator's steps and any of our own.

    Args:
        chosen: Q(s, a).
        value: the soft value V(s).
        future: the discounted V(s'), which is zero after a termination.
        expert: which steps are the demonstrator's.
        reward_penalty: the weight of the squared rewards. χ² has 1 / (4 alpha), the plain form 0.
        online: whether the batch has steps of our own. The penalty then covers them too, and is
            centred so that they earn 0. Were they to earn less, it would pay to end the episode.

    Returns:
        The scalar loss.
    """
    rewards = chosen - future
    # Over whole episodes, the second mean sums to the value of their starts.
    gain = jnp.mean(rewards, where=expert) - jnp.mean(value - future)
    if not online:
        return reward_penalty * jnp.mean(rewards**2, where=expert) - gain
    # This is the square about 1 / (2 * reward_penalty), less a constant.
    return reward_penalty * jnp.mean(rewards**2) - (reward_penalty > 0) * jnp.mean(rewards) - gain
