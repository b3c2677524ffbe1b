"""One step of the multi-step loss at the thesis's sizes, beside eager PyTorch."""

from typing import Any

from benchmarks.timing import show_speed
from benchmarks.training import time_learner
from fmrl_jax.dynamics import EnsembleLearner


def run() -> dict[str, Any]:
    learner = EnsembleLearner(
        members=8, hidden=(256, 256), loss_horizon=10, batch_size=64, patience=10**6
    )
    return time_learner(learner, ["pytorch", "pytorch-batched"])


def show(result: dict[str, Any]) -> str:
    return show_speed("One step of 8 members of 2 x 256, batch 64, loss horizon 10", result)
