"""One step of 32 runs of a small multi-step model, beside the same runs in PyTorch."""

from functools import partial
from typing import Any

from benchmarks.speed.timing import show_speed
from benchmarks.speed.training import PYTORCH, ensemble_sizes, time_work
from fmrl_jax.commands.bench.workloads import sweep


def run() -> dict[str, Any]:
    return time_work(partial(sweep, 64), [PYTORCH], ensemble_sizes, 100, their_steps=15)


def show(result: dict[str, Any]) -> str:
    return show_speed("One step of 32 runs of 2 x 64, batch 64, loss horizon 4", result)
