"""One training step of a linear adapter around TTM, beside the same in PyTorch."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.peers.environment import GRANITE
from benchmarks.speed.peers.processes import Peer, peer_device
from benchmarks.speed.timing import show_speed
from benchmarks.speed.training import time_work
from fmrl_jax.adapters import AdapterLearner, SeriesData
from fmrl_jax.commands.bench.measuring import Updates
from fmrl_jax.data.series_windows import SeriesSplit
from fmrl_jax.jobs import ForecastConfig
from fmrl_jax.pretrained import load_series_model
from fmrl_jax.runs import Run

SIZES = {"batch": 32, "channels": 7, "context": 512, "horizon": 96}
ROWS, STEPS = 4000, 6
PRODUCTS = 7.8e6
"""Multiplications in TTM's layers for one series. The backward pass has as many."""


@dataclass(frozen=True, kw_only=True)
class Unvalidated(AdapterLearner):
    """The peer does not validate either."""

    def validate(self, state: Any, hparams: Any, data: Any) -> tuple[Any, Any]:
        return state, {}


def _series() -> np.ndarray:
    walks = np.random.default_rng(0).normal(size=(ROWS, SIZES["channels"])).cumsum(axis=0)
    return (walks / walks.std(axis=0)).astype(np.float32)


def work() -> Updates:
    bounds = 0, 3000, 3500, ROWS
    split = SeriesSplit(np.arange(ROWS) + 1, bounds, SIZES["context"], SIZES["horizon"])
    data = SeriesData.of(load_series_model(ForecastConfig.model), _series(), split)
    flops = 4 * PRODUCTS * SIZES["batch"] * SIZES["channels"]
    runs = [Run(0, {"learning_rate": 1e-3})]
    return Updates(Unvalidated(batch_size=SIZES["batch"]), data, runs, flops)


def run() -> dict[str, Any]:
    sizes, values = SIZES | {"model": ForecastConfig.model}, _series()
    # The code that torch 2.13 compiles from this model for a CPU corrupts its process's memory.
    ways = ("pytorch",) if peer_device() == "cpu" else ("pytorch", "torch.compile")
    peer = Peer("ttm_worker", GRANITE, ways, "batch")
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "series.npy"), values)
        result = time_work(
            partial(work), [peer], sizes | {"folder": folder}, STEPS, their_steps=STEPS // 2
        )
        theirs = np.load(Path(folder, "forecasts.npy"))
    model = load_series_model(ForecastConfig.model)
    ours = [model(values[:rows].T, SIZES["horizon"]).T for rows in (SIZES["context"], 100)]
    return result | {"sizes": sizes, "largest_difference": abs(np.stack(ours) - theirs).max()}


def show(result: dict[str, Any]) -> str:
    sizes = ", ".join(f"{name} {size}" for name, size in SIZES.items())
    difference = f"  The two forecasts differ by at most {result['largest_difference']:.1e}"
    return (
        show_speed(f"One step of a linear adapter around TTM: {sizes}", result) + "\n" + difference
    )
