"""One action of CEM in a Gaussian ensemble, beside mbrl-lib."""

from typing import Any

from benchmarks.speed.timing import beside_peers, show_speed
from benchmarks.speed.training import time_work
from fmrl_jax.commands.bench.workloads import ACTIONS, OBSERVATIONS, PETS_HIDDEN, PLANNING, planning

SIZES = {"candidates": 350} | PLANNING
ACTIONS_TIMED = 3


def run() -> dict[str, Any]:
    beside_peers()
    sizes = SIZES | {"hidden": PETS_HIDDEN, "obs": OBSERVATIONS, "act": ACTIONS}
    work = planning(SIZES["candidates"])
    return time_work(work, ["mbrl-lib"], sizes, ACTIONS_TIMED, ACTIONS_TIMED)


def show(result: dict[str, Any]) -> str:
    sizes = ", ".join(f"{name} {size}" for name, size in SIZES.items())
    return show_speed(f"One action of CEM: {sizes}", result)
