"""One action of CEM in a Gaussian ensemble, beside mbrl-lib."""

from functools import partial
from typing import Any

from benchmarks.speed.peers.environment import TORCH
from benchmarks.speed.peers.processes import Peer
from benchmarks.speed.timing import show_speed
from benchmarks.speed.training import MBRL_WAYS, time_work
from fmrl_jax.commands.bench.workloads import ACTIONS, OBSERVATIONS, PETS_HIDDEN, PLANNING, planning

SIZES = {"candidates": 350} | PLANNING
MBRL = Peer("mbrl_worker", TORCH, MBRL_WAYS, "candidates")


def run() -> dict[str, Any]:
    sizes = SIZES | {"hidden": PETS_HIDDEN, "obs": OBSERVATIONS, "act": ACTIONS}
    return time_work(partial(planning, SIZES["candidates"]), [MBRL], sizes, 2, their_steps=1)


def show(result: dict[str, Any]) -> str:
    sizes = ", ".join(f"{name} {size}" for name, size in SIZES.items())
    return show_speed(f"One action of CEM: {sizes}", result)
