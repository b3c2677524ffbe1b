"""A Gaussian and a categorical distribution, each of one example."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.pytrees import Node


def unit_lower(lower: Float[Array, "size size"]) -> Float[Array, "size size"]:
    """Ones on the diagonal, and the entries of ``lower`` below it."""
    return jnp.tril(lower, -1) + jnp.eye(len(lower))


class Gaussian(Node):
    """A Gaussian whose Cholesky factor is ``exp(log_scale)[:, None] * unit_lower(lower)``.

    Attributes:
        mean: ``[size]``.
        log_scale: The logarithm of each dimension's scale, ``[size]``.
        lower: ``[size, size]``, read below the diagonal. Without it the dimensions are
            independent, and the scales are their deviations.
    """

    mean: Float[Array, " size"]
    log_scale: Float[Array, " size"]
    lower: Float[Array, "size size"] | None = None

    @property
    @full_precision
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

    @full_precision
    def sample(self, key: PRNGKeyArray) -> Float[Array, " size"]:
        """Draw a value, by the reparameterisation trick.

        Args:
            key: For the draw.

        Returns:
            ``[size]``.
        """
        noise = jax.random.normal(key, self.mean.shape)
        noise = noise if self.lower is None else unit_lower(self.lower) @ noise
        return self.mean + jnp.exp(self.log_scale) * noise

    @full_precision
    def log_prob(self, value: Float[Array, " size"]) -> Float[Array, ""]:
        """The log-density.

        Args:
            value: ``[size]``.

        Returns:
            A scalar.
        """
        noise = (value - self.mean) * jnp.exp(-self.log_scale)
        if self.lower is not None:
            # Under vmap the inverse is found once, and the rest is one product.
            eye = jnp.eye(len(noise))
            noise = (
                jax.scipy.linalg.solve_triangular(unit_lower(self.lower), eye, lower=True) @ noise
            )
        return -jnp.sum(noise**2 / 2 + self.log_scale + math.log(2 * math.pi) / 2)

    def entropy(self) -> Float[Array, ""]:
        """The differential entropy.

        Returns:
            A scalar, in nats.
        """
        return jnp.sum(self.log_scale + math.log(2 * math.pi * math.e) / 2)


class Categorical(Node):
    """A distribution over classes.

    Attributes:
        logits: Their log-probabilities up to a constant, ``[classes]``.
    """

    logits: Float[Array, " classes"]

    @property
    def probabilities(self) -> Float[Array, " classes"]:
        return jax.nn.softmax(self.logits)

    def sample(self, key: PRNGKeyArray) -> Int[Array, ""]:
        """Draw a class.

        Args:
            key: For the draw.

        Returns:
            Its index.
        """
        return jax.random.categorical(key, self.logits)

    def log_prob(self, label: Int[Array, ""]) -> Float[Array, ""]:
        """The log-probability of a class.

        Args:
            label: Its index.

        Returns:
            A scalar.
        """
        chosen = jnp.arange(len(self.logits)) == label
        return jnp.sum(jnp.where(chosen, jax.nn.log_softmax(self.logits), 0))

    def entropy(self) -> Float[Array, ""]:
        """The entropy.

        Returns:
            A scalar, in nats.
        """
        logs = jax.nn.log_softmax(self.logits)
        return -jnp.exp(logs) @ jnp.where(jnp.isfinite(logs), logs, 0)
