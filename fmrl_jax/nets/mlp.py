"""A multilayer perceptron."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fmrl_jax.nets.tape import Layer, Tape, taped_dense


@jax.custom_jvp
def silu(x: Array) -> Array:
    """SiLU, with a derivative that keeps one array for the backward pass instead of three."""
    return x * jax.nn.sigmoid(x)


@silu.defjvp
def _silu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (tangent,) = primals, tangents
    gate = jax.nn.sigmoid(x)
    return x * gate, tangent * (gate + x * gate * (1 - gate))


class MLP(nn.Module):
    """Hidden layers and a linear head, which starts at zero and also sees the inputs."""

    hidden: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(
        self, inputs: Float[Array, " inputs"], tapes: Mapping[str, Tape] | None = None
    ) -> Float[Array, " outputs"]:
        """``tapes`` holds one tape for each layer, under the names of the parameters."""

        def dense(name: str, x: Array, size: int, gain: float) -> Array:
            layer = self.param(name, _new_layer, x.shape[-1], size, gain)
            if tapes is None:
                return x @ layer["kernel"] + layer["bias"]
            return taped_dense(jax.lax.stop_gradient(layer), tapes[name], x)

        x = inputs
        for index, size in enumerate(self.hidden):
            x = silu(dense(f"hidden_{index}", x, size, 1.0))
        return dense("head", jnp.concatenate([x, inputs], axis=-1), self.outputs, 0.0)


def _new_layer(key: Array, inputs: int, outputs: int, gain: float) -> Layer:
    kernel = jnp.zeros((inputs, outputs))
    if gain:
        # Uniform draws compile several times faster than truncated normal ones.
        kernel = gain * nn.initializers.lecun_uniform()(key, (inputs, outputs))
    return {"kernel": kernel, "bias": jnp.zeros(outputs)}
