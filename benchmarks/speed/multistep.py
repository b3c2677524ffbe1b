"""One step of the multi-step loss at the thesis's sizes, beside PyTorch, eager and compiled."""

from typing import Any

from benchmarks.speed.timing import beside_peers, show_speed
from benchmarks.speed.training import time_ensemble
from fmrl_jax.commands.bench.workloads import multistep


def run() -> dict[str, Any]:
    beside_peers()
    return time_ensemble(
        multistep(64), ["pytorch", "pytorch-batched", "torch.compile", "torch.compile-batched"]
    )


def show(result: dict[str, Any]) -> str:
    return show_speed("One step of 8 members of 2 x 256, batch 64, loss horizon 10", result)
