"""One step of SAC on the pendulum, with its update, beside stable-baselines3 and sbx."""

from typing import Any

from benchmarks.speed.timing import beside_peers, show_speed
from benchmarks.speed.training import time_work
from fmrl_jax.commands.bench.workloads import WIDE_HIDDEN, sac

BATCH, RANDOM_STEPS = 256, 50
"""The batch, like the networks, is the peers' own default."""


def run() -> dict[str, Any]:
    beside_peers()
    sizes = {"hidden": WIDE_HIDDEN, "batch": BATCH, "random_steps": RANDOM_STEPS}
    return time_work(sac(BATCH, RANDOM_STEPS), ["stable-baselines3", "sbx"], sizes)


def show(result: dict[str, Any]) -> str:
    return show_speed(f"One step and one update of SAC: 2 x 256, batch {BATCH}, one seed", result)
