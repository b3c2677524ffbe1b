"""One step of 32 runs of a small multi-step model, beside the same runs in PyTorch."""

from typing import Any

from benchmarks.speed.peers.environment import EACH_CORE
from benchmarks.speed.timing import beside_peers, show_speed
from benchmarks.speed.training import best_use_of_cores, time_ensemble
from fmrl_jax.commands.bench.workloads import sweep


def run() -> dict[str, Any]:
    beside_peers()
    peers = [name + how for name in ("pytorch", "pytorch-batched") for how in ("", EACH_CORE)]
    return best_use_of_cores(time_ensemble(sweep(64), peers))


def show(result: dict[str, Any]) -> str:
    return show_speed("One step of 32 runs of 2 x 64, batch 64, loss horizon 4", result)
