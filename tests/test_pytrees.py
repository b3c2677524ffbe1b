import itertools

import jax
import jax.numpy as jnp
from flax import serialization, struct

from fmrl_jax.incontext import ContextKernel, ContextLinear, ContextMean, Persistence
from fmrl_jax.pytrees import Node


class Scaled(Node):
    gain: jax.Array
    name: str = struct.field(pytree_node=False, default="x")
    bias: float = 0.0


def test_models_with_the_same_fields_never_share_a_compiled_program():
    models = Persistence(), ContextMean(), ContextLinear(), ContextKernel()
    for first, second in itertools.combinations(map(jax.tree.structure, models), 2):
        assert first != second
    assert jax.tree.structure(Persistence()) == jax.tree.structure(models[0])


def test_a_node_keeps_its_settings_and_names_its_leaves():
    node = Scaled(jnp.ones(2), "speed", 1.0)
    doubled = jax.jit(lambda node: jax.tree.map(lambda leaf: 2 * leaf, node))(node)
    assert (doubled.gain.tolist(), doubled.name, doubled.bias) == ([2, 2], "speed", 2)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(node)]
    assert paths == [".gain", ".bias"]
    assert jax.tree.structure(node) != jax.tree.structure(node.replace(name="other"))


def test_flax_serialises_a_node():
    found = serialization.from_bytes(
        Scaled(jnp.zeros(2)), serialization.to_bytes(Scaled(jnp.ones(2), bias=3.0))
    )
    assert (found.gain.tolist(), found.bias) == ([1, 1], 3)
