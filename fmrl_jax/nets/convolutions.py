"""Convolutions with ReLU, from one image to a vector."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.backend.convolution import convolution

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
    for index, (*_, stride) in enumerate(layers):
        layer = params[f"layer_{index}"]
        x = jax.nn.relu(convolution(x, layer["kernel"], stride) + layer["bias"])
    return x.ravel()
