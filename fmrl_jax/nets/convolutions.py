"""Convolutions with ReLU, from one image to a vector."""

import math
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Layers = tuple[tuple[int, ...], ...]
"""Each layer's filters, their size and their stride, which divides the size."""


def usual_layers(shape: tuple[int, ...]) -> Layers:
    """Those of Mnih et al. 2015 or, for images too small for them, MinAtar's one."""
    return ((32, 8, 4), (64, 4, 2), (64, 3, 1)) if min(shape[1:]) >= 36 else ((16, 3, 1),)


def new_convolutions(key: PRNGKeyArray, channels: int, layers: Layers) -> dict[str, Any]:
    params = {}
    for index, (filters, size, _) in enumerate(layers):
        shape, limit = (size, size, channels, filters), math.sqrt(6 / (size * size * channels))
        kernel = limit * jax.random.uniform(jax.random.fold_in(key, index), shape, minval=-1)
        params[f"layer_{index}"], channels = {"kernel": kernel, "bias": jnp.zeros(filters)}, filters
    return params


def convolve(
    params: dict[str, Any], layers: Layers, image: Float[Array, "channels height width"]
) -> Float[Array, " features"]:
    x = jnp.moveaxis(image, 0, -1)
    # Inside a loop, a CPU takes the gradient of a true convolution some twenty times more slowly.
    apply = by_patches if jax.default_backend() == "cpu" else directly
    for index, (*_, stride) in enumerate(layers):
        layer = params[f"layer_{index}"]
        x = jax.nn.relu(apply(x, layer["kernel"], stride) + layer["bias"])
    return x.ravel()


def directly(x: Array, kernel: Array, stride: int) -> Array:
    axes = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x[None], kernel, (stride,) * 2, "VALID", None, None, axes)[
        0
    ]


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
