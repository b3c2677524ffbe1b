"""One training step of a linear adapter around TTM, beside the same in PyTorch."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.timing import beside_peers, show_speed
from benchmarks.speed.training import time_steps
from fmrl_jax.adapters import AdapterLearner, SeriesData
from fmrl_jax.data.series_windows import SeriesSplit
from fmrl_jax.jobs import ForecastConfig
from fmrl_jax.pretrained import load_series_model

SIZES = {"batch": 32, "channels": 7, "context": 512, "horizon": 96}
ROWS, STEPS = 4000, 6
PRODUCTS = 7.8e6
"""Multiplications in TTM's layers for one series. The backward pass has as many."""


@dataclass(frozen=True, kw_only=True)
class Unvalidated(AdapterLearner):
    """The peer does not validate either."""

    def validate(self, state: Any, hparams: Any, data: Any) -> tuple[Any, Any]:
        return state, {}


def run() -> dict[str, Any]:
    beside_peers()
    name, context, horizon = ForecastConfig.model, SIZES["context"], SIZES["horizon"]
    walks = np.random.default_rng(0).normal(size=(ROWS, SIZES["channels"])).cumsum(axis=0)
    values, model = (walks / walks.std(axis=0)).astype(np.float32), load_series_model(name)
    split = SeriesSplit(np.arange(ROWS) + 1, (0, 3000, 3500, ROWS), context, horizon)
    learner, data = Unvalidated(batch_size=SIZES["batch"]), SeriesData.of(model, values, split)
    flops = 4 * PRODUCTS * SIZES["batch"] * SIZES["channels"]
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "series.npy"), values)
        sizes = SIZES | {"model": name, "file": str(file)}
        result = time_steps(
            learner, data, {"learning_rate": 1e-3}, ["pytorch"], sizes, flops, STEPS
        )
        theirs = np.load(file)
    ours = np.stack([model(values[:rows].T, horizon).T for rows in (context, 100)])
    return result | {
        "sizes": SIZES | {"model": name},
        "largest_difference": abs(ours - theirs).max(),
    }


def show(result: dict[str, Any]) -> str:
    sizes = ", ".join(f"{name} {size}" for name, size in SIZES.items())
    difference = f"  The two forecasts differ by at most {result['largest_difference']:.1e}"
    return (
        show_speed(f"One step of a linear adapter around TTM: {sizes}", result) + "\n" + difference
    )
