"""The networks of agents, which read observations in the task's units."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.nets.mlp import MLP


class Encoder(struct.PyTreeNode):
    """Centres and scales an observation. An angle becomes its sine and cosine."""

    offset: Float[Array, " obs"]
    gain: Float[Array, " obs"]
    angles: tuple[int, ...] = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls, names: tuple[str, ...], angles: tuple[str, ...], offset: Any = 0, scale: Any = 1
    ) -> "Encoder":
        """A column whose scale is zero is ignored."""
        gain = jnp.where(scale > 0, jnp.ones(len(names)) / jnp.where(scale > 0, scale, 1), 0)
        return cls(offset + jnp.zeros(len(names)), gain, tuple(map(names.index, angles)))

    def __call__(self, observation: Array) -> Array:
        scaled = (observation - self.offset) * self.gain
        if not self.angles:
            return scaled
        angles = observation[np.array(self.angles)]
        rest = jnp.delete(scaled, np.array(self.angles))
        return jnp.concatenate([rest, jnp.sin(angles), jnp.cos(angles)])


class Network(struct.PyTreeNode):
    """A ReLU network of an observation and, for a critic, an action. It starts at zero."""

    encoder: Encoder
    params: Any
    hidden: tuple[int, ...] = struct.field(pytree_node=False)
    outputs: int = struct.field(pytree_node=False)
    layer_norm: bool = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        key: PRNGKeyArray,
        encoder: Encoder,
        hidden: tuple[int, ...],
        outputs: int,
        *,
        actions: int = 0,
        layer_norm: bool = False,
    ) -> "Network":
        network = cls(encoder, None, hidden, outputs, layer_norm)
        inputs = jnp.zeros(len(encoder.offset) + len(encoder.angles) + actions)
        return network.replace(params=network._mlp.init(key, inputs)["params"])

    def __call__(self, observation: Array, *action: Array) -> Any:
        inputs = jnp.concatenate([self.encoder(observation), *action])
        return self._mlp.apply({"params": self.params}, inputs)

    @property
    def _mlp(self) -> MLP:
        return MLP(self.hidden, self.outputs, "normed" if self.layer_norm else "relu", skip=False)
