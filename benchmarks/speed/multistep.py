"""One step of the multi-step loss at the thesis's sizes, beside PyTorch, eager and compiled."""

from functools import partial
from typing import Any

from benchmarks.speed.timing import show_speed
from benchmarks.speed.training import PYTORCH, ensemble_sizes, time_work
from fmrl_jax.commands.bench.workloads import multistep


def run() -> dict[str, Any]:
    return time_work(partial(multistep, 64), [PYTORCH], ensemble_sizes, 20, their_steps=10)


def show(result: dict[str, Any]) -> str:
    return show_speed("One step of 8 members of 2 x 256, batch 64, loss horizon 10", result)
