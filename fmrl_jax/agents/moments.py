"""The running mean and variance of what an agent has seen."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from fmrl_jax.agents.networks import Encoder
from fmrl_jax.pytrees import Node


class Moments(Node):
    """Before any value, the mean is 0 and the variance 1."""

    count: Float[Array, ""]
    mean: Float[Array, " *size"]
    variance: Float[Array, " *size"]

    @classmethod
    def blank(cls, *shape: int) -> "Moments":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    @classmethod
    def fixed(cls, encoder: Encoder) -> "Moments":
        """Those that keep a trained network's scaling as it is, whatever is added."""
        variance = jnp.where(encoder.gain > 0, encoder.gain**-2, 0)
        return cls(jnp.array(1e37), jnp.asarray(encoder.offset), variance)

    def add(self, values: Float[Array, "rows *size"]) -> "Moments":
        """The moments of all the rows so far."""
        count = self.count + len(values)
        share, shift = len(values) / count, values.mean(axis=0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * values.var(axis=0)
        return Moments(count, self.mean + share * shift, variance)

    def standardising(self, encoder: Encoder) -> Encoder:
        """The encoder with this mean and spread. It ignores a column that varies by rounding."""
        varies = self.variance > (1e-6 * self.mean) ** 2 + 1e-20
        return encoder.replace(offset=self.mean, gain=jnp.where(varies, self.variance**-0.5, 0))
