"""The base of models and policies: a pytree that prints its shapes, and not its numbers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import struct

WIDTH = 100
MOST_NAMES = 6


class Node(struct.PyTreeNode, repr=False):
    """A frozen dataclass and pytree whose ``repr`` has a line for each field."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(repr=False, **options)

    def __repr__(self) -> str:
        lines = [f"    {name}={_brief(value)}" for name, value in _fields(self).items()]
        shown = (line if len(line) < WIDTH else line[: WIDTH - 4] + "..." for line in lines)
        return "".join([f"{type(self).__name__}(\n", *(f"{line},\n" for line in shown), ")"])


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
