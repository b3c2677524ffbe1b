"""One step of 8 seeds of SAC on the pendulum, beside stable-baselines3 and rejax."""

from typing import Any

from benchmarks.speed.peers.environment import EACH_CORE
from benchmarks.speed.sac import BATCH, RANDOM_STEPS
from benchmarks.speed.timing import beside_peers, show_speed
from benchmarks.speed.training import best_use_of_cores, time_work
from fmrl_jax.commands.bench.workloads import WIDE_HIDDEN, sac

SEEDS = 8


def run() -> dict[str, Any]:
    beside_peers()
    sizes = {"hidden": WIDE_HIDDEN, "batch": BATCH, "random_steps": RANDOM_STEPS, "seeds": SEEDS}
    peers = [name + how for name in ("stable-baselines3", "rejax") for how in ("", EACH_CORE)]
    work = sac(BATCH, RANDOM_STEPS, SEEDS)
    return best_use_of_cores(time_work(work, peers, sizes, RANDOM_STEPS, 15))


def show(result: dict[str, Any]) -> str:
    return show_speed(
        f"One step and update of {SEEDS} seeds of SAC: 2 x 256, batch {BATCH}", result
    )
