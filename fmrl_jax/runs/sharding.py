"""How runs and their members are laid out over devices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fmrl_jax.backend.batching import MEMBER_AXIS

BY_RUN = PartitionSpec("runs")
BY_MEMBER = PartitionSpec("runs", MEMBER_AXIS)
SHARED = PartitionSpec()


@dataclass(frozen=True)
class Layout:
    """A grid of devices with runs along one side and members along the other.

    Where either does not divide among its devices, it is padded with copies, which are dropped
    on the way out. The layout changes no result, but for the rounding of ``mean_of_parts``.
    """

    mesh: Mesh
    runs: int
    members: int

    @classmethod
    def choose(cls, runs: int, members: int, devices: Sequence[Any]) -> "Layout":
        """The grid that gives the busiest device the least work, on the fewest devices."""
        shapes = [
            (rows, columns)
            for rows in range(min(runs, len(devices)), 0, -1)
            for columns in range(1, min(members, len(devices) // rows) + 1)
        ]
        shape = min(
            shapes, key=lambda s: (math.ceil(runs / s[0]) * math.ceil(members / s[1]), math.prod(s))
        )
        grid = np.array(devices[: math.prod(shape)]).reshape(shape)
        return cls(Mesh(grid, ("runs", MEMBER_AXIS)), runs, members)

    def place(self, tree: Any, specs: Any) -> Any:
        """Pad a tree and put it on the devices. ``specs`` is a prefix of the tree."""

        def one(spec: PartitionSpec, leaf: Any) -> jax.Array:
            for axis, (name, size) in enumerate(zip(spec, (self.runs, self.members), strict=False)):
                if padding := -size % self.mesh.shape[name]:
                    leaf = leaf[(slice(None),) * axis + (np.arange(size + padding) % size,)]
            return jax.device_put(leaf, NamedSharding(self.mesh, spec))

        return _map_prefix(one, specs, tree)

    def fetch(self, tree: Any, specs: Any) -> Any:
        """A copy of a placed tree on the host, without its padding."""

        def one(spec: PartitionSpec, leaf: jax.Array) -> Any:
            real = (slice(self.runs), slice(self.members))[: len(spec)]
            if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                bits: Any = np.array(jax.device_get(jax.random.key_data(leaf)))[real]
                return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(leaf))
            return np.array(jax.device_get(leaf))[real]

        return _map_prefix(one, specs, tree)


def state_specs(member_axes: Any) -> Any:
    """The specs of a batch of states, from a learner's declaration of its members."""
    return jax.tree.map(
        lambda axis: BY_RUN if axis is None else BY_MEMBER, member_axes, is_leaf=lambda x: x is None
    )


def count_members(states: Any, specs: Any) -> int:
    """How many members each state of a batch holds; one if it declares none."""
    sizes = _map_prefix(lambda spec, leaf: leaf.shape[1] if len(spec) > 1 else 1, specs, states)
    return max(jax.tree.leaves(sizes), default=1)


def _map_prefix(function: Callable[[PartitionSpec, Any], Any], specs: Any, tree: Any) -> Any:
    return jax.tree.map(
        lambda spec, branch: jax.tree.map(lambda leaf: function(spec, leaf), branch),
        specs,
        tree,
        is_leaf=lambda node: isinstance(node, PartitionSpec),
    )
