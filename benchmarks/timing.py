"""What the speed benchmarks share: taking turns with a peer, and the device's matrix peak."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import jax
import numpy as np

from fmrl_jax.runs.process import available_cores

ROUNDS = 9
PAUSE = 0.2
"""Seconds for one side's idle threads to stop spinning before the other side starts."""


class Turns:
    """Times of ours and of the peers, taken in turn so that a busy machine slows both."""

    def __init__(self, peers: Mapping[str, Callable[[], float]]) -> None:
        self._peers = peers
        self._times: dict[str, list[float]] = {name: [] for name in ("ours", *peers)}

    def add(self, ours: float) -> None:
        """Record a time of ours, and give each peer its turn."""
        self._times["ours"].append(ours)
        for name, peer in self._peers.items():
            time.sleep(PAUSE)
            self._times[name].append(peer())
        time.sleep(PAUSE)

    def medians(self) -> dict[str, Any]:
        """The median times, without the first round, which compiles."""
        peers = {name: median(times[1:]) for name, times in self._times.items()}
        ours = peers.pop("ours")
        return {"ours_s": ours, "peers": peers, "speedup": {k: v / ours for k, v in peers.items()}}

    def result(self, flops: float, compile_s: float, sizes: Any) -> dict[str, Any]:
        """The medians, and how near ``flops`` in our time comes to the matrix peak."""
        medians, peak = self.medians(), matrix_peak()
        return medians | {
            "fraction_of_peak": flops / medians["ours_s"] / peak,
            "peak_gflops": peak / 1e9,
            "compile_s": compile_s,
            "sizes": sizes,
            "hardware": hardware(),
        }


def beside_peers() -> None:
    jax.config.update("jax_enable_compilation_cache", False)  # so that compile_s is a cold start's
    jax.config.update("jax_platforms", "cpu")  # where the peers run


def seconds(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began


def matrix_peak() -> float:
    """The best rate of float32 products seen on all devices together, in FLOP/s."""
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "all"), jax.P("all"))

    @jax.jit
    def products(x: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, 8, lambda _, y: jax.numpy.matmul(y, x, precision="highest"), x)

    rates = []
    for size in (256, 512, 1024) if jax.default_backend() == "cpu" else (4096, 8192):
        shape = (jax.device_count(), size, size)
        x = jax.device_put(np.full(shape, 1 / size, np.float32), sharding)
        best = min(seconds(lambda x=x: products(x)) for _ in range(12))  # type: ignore[misc]
        rates.append(8 * 2 * size * x.size / best)
    return max(rates)


def hardware() -> dict[str, Any]:
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "cores": available_cores(),
        "jax": jax.__version__,
    }


def show_speed(title: str, result: dict[str, Any]) -> str:
    ours, compiling = 1e3 * result["ours_s"], result["compile_s"]
    lines = [title, f"  {'ours':<16}{ours:9.2f} ms   (compiling: {compiling:.1f} s)"]
    for name, taken in result["peers"].items():
        lines.append(f"  {name:<16}{1e3 * taken:9.2f} ms   {taken / result['ours_s']:.2f} x ours")
    if result.get("fraction_of_peak") is not None:
        lines.append(f"  {result['fraction_of_peak']:.0%} of the matrix peak")
    return "\n".join(lines)
