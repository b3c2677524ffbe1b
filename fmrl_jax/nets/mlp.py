"""A multilayer perceptron."""

from functools import partial
from itertools import pairwise
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fmrl_jax.backend.columns import Precision, dense


@jax.custom_jvp
def silu(x: Array) -> Array:
    """SiLU, with a derivative that keeps one array for the backward pass instead of three."""
    return x * jax.nn.sigmoid(x)


@silu.defjvp
def _silu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (tangent,) = primals, tangents
    gate = jax.nn.sigmoid(x)
    return x * gate, tangent * (gate + x * gate * (1 - gate))


def gated(x: Array) -> Array:
    """SiLU of one half of the units, and its product with the other half.

    Mechanics is full of products, such as a squared speed times a sine. These carry on past the
    training range, where plain units go on in a straight line.
    """
    gates = silu(x[len(x) // 2 :])
    return jnp.concatenate([gates, gates[: len(x) // 2] * x[: len(x) // 2]])


def layer_norm(x: Array) -> Array:
    """Without weights, over the first axis."""
    centred = x - x.mean(axis=0)
    return centred * jax.lax.rsqrt(jnp.mean(centred**2, axis=0) + 1e-5)


def normed(x: Array) -> Array:
    return jax.nn.relu(layer_norm(x))


ACTIVATIONS: Any = {"silu": silu, "gated": gated, "relu": jax.nn.relu, "normed": normed}


class MLP(nn.Module):
    """Hidden layers and a linear head, which starts at zero."""

    hidden: tuple[int, ...]
    outputs: int
    activation: Literal["silu", "gated", "relu", "normed"] = "silu"
    skip: bool = True
    """Whether the head also sees the inputs."""
    precision: Precision = "float32"
    """Of the factors in the matrix products."""

    @nn.compact
    def __call__(self, inputs: Float[Array, "inputs *batch"]) -> Float[Array, "outputs *batch"]:
        """Of one example, or of a matrix with one in each column."""
        if self.is_initializing():
            layers = self.param("layers", self._new_layers, len(inputs))
        else:
            # Flax would trace the initialiser again to check the shapes.
            layers = self.get_variable("params", "layers")

        def layer(name: str, x: Array) -> Array:
            return dense(layers[name]["kernel"], layers[name]["bias"], x, self.precision)

        x = inputs
        for index in range(len(self.hidden)):
            x = layer(f"hidden_{index}", x)
            # Each gated layer doubles the degree, so deeper ones stay plain.
            plain = self.activation == "gated" and index >= 2
            x = silu(x) if plain else ACTIVATIONS[self.activation](x)
        return layer("head", jnp.concatenate([x, inputs]) if self.skip else x)

    @nn.nowrap
    def of_rows(self, variables: Any, rows: Float[Array, "*batch inputs"]) -> Array:
        """``apply``, for examples that lie along the last axis."""
        return jnp.vectorize(partial(self.apply, variables), signature="(i)->(o)")(rows)

    def _new_layers(self, key: Array, inputs: int) -> dict[str, dict[str, Array]]:
        """LeCun's uniform start, from one draw: each draw adds a fifth of a second of compiling."""
        sizes = (inputs, *self.hidden)
        draws = jax.random.uniform(key, (sum(a * b for a, b in pairwise(sizes)),), minval=-1)
        kernels = {"head": jnp.zeros((sizes[-1] + inputs * self.skip, self.outputs))}
        for index, (a, b) in enumerate(pairwise(sizes)):
            kernels[f"hidden_{index}"] = draws[: a * b].reshape(a, b) * (3 / a) ** 0.5
            draws = draws[a * b :]
        layers = {
            name: {"kernel": kernel, "bias": jnp.zeros(kernel.shape[1])}
            for name, kernel in kernels.items()
        }
        if self.activation == "normed":
            # Without a bias, the norm would hide the size of the inputs.
            layers["hidden_0"]["bias"] = jnp.linspace(-1, 1, self.hidden[0]) * (3 / inputs) ** 0.5
        return layers
