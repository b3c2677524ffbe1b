"""How a folder refers to an ensemble's network, which is code and so is never stored."""

import dataclasses
from typing import Any

import jax
import numpy as np

from fmrl_jax.data.trajectories import Schema
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.member import new_params
from fmrl_jax.dynamics.networks.lookup import make_network, name_of, network_fingerprint
from fmrl_jax.dynamics.networks.mlp import MLP
from fmrl_jax.dynamics.networks.transferred import Transferred
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import DynamicsNetwork, Params
from fmrl_jax.registry import NETWORKS
from fmrl_jax.settings import same_fingerprint


def describe_network(
    network: DynamicsNetwork, params: Params, schema: Schema
) -> tuple[Any, Params]:
    """What stands for the network in a folder, and its weights as they are stored.

    A registered dataclass is known by its name and fields, and any other network by its name and
    a fingerprint. Their weights may be any pytree, so they are stored by their paths in it.
    """
    return _describe(network, schema), params if type(network) is MLP else _by_path(params)


def _describe(network: DynamicsNetwork, schema: Schema) -> Any:
    if type(network) is MLP:
        return network
    if isinstance(network, Transferred):
        own = {x.name: getattr(network, x.name) for x in dataclasses.fields(network)}
        return own | {"network": _describe(network.network, network.source.schema)}
    described: dict[str, Any] = {"name": name_of(network)}
    if (sizes := _sizes(network)) is not None:
        described["sizes"] = sizes
    else:
        described["fingerprint"] = tuple(network_fingerprint(network, schema) or ())[:-1]
    return described


def restore_network(
    described: Any, params: Params, coordinates: Coordinates, given: object
) -> tuple[DynamicsNetwork, Params]:
    """The network and its weights again. Only the registry or the caller supplies the code."""
    if isinstance(described, MLP):
        return described, params
    network = _restore(described, coordinates.schema, given)
    like = jax.eval_shape(lambda: new_params(jax.random.key(0), network, coordinates))
    shapes = {path: leaf.shape for path, leaf in _by_path(like).items()}
    if shapes != {path: np.shape(leaf)[1:] for path, leaf in params.items()}:
        while "source" in described:
            described = described["network"]
        raise _another(described["name"], network)
    return network, jax.tree.unflatten(jax.tree.structure(like), [params[path] for path in shapes])


def _restore(described: Any, schema: Schema, given: object) -> DynamicsNetwork:
    if isinstance(described, MLP):
        return described
    if "source" in described:
        inner = _restore(described["network"], described["source"].schema, given)
        return Transferred(**described | {"network": inner})
    name, network = described["name"], None
    if name in NETWORKS:
        sizes = described.get("sizes")
        network = make_network(name if sizes is None else NETWORKS[name](**sizes))
    if network is None or (given is not None and "fingerprint" in described):
        network = make_network(given) or network
    if network is None:
        raise InputError(
            f"This model needs the code of its network, {name}, which a folder does not store. "
            "Give it again as `network`, by MODULE:NAME or in Python as the object."
        )
    if "fingerprint" in described and not same_fingerprint(
        described["fingerprint"], (network_fingerprint(network, schema) or ())[:-1]
    ):
        raise _another(name, network)
    return network


def _another(name: str, network: DynamicsNetwork) -> InputError:
    return InputError(
        f"The weights were trained in {name}, and {name_of(network)} as it is now has other "
        "shapes or computes something else. Give `network` the code that was trained."
    )


def _sizes(network: Any) -> dict[str, Any] | None:
    """The fields of a registered dataclass, if they are plain values."""
    if not (NETWORKS.name_of(type(network)) and dataclasses.is_dataclass(network)):
        return None
    sizes = {x.name: getattr(network, x.name) for x in dataclasses.fields(network) if x.init}
    plain = all(isinstance(leaf, int | float | str) for leaf in jax.tree.leaves(sizes))
    return sizes if plain else None


def _by_path(params: Params) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(params)}
