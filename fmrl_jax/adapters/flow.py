"""RealNVP's affine couplings (Dinh et al. 2017), on the last axis. They start as the identity."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.interfaces import Params
from fmrl_jax.nets.mlp import MLP

COUPLINGS = 2


def new_flow(key: PRNGKeyArray, size: int, hidden: tuple[int, ...]) -> tuple[Params, ...]:
    network = _network(size, hidden)
    return tuple(network.init(one, jnp.zeros(size)) for one in jax.random.split(key, COUPLINGS))


def flow_forward(params: Params, hidden: tuple[int, ...], x: Array) -> Array:
    for index, layer in enumerate(params):
        shift, log_scale = _coupling(layer, hidden, index, x)
        x = x * jnp.exp(log_scale) + shift
    return x


def flow_inverse(params: Params, hidden: tuple[int, ...], x: Array) -> Array:
    for index, layer in reversed(list(enumerate(params))):
        shift, log_scale = _coupling(layer, hidden, index, x)
        x = (x - shift) * jnp.exp(-log_scale)
    return x


def _coupling(layer: Params, hidden: tuple[int, ...], index: int, x: Array) -> tuple[Array, Array]:
    """The shift and log-scale of every other channel, from the channels between them."""
    kept = (np.arange(x.shape[-1]) + index) % 2 == 0
    outputs = _network(x.shape[-1], hidden).of_rows(layer, x * kept)
    shift, log_scale = jnp.split(outputs, 2, axis=-1)
    return shift * ~kept, jnp.tanh(log_scale) * ~kept


def _network(size: int, hidden: tuple[int, ...]) -> MLP:
    return MLP(hidden, 2 * size, skip=False)
