"""What the devices are, and the most that they can do."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.backend.precision import network_precision
from fmrl_jax.backend.process import available_cores


def seconds(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began


def matrix_peak() -> float:
    """The best rate of float32 products seen on all devices together, in FLOP/s.

    They have the networks' precision. On a GPU, "highest" is a slower unit.
    """
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "all"), jax.P("all"))

    @jax.jit
    @network_precision
    def products(x: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, 8, lambda _, y: y @ x, x)

    rates = []
    for size in (256, 512, 1024) if on_cpu() else (4096, 8192):
        shape = (jax.device_count(), size, size)
        x = jax.device_put(np.full(shape, 1 / size, np.float32), sharding)
        best = min(seconds(partial(products, x)) for _ in range(12))
        rates.append(8 * 2 * size * x.size / best)
    return max(rates)


def hardware() -> dict[str, Any]:
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "cores": available_cores(),
        "jax": jax.__version__,
    }
