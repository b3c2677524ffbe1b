"""Running a model over many windows: a batch at a time, on all devices, with one program."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Array, PyTree

from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.backend.manual import shard_map

SERIES_ON_A_CORE, SERIES_ON_AN_ACCELERATOR = 28, 4096
"""Taken at once. On a CPU, more would leave the cache."""
_PARTS = 4


def at_once(channels: int) -> int:
    """How many windows of so many series one device takes at once."""
    return max((SERIES_ON_A_CORE if on_cpu() else SERIES_ON_AN_ACCELERATOR) // channels, 1)


def over_windows(
    function: Callable[[PyTree, Array], PyTree],
    shared: PyTree,
    windows: np.ndarray,
    channels: int,
    inputs: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Iterator[PyTree]:
    """``function(shared, inputs(some windows))`` for one batch after another, on the host."""
    devices = tuple(jax.local_devices())
    shape = _batch_shape(len(windows), channels, len(devices))
    sharding, program = _program(function, devices)
    shared = jax.device_put(shared, sharding.update(spec=jax.P()))
    for first in range(0, len(windows), size := shape[0] * shape[1]):
        batch = inputs(np.resize(windows[first : first + size], size))
        found = program(shared, jax.device_put(batch.reshape(*shape, *batch.shape[1:]), sharding))
        found = jax.tree.map(
            lambda x: np.asarray(x).reshape(shape[0] * shape[1], *x.shape[2:]), found
        )
        yield jax.tree.map(itemgetter(slice(len(windows) - first)), found)


def _batch_shape(windows: int, channels: int, devices: int) -> tuple[int, int]:
    """The parts of a batch, and the windows in each. The last batch is padded with repeats."""
    if on_cpu():  # Its parts are small, and one shape spares it compiling.
        return devices * _PARTS, at_once(channels)
    batches = max(math.ceil(windows / (devices * at_once(channels))), 1)
    return devices, max(math.ceil(windows / (devices * batches)), 1)


@lru_cache(maxsize=8)
def _program(
    function: Callable[[PyTree, Array], PyTree], devices: tuple[jax.Device, ...]
) -> tuple[jax.NamedSharding, Callable[[PyTree, Array], PyTree]]:
    mesh, by_window = jax.sharding.Mesh(devices, "windows"), jax.P("windows")

    def mapped(shared: PyTree, parts: Array) -> PyTree:
        return jax.lax.map(lambda part: function(shared, part), parts)

    sharded = shard_map(mapped, mesh=mesh, in_specs=(jax.P(), by_window), out_specs=by_window)
    return jax.NamedSharding(mesh, by_window), jax.jit(sharded)
