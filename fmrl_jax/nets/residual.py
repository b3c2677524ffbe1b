"""A network of normalised residual blocks, as in SimBa (Lee et al. 2025)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.backend.columns import dense
from fmrl_jax.interfaces import Params
from fmrl_jax.nets.mlp import layer_norm


def new_residual(key: PRNGKeyArray, inputs: int, hidden: tuple[int, ...], outputs: int) -> Params:
    """The first of ``hidden`` is the width, and each later one adds a block of so many units."""
    (width, *blocks), keys = hidden, iter(jax.random.split(key, 2 * len(hidden)))

    def layer(inputs: int, outputs: int, gain: float) -> Params:
        kernel = (
            jax.random.uniform(next(keys), (inputs, outputs), minval=-1) * (gain / inputs) ** 0.5
        )
        return {"kernel": kernel, "bias": jnp.zeros(outputs)}

    # Without a bias, the norm would hide the size of the inputs.
    entry = layer(inputs, width, 3) | {"bias": jnp.linspace(-1, 1, width)}
    pairs = tuple((layer(width, units, 6), layer(units, width, 6)) for units in blocks)
    return {"entry": entry, "blocks": pairs, "head": layer(width, outputs, 0)}


def apply_residual(params: Params, inputs: Float[Array, " inputs *batch"]) -> Array:
    """The outputs for one example, or for columns. Untrained, they are 0."""
    x = dense(**params["entry"], x=inputs)
    for first, second in params["blocks"]:
        x += dense(**second, x=jax.nn.relu(dense(**first, x=layer_norm(x))))
    return dense(**params["head"], x=layer_norm(x))
