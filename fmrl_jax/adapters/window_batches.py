"""Running a model over many windows: a batch at a time, on all devices, with one program."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any

import jax
import numpy as np

SERIES_ON_A_CORE, SERIES_ON_AN_ACCELERATOR = 28, 4096
"""Taken at once. On a CPU, more would leave the cache."""
_PARTS = 4


def at_once(channels: int) -> int:
    cpu = jax.default_backend() == "cpu"
    return max((SERIES_ON_A_CORE if cpu else SERIES_ON_AN_ACCELERATOR) // channels, 1)


def over_windows(
    function: Callable[[Any, Any], Any],
    shared: Any,
    windows: np.ndarray,
    channels: int,
    inputs: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Iterator[Any]:
    """``function(shared, inputs(some windows))`` for one batch after another, on the host."""
    devices = tuple(jax.local_devices())
    shape = len(devices) * _PARTS, at_once(channels)
    sharding, program = _program(function, devices)
    shared = jax.device_put(shared, sharding.update(spec=jax.P()))
    for first in range(0, len(windows), size := shape[0] * shape[1]):
        batch = inputs(np.resize(windows[first : first + size], size))
        found = program(shared, jax.device_put(batch.reshape(*shape, *batch.shape[1:]), sharding))
        found = jax.tree.map(
            lambda x: np.asarray(x).reshape(shape[0] * shape[1], *x.shape[2:]), found
        )
        yield jax.tree.map(itemgetter(slice(len(windows) - first)), found)


@lru_cache(maxsize=8)
def _program(function: Callable[[Any, Any], Any], devices: tuple[Any, ...]) -> tuple[Any, Any]:
    mesh, by_window = jax.sharding.Mesh(devices, "windows"), jax.P("windows")

    def mapped(shared: Any, parts: Any) -> Any:
        return jax.lax.map(lambda part: function(shared, part), parts)

    specs: Any = {"in_specs": (jax.P(), by_window), "out_specs": by_window}
    sharded = jax.shard_map(mapped, mesh=mesh, check_vma=False, **specs)
    return jax.NamedSharding(mesh, by_window), jax.jit(sharded)
