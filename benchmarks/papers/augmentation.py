"""Figures 4.6 and C.5 (Benechehab 2026): DICL-SAC on the pendulum, beside its control and SAC."""

from typing import Any

import numpy as np

from benchmarks.tables import show as show
from benchmarks.trained import returns, trained
from fmrl_jax.jobs import DiclSacConfig, SacConfig
from fmrl_jax.metrics.intervals import mean_interval

SHARED: dict[str, Any] = {"task": "pendulum", "steps": 10_000, "batch_size": 64, "seeds": 5}
"""Table C.2's length and batch."""
CASES = {
    "dicl-sac": DiclSacConfig(**SHARED),
    "dicl-sac-control": DiclSacConfig(**SHARED, model="real"),
    "sac-every-episode": SacConfig(**SHARED, update_every=200),
    "sac-every-step": SacConfig(**SHARED),
}


def _row(name: str) -> dict[str, Any]:
    result = trained(name, CASES[name])
    # The mean of a learning curve is higher the sooner the task is learned.
    areas = [np.mean(run["curve"]["values"]) for run in result["runs"]]
    row = {"case": name, "while_training": np.mean(areas)}
    return row | {"give_or_take": mean_interval(areas)[1] - np.mean(areas), **returns(result)}


def run() -> dict[str, Any]:
    return {"rows": [_row(name) for name in CASES]}
