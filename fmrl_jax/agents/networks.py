"""The networks of agents, which read observations in the task's units."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fmrl_jax.backend.columns import batch_layout
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.interfaces import Params
from fmrl_jax.nets.convolutions import Layers, convolve, new_convolutions, usual_layers
from fmrl_jax.nets.mlp import MLP
from fmrl_jax.nets.residual import apply_residual, new_residual
from fmrl_jax.pytrees import Node

CONTRAST = 4.0
"""The gain on what is left of an image without its background."""


class Encoder(Node):
    """Centres and scales an observation. An angle becomes its sine and cosine."""

    offset: Float[Array, " obs"]
    gain: Float[Array, " obs"]
    angles: tuple[int, ...] = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        names: tuple[str, ...],
        angles: tuple[str, ...],
        offset: ArrayLike = 0,
        scale: ArrayLike = 1,
    ) -> "Encoder":
        """A column whose scale is zero is ignored."""
        varies = jnp.greater(scale, 0)
        gain = jnp.where(varies, jnp.ones(len(names)) / jnp.where(varies, scale, 1), 0)
        return cls(jnp.zeros(len(names)) + offset, gain, tuple(map(names.index, angles)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offset.shape

    def __call__(self, observation: Array) -> Array:
        scaled = (observation - self.offset) * self.gain
        if not self.angles:
            return scaled
        angles = observation[np.array(self.angles)]
        rest = jnp.delete(scaled, np.array(self.angles))
        return jnp.concatenate([rest, jnp.sin(angles), jnp.cos(angles)])


class ImageEncoder(Node):
    """The convolutions in front of a network, whose weights that network holds."""

    shape: tuple[int, ...] = struct.field(pytree_node=False)
    layers: Layers = struct.field(pytree_node=False)
    background: Float[Array, "1 height width"] | None = None
    """Subtracted from each frame, so that a small thing that moves stands out."""

    def scaled(self, image: Array) -> Array:
        if self.background is None:
            return image * (1 / 255)
        return (image - self.background) * (CONTRAST / 255)


def encoder_for(
    spec: EnvSpec, offset: ArrayLike = 0, scale: ArrayLike = 1
) -> Encoder | ImageEncoder:
    if spec.image_shape:
        return ImageEncoder(spec.image_shape, usual_layers(spec.image_shape))
    return Encoder.create(spec.observation_names, spec.angles, offset, scale)


class Network(Node):
    """A ReLU network of an observation and, for a critic, an action. Untrained, it gives 0."""

    encoder: Encoder | ImageEncoder
    params: Params
    hidden: tuple[int, ...] = struct.field(pytree_node=False)
    outputs: int = struct.field(pytree_node=False)
    layer_norm: bool = struct.field(pytree_node=False)
    residual: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def create(
        cls,
        key: PRNGKeyArray,
        encoder: Encoder | ImageEncoder,
        hidden: tuple[int, ...],
        outputs: int,
        *,
        actions: int = 0,
        layer_norm: bool = False,
        residual: bool = False,
    ) -> "Network":
        params = {}
        if isinstance(encoder, ImageEncoder):
            key, own_key = jax.random.split(key)
            params["convolutions"] = new_convolutions(own_key, encoder.shape[0], encoder.layers)
        network = cls(encoder, params, hidden, outputs, layer_norm, residual)
        (size,) = jax.eval_shape(network._features, jnp.zeros(encoder.shape)).shape
        if residual:
            params |= new_residual(key, size + actions, hidden, outputs)
        else:
            params |= network._mlp.init(key, jnp.zeros(size + actions))["params"]
        return network.replace(params=params)

    def __call__(self, observation: Array, *action: Array) -> Float[Array, " outputs"]:
        return self._layers(jnp.concatenate([self._features(observation), *action]))

    def of_batch(self, observations: Array) -> Float[Array, "batch outputs"]:
        """The outputs for observations ``[batch, ...]``, in the layout that suits the device."""
        layout = batch_layout()
        inputs = layout.arrange(jax.vmap(self._features)(observations))
        return jnp.moveaxis(layout.apply(self._layers)(inputs), layout.axis, 0)

    def _layers(self, inputs: Array) -> Array:
        if self.residual:
            return apply_residual(self.params, inputs)
        return cast(Array, self._mlp.apply({"params": self.params}, inputs))

    def _features(self, observation: Array) -> Array:
        if isinstance(self.encoder, Encoder):
            return self.encoder(observation)
        return convolve(
            self.params["convolutions"], self.encoder.layers, self.encoder.scaled(observation)
        )

    @property
    def _mlp(self) -> MLP:
        return MLP(self.hidden, self.outputs, "normed" if self.layer_norm else "relu", skip=False)
