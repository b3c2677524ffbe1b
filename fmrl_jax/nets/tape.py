"""Weight gradients of a layer that a loop applies many times, as one matrix product.

Differentiating through ``scan`` makes a thin product for each step and adds it to a running sum
of the weights' size. A *tape* defers that. It is a per-step input of zeros whose cotangent carries
the layer's input and output gradient out of the loop, where one large product contracts them.
The gradient is the same; only reverse mode is supported.
"""

from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array

Layer: TypeAlias = dict[str, Array]
Tape: TypeAlias = tuple[Array, Array]


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def blank_tape(layer: Layer, shape: tuple[int, ...]) -> Tape:
    """A tape for ``shape`` uses of a dense layer. Each use takes its own slice, exactly once."""
    inputs, outputs = layer["kernel"].shape
    return jnp.zeros((*shape, inputs)), jnp.zeros((*shape, outputs))


def _contract(shape: tuple[int, ...], _: None, tape: Tape) -> tuple[Layer]:
    inputs, gradients = (part.reshape(-1, part.shape[-1]) for part in tape)
    return ({"kernel": inputs.T @ gradients, "bias": gradients.sum(axis=0)},)


blank_tape.defvjp(lambda layer, shape: (blank_tape(layer, shape), None), _contract)


@jax.custom_vjp
def taped_dense(layer: Layer, tape: Tape, inputs: Array) -> Array:
    """A dense layer whose weights get their gradient through ``tape``."""
    return inputs @ layer["kernel"] + layer["bias"]


def _forward(layer: Layer, tape: Tape, inputs: Array) -> tuple[Array, Any]:
    return taped_dense(layer, tape, inputs), (layer["kernel"], inputs)


def _backward(saved: Any, gradient: Array) -> tuple[None, Tape, Array]:
    kernel, inputs = saved
    # With `kernel.T`, XLA would copy the kernel at every step of the loop.
    return None, (inputs, gradient), jnp.einsum("o,io->i", gradient, kernel)


taped_dense.defvjp(_forward, _backward)
