"""From what a user names or passes as a network to a checked ``DynamicsNetwork``."""

from numbers import Integral
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fmrl_jax.capabilities import follows, missing_members
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.dynamics.context import HasHistory
from fmrl_jax.dynamics.coordinates import Coordinates, action_size
from fmrl_jax.dynamics.member import bind
from fmrl_jax.dynamics.networks.transferred import Transferred
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.interfaces import DynamicsNetwork
from fmrl_jax.registry import NETWORKS, Given, import_named, instantiate
from fmrl_jax.settings import RANGES, check_range

DEFAULT_NAMES = ("auto", "mlp")
"""These stand for an ``MLP`` whose sizes are settings of their own."""


def make_network(network: object) -> DynamicsNetwork | None:
    """The network that a name, ``MODULE:NAME``, a class, a function or a flax module stands for.

    None stands for the default, as ``auto`` and ``mlp`` do.
    """
    if isinstance(network, str):
        name = network.strip().lower()
        if name in DEFAULT_NAMES:
            return None
        if isinstance(network, Given) or (":" in network and network not in NETWORKS):
            network = import_named("network", network)
        elif network in NETWORKS or name in NETWORKS:
            network = NETWORKS[network if network in NETWORKS else name]
        else:
            raise InputError(
                f"`network` is {network!r}. Choose auto, {', '.join(NETWORKS)}, or MODULE:NAME "
                "for your own."
            )
    if network is None:
        return None
    if not _from_flax(network):
        network = instantiate("network", network, DynamicsNetwork)
    if _from_flax(network):
        from fmrl_jax.dynamics.networks.flax_module import FlaxNetwork

        linen = isinstance(network, type) and issubclass(network, nn.Module)
        module: Any = instantiate("network", network, nn.Module) if linen else network
        network = FlaxNetwork(module, module.history if follows(module, HasHistory) else 1)
    return _checked(network)


def check_network(network: DynamicsNetwork, schema: Schema) -> None:
    """Refuse, without compiling, a network that fails on these columns or gives other shapes."""
    size, name = len(schema.observations), name_of(network)
    try:
        first, second, observation = jax.eval_shape(lambda: _trial(network, schema)[1:])
    except InputError:
        raise
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"The network {name} failed on {size} observations and {action_size(schema)} "
            f"actions ({reason_of(error, with_type=True)}). Write it in jax.numpy, for one example."
        ) from error
    if observation.shape != (size,):
        raise InputError(
            f"The network {name} gives an observation of shape {observation.shape}, and the data's "
            f"have {(size,)}. Return the state and one observation from its step."
        )
    shapes = [jax.tree.map(lambda x: (x.shape, x.dtype), state) for state in (first, second)]
    if jax.tree.flatten(shapes[0]) != jax.tree.flatten(shapes[1]):
        raise InputError(
            f"The step of the network {name} changes the structure, shapes or types of its state. "
            "Keep those that its encode gives."
        )


def network_fingerprint(given: object, schema: Schema) -> list[float] | None:
    """Numbers that change when a network's code does, or None for the default network.

    They are what it computes from fixed weights and rows. The last is the size of its first
    weights, which matters to training alone.
    """
    if (network := make_network(given)) is None:
        return None
    check_network(network, schema)

    def numbers() -> jax.Array:
        params, _, _, observation = _trial(network, schema)
        weights = jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, jax.tree.leaves(params))])
        sizes = jnp.array([network.history, weights.size], float)
        return jnp.concatenate([sizes, observation[:16], jnp.linalg.norm(weights)[None]])

    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(numbers)()).tolist()


def name_of(network: DynamicsNetwork) -> str:
    """Its name in the registry, or else ``MODULE:NAME`` of its class."""
    if isinstance(network, Transferred):
        return name_of(network.network)
    parts = [network, network.module] if follows(network, WrapsModule) else [network]
    names = (NETWORKS.name_of(one) for part in parts for one in (part, type(part)))
    return next(filter(None, names), str(Given(parts[-1])))


class WrapsModule(Protocol):
    """A network that is known by the flax module inside it."""

    @property
    def module(self) -> object: ...


def _trial(network: DynamicsNetwork, schema: Schema) -> tuple[Any, ...]:
    """Its first weights; and with fixed others, its first and third state and observation."""

    def wave(*shape: int, phase: int = 0) -> jax.Array:
        return jnp.asarray(np.sin(1.0 + phase + np.arange(np.prod(shape)) ** 2).reshape(shape))

    size, act_size, history = len(schema.observations), action_size(schema), network.history
    bound = bind(network, Coordinates.neutral(size))
    params = bound.init(jax.random.key(0), size, act_size)
    leaves, structure = jax.tree.flatten(params)
    if not all(jnp.issubdtype(jnp.result_type(leaf), jnp.floating) for leaf in leaves):
        raise TypeError("its weights must all be arrays of floats")
    fixed = jax.tree.unflatten(
        structure,
        (
            wave(*np.shape(leaf), phase=place) / (2 * np.sqrt(max((*np.shape(leaf), 1))))
            for place, leaf in enumerate(leaves)
        ),
    )
    rows = wave(history, size), wave(history - 1, act_size, phase=1), jnp.ones(history, bool)
    first = state = bound.encode(fixed, *rows)
    for action in wave(2, act_size, phase=2):
        state, observation = bound.step(fixed, state, action)
    return params, first, state, observation


def _from_flax(value: object) -> bool:
    """Whether it is a module of linen or nnx, or the class of one, without importing nnx."""
    kind = value if isinstance(value, type) else type(value)
    return any(
        base.__name__ == "Module" and base.__module__.startswith("flax.") for base in kind.__mro__
    )


def _checked(network: Any) -> DynamicsNetwork:
    name = Given(network)
    if missing := missing_members(network, DynamicsNetwork):
        raise InputError(
            f"`network` {name} has no {' or '.join(missing)}. A DynamicsNetwork has history, "
            "init, encode and step."
        )
    try:
        hash(network)
    except TypeError as error:
        raise InputError(
            f"`network` {name} is not hashable ({reason_of(error)}). Make it a frozen dataclass "
            "that holds sizes in tuples, and no weights."
        ) from error
    if not isinstance(network.history, Integral):
        raise InputError(f"The history of {name} is {network.history!r}. Give a whole number.")
    check_range(f"The history of {name}", int(network.history), *RANGES["history"])
    return network
