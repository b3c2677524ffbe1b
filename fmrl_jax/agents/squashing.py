"""A Gaussian that is squashed into the action bounds."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

LOG_STD_RANGE = (-5.0, 2.0)


def gaussian_of(outputs: Array) -> tuple[Array, Array]:
    """The mean and the logarithm of the deviation. Outputs of zero give a standard normal."""
    mean, raw = jnp.split(outputs, 2)
    low, high = LOG_STD_RANGE
    return mean, low + (high - low) * jax.nn.sigmoid(raw + math.log(-low / high))


def squashed_draw(outputs: Array, noise: Array | float) -> tuple[Array, Array]:
    """The action for standard normal noise, scaled to ±1, and its log-density there."""
    mean, log_std = gaussian_of(outputs)
    drawn = mean + jnp.exp(log_std) * noise
    gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
    # This is log(1 - tanh²), which would round to -inf as it stands.
    squash = 2 * (math.log(2) - drawn - jax.nn.softplus(-2 * drawn))
    return jnp.tanh(drawn), jnp.sum(gaussian - squash)


def from_unit(action: Array, low: Array, high: Array) -> Array:
    """An action in ±1, in the task's units."""
    return jnp.clip(low + (high - low) * (action + 1) / 2, low, high)


def to_unit(action: Array, low: Array, high: Array) -> Array:
    """An action in the task's units, scaled to ±1."""
    return 2 * (action - low) / jnp.where(high > low, high - low, 1) - 1
