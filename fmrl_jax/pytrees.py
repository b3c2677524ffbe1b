"""The base of models and policies: a pytree that prints its shapes, and not its numbers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import serialization, struct

WIDTH = 100
MOST_NAMES = 6


class Node(struct.PyTreeNode, repr=False):
    """A frozen dataclass and pytree whose ``repr`` has a line for each field."""

    def __init_subclass__(cls, **options: Any) -> None:
        # Flax would call register_dataclass. JAX takes two such classes with like fields for one
        # structure, so about one process in a hundred would run one's compiled code for the other.
        dataclasses.dataclass(frozen=True, repr=False, **options)(cls)
        cls._flax_dataclass = True  # type: ignore[attr-defined]
        _register(cls)
        super().__init_subclass__()

    def __repr__(self) -> str:
        lines = [f"    {name}={_brief(value)}" for name, value in _fields(self).items()]
        shown = (line if len(line) < WIDTH else line[: WIDTH - 4] + "..." for line in lines)
        return "".join([f"{type(self).__name__}(\n", *(f"{line},\n" for line in shown), ")"])


def _register(kind: Any) -> None:
    """Make a dataclass a pytree whose structure holds its class, and let flax serialise it."""
    fields = dataclasses.fields(kind)
    traced = [x.name for x in fields if x.metadata.get("pytree_node", True)]
    static = [x.name for x in fields if x.name not in traced]
    keys = list(map(jax.tree_util.GetAttrKey, traced))

    def flatten(node: Node) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(node, x) for x in traced], tuple([getattr(node, x) for x in static])

    def with_keys(node: Node) -> tuple[list[Any], tuple[Any, ...]]:
        children, settings = flatten(node)
        return list(zip(keys, children, strict=True)), settings

    def unflatten(settings: tuple[Any, ...], children: Any) -> Node:
        return kind(**dict(zip(static + traced, (*settings, *children), strict=True)))

    def named(node: Node) -> dict[str, Any]:
        return {name: getattr(node, name) for name in traced}

    jax.tree_util.register_pytree_with_keys(kind, with_keys, unflatten, flatten)
    serialization.register_serialization_state(
        kind,
        lambda node: serialization.to_state_dict(named(node)),
        lambda node, state: node.replace(**serialization.from_state_dict(named(node), state)),
    )


def _fields(value: Any) -> dict[str, Any]:
    return {x.name: getattr(value, x.name) for x in dataclasses.fields(value) if x.repr}


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray | jax.Array | jax.ShapeDtypeStruct):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, tuple | list):
        items = [*map(_brief, value[:MOST_NAMES]), *["..."] * (len(value) > MOST_NAMES)]
        return f"({', '.join(items)}{',' * (len(value) == 1)})"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (f"{k}={_brief(x)}" for k, x in _fields(value).items() if x is not None)
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, Mapping):
        sizes = [np.size(leaf) for leaf in jax.tree.leaves(value)]
        return f"<{sum(sizes):,} numbers in {len(sizes)} arrays>"
    return getattr(value, "__qualname__", None) or " ".join(repr(value).split())
