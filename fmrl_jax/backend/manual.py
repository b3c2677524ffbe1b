"""``jax.shard_map``, as every part of the library calls it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import PyTree


def shard_map(
    function: Callable[..., PyTree], *, mesh: Mesh, in_specs: PyTree, out_specs: PyTree
) -> Callable[..., PyTree]:
    """The function of each device's share of its arguments.

    An array without elements, such as the activations of a model that has none, is made anew on
    each device, whether it is an argument or closed over. The compiler of jax 0.11.2 dies of a
    segmentation fault if one is passed in.
    """

    def mapped(*arguments: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(arguments)
        specs = jax.tree.leaves(jax.tree.broadcast(in_specs, arguments))
        empty = {
            place: (NamedSharding(mesh, specs[place]).shard_shape(leaf.shape), leaf.dtype)
            for place, leaf in enumerate(leaves)
            if not np.size(leaf)
        }

        def on_device(*shares: PyTree) -> PyTree:
            whole = [jnp.zeros(*empty[i]) if i in empty else x for i, x in enumerate(shares)]
            return _without_empty_constants(function, jax.tree.unflatten(structure, whole))

        # MJX's loops start from constants, which the check takes for a change of type.
        return jax.shard_map(
            on_device, mesh=mesh, in_specs=tuple(specs), out_specs=out_specs, check_vma=False
        )(*(None if place in empty else leaf for place, leaf in enumerate(leaves)))

    mapped.__name__ = getattr(function, "__name__", mapped.__name__)
    return mapped


def _without_empty_constants(function: Callable[..., PyTree], arguments: PyTree) -> PyTree:
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    constants = [x if np.size(x) else jnp.zeros(x.shape, x.dtype) for x in traced.consts]
    results = jax.core.eval_jaxpr(traced.jaxpr, constants, *jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
