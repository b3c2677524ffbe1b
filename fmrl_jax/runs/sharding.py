"""How runs and their members are laid out over devices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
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

    def device_bytes(self, shapes: Any, specs: Any) -> int:
        """What one device holds of a tree with these padded shapes."""

        def one(spec: PartitionSpec, leaf: jax.ShapeDtypeStruct) -> int:
            share = NamedSharding(self.mesh, spec).shard_shape(leaf.shape)
            return math.prod(share) * leaf.dtype.itemsize

        return sum(jax.tree.leaves(_map_prefix(one, specs, shapes)))


def state_specs(member_axes: Any) -> Any:
    """The specs of a batch of states, from a learner's declaration of its members."""
    return jax.tree.map(
        lambda axis: BY_RUN if axis is None else BY_MEMBER, member_axes, is_leaf=lambda x: x is None
    )


def count_members(state: Any, specs: Any) -> int:
    """How many members one run's state holds; one if it declares none."""
    sizes = _map_prefix(lambda spec, leaf: leaf.shape[0] if len(spec) > 1 else 1, specs, state)
    return max(jax.tree.leaves(sizes), default=1)


def own_members(state: Any, specs: Any) -> Any:
    """Inside ``shard_map``, this device's share of one run's state, padded as by ``place``."""
    devices = jax.lax.axis_size(MEMBER_AXIS)

    def one(spec: PartitionSpec, leaf: jax.Array) -> jax.Array:
        if len(spec) == 1 or devices == 1:
            return leaf
        each = math.ceil(len(leaf) / devices)
        return leaf[(each * jax.lax.axis_index(MEMBER_AXIS) + jnp.arange(each)) % len(leaf)]

    return _map_prefix(one, specs, state)


def _map_prefix(function: Callable[[PartitionSpec, Any], Any], specs: Any, tree: Any) -> Any:
    return jax.tree.map(
        lambda spec, branch: jax.tree.map(lambda leaf: function(spec, leaf), branch),
        specs,
        tree,
        is_leaf=lambda node: isinstance(node, PartitionSpec),
    )
