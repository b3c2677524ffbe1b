"""A Gaussian and a categorical distribution, each of one example."""

import math

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray


def unit_lower(lower: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """Ones on the diagonal, and the entries of ``lower`` below it."""
    return jnp.tril(lower, -1) + jnp.eye(len(lower))


class Gaussian(struct.PyTreeNode):
    """Its covariance has the Cholesky factor ``exp(log_scale)[:, None] * unit_lower(lower)``."""

    mean: Float[Array, " size"]
    log_scale: Float[Array, " size"]
    lower: Float[Array, "size size"] | None = None
    """Without it the dimensions are independent, and the scales are their deviations."""

    @property
    def covariance(self) -> Float[Array, "size size"]:
        scale = jnp.exp(self.log_scale)
        if self.lower is None:
            return jnp.diag(scale**2)
        return scale[:, None] * (unit_lower(self.lower) @ unit_lower(self.lower).T) * scale

    @property
    def deviations(self) -> Float[Array, "*rows size"]:
        """Of one example, or of a stack."""
        below = 0 if self.lower is None else jnp.sum(jnp.tril(self.lower, -1) ** 2, axis=-1)
        return jnp.exp(self.log_scale) * jnp.sqrt(1 + below)

    def sample(self, key: PRNGKeyArray) -> Float[Array, " size"]:
        noise = jax.random.normal(key, self.mean.shape)
        noise = noise if self.lower is None else unit_lower(self.lower) @ noise
        return self.mean + jnp.exp(self.log_scale) * noise

    def log_prob(self, value: Float[Array, " size"]) -> Float[Array, ""]:
        noise = (value - self.mean) * jnp.exp(-self.log_scale)
        if self.lower is not None:
            # Under vmap the inverse is found once, and the rest is one product.
            eye = jnp.eye(len(noise))
            noise = (
                jax.scipy.linalg.solve_triangular(unit_lower(self.lower), eye, lower=True) @ noise
            )
        return -jnp.sum(noise**2 / 2 + self.log_scale + math.log(2 * math.pi) / 2)

    def entropy(self) -> Float[Array, ""]:
        return jnp.sum(self.log_scale + math.log(2 * math.pi * math.e) / 2)


class Categorical(struct.PyTreeNode):
    logits: Float[Array, " classes"]

    @property
    def probabilities(self) -> Float[Array, " classes"]:
        return jax.nn.softmax(self.logits)

    def sample(self, key: PRNGKeyArray) -> Int[Array, ""]:
        return jax.random.categorical(key, self.logits)

    def log_prob(self, label: Int[Array, ""]) -> Float[Array, ""]:
        chosen = jnp.arange(len(self.logits)) == label
        return jnp.sum(jnp.where(chosen, jax.nn.log_softmax(self.logits), 0))

    def entropy(self) -> Float[Array, ""]:
        logs = jax.nn.log_softmax(self.logits)
        return -jnp.exp(logs) @ jnp.where(jnp.isfinite(logs), logs, 0)
