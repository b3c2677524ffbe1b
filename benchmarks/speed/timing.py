"""What the speed benchmarks share: taking turns with a peer."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import jax

from fmrl_jax.commands.bench.device import hardware as hardware
from fmrl_jax.commands.bench.device import matrix_peak as matrix_peak
from fmrl_jax.commands.bench.device import seconds as seconds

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


def show_speed(title: str, result: dict[str, Any]) -> str:
    ours, compiling = 1e3 * result["ours_s"], result["compile_s"]
    lines = [title, f"  {'ours':<24}{ours:9.2f} ms   (compiling: {compiling:.1f} s)"]
    for name, taken in result["peers"].items():
        lines.append(f"  {name:<24}{1e3 * taken:9.2f} ms   {taken / result['ours_s']:.2f} x ours")
    if result.get("fraction_of_peak") is not None:
        lines.append(f"  {result['fraction_of_peak']:.0%} of the matrix peak")
    return "\n".join(lines)
