"""A convolution of one image, in the form that the device trains fastest."""

from itertools import product

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.backend.precision import network_precision


@network_precision
def convolution(
    x: Float[Array, "height width channels"],
    kernel: Float[Array, "size size channels filters"],
    stride: int,
) -> Float[Array, "rows columns filters"]:
    """Without padding. The stride must divide the kernel's size."""
    # Inside a loop, a CPU takes the gradient of a true convolution some twenty times more slowly.
    return (by_patches if on_cpu() else directly)(x, kernel, stride)


def directly(x: Array, kernel: Array, stride: int) -> Array:
    axes = ("NHWC", "HWIO", "NHWC")
    batch = jax.lax.conv_general_dilated(x[None], kernel, (stride,) * 2, "VALID", None, None, axes)
    return batch[0]


def by_patches(x: Array, kernel: Array, stride: int) -> Array:
    """The same as one matrix product, whose rows are made of whole blocks of ``stride`` pixels."""

    def blocks(x: Array) -> Array:
        rows, columns = (size // stride for size in x.shape[:2])
        x = x[: rows * stride, : columns * stride].reshape(rows, stride, columns, -1)
        return x.swapaxes(1, 2).reshape(rows, columns, -1)

    x, span = blocks(x), len(kernel) // stride
    rows, columns = (size - span + 1 for size in x.shape[:2])
    shifted = [x[i : i + rows, j : j + columns] for i, j in product(range(span), repeat=2)]
    return jnp.concatenate(shifted, axis=-1) @ blocks(kernel).reshape(-1, kernel.shape[-1])
