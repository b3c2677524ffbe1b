"""Regression as classification, over bins that are evenly spaced on a signed logarithmic scale.

The loss then has the same size whatever the units are.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

REACH = 10.0
"""The outer bins stand for ±(exp(REACH) - 1), about 22,000."""
LARGEST_LOGIT = 40.0
"""Holding logits within this costs a CPU far less than finding their maximum."""


def cross_entropy(logits: Float[Array, " bins"], value: Float[Array, ""]) -> Float[Array, ""]:
    """The loss against the two bins around the value, each weighed by its nearness."""
    squeezed = jnp.clip(jnp.sign(value) * jnp.log1p(jnp.abs(value)), -REACH, REACH)
    distances = jnp.abs(_centres(logits) - squeezed) * ((len(logits) - 1) / (2 * REACH))
    return jnp.log(_powers(logits).sum()) - jnp.sum(jax.nn.relu(1 - distances) * _held(logits))


def expected_value(logits: Float[Array, " bins"]) -> Float[Array, ""]:
    """The value that the logits stand for."""
    powers = _powers(logits)
    squeezed = jnp.sum(powers * _centres(logits)) / powers.sum()
    # Unlike sign(x) * expm1(|x|), this has a slope at zero.
    return jnp.where(squeezed < 0, -jnp.expm1(-squeezed), jnp.expm1(squeezed))


def _centres(logits: Array) -> np.ndarray:
    return np.linspace(-REACH, REACH, len(logits), dtype=np.float32)


def _held(logits: Array) -> Array:
    """The gradient passes as if they were not held, so that a logit can come back."""
    return logits + jax.lax.stop_gradient(jnp.clip(logits, -LARGEST_LOGIT, LARGEST_LOGIT) - logits)


def _powers(logits: Array) -> Array:
    return jnp.exp(_held(logits))
