"""One step of 8 seeds of SAC on the pendulum, beside stable-baselines3, sbx and rejax."""

from typing import Any

from benchmarks.speed.sac import BATCH, time_sac
from benchmarks.speed.timing import show_speed

SEEDS = 8


def run() -> dict[str, Any]:
    return time_sac(SEEDS, 15, 8)


def show(result: dict[str, Any]) -> str:
    return show_speed(
        f"One step and update of {SEEDS} seeds of SAC: 2 x 256, batch {BATCH}", result
    )
