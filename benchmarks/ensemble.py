"""One likelihood step of a Gaussian ensemble, beside mbrl-lib."""

from typing import Any

from benchmarks.timing import show_speed
from benchmarks.training import time_learner
from fmrl_jax.dynamics import EnsembleLearner


def _time(members: int) -> dict[str, Any]:
    learner = EnsembleLearner(
        members=members, hidden=(200,) * 4, loss="nll", batch_size=256, patience=10**6
    )
    return time_learner(learner, ["mbrl-lib"])


def run() -> dict[str, Any]:
    return _time(8) | {"seven_members": _time(7)}


def show(result: dict[str, Any]) -> str:
    return "\n".join(
        show_speed(f"One step of {part['sizes']['members']} members of 4 x 200, batch 256", part)
        for part in (result, result["seven_members"])
    )
