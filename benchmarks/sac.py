"""One step of SAC on the pendulum, with its update, beside stable-baselines3 and sbx."""

from itertools import pairwise
from typing import Any

from benchmarks.timing import beside_peers, show_speed
from benchmarks.training import time_steps
from fmrl_jax.agents import SacLearner
from fmrl_jax.envs import make_env

HIDDEN, BATCH, RANDOM_STEPS = (256, 256), 256, 50
"""The peers' own default networks and batch."""
PASSES = 16
"""A layer's products in an update: 3 for the target, 6 for the critics and 7 for the actor."""


def run() -> dict[str, Any]:
    beside_peers()
    learner = SacLearner(
        env=make_env("pendulum"),
        hidden=HIDDEN,
        layer_norm=False,
        batch_size=BATCH,
        random_steps=RANDOM_STEPS,
        buffer_size=10**6,
    )
    sizes = {"hidden": HIDDEN, "batch": BATCH, "random_steps": RANDOM_STEPS}
    flops = 2 * PASSES * BATCH * sum(a * b for a, b in pairwise((4, *HIDDEN, 1)))
    return time_steps(learner, None, {}, ["stable-baselines3", "sbx"], sizes, flops)


def show(result: dict[str, Any]) -> str:
    return show_speed(f"One step and one update of SAC: 2 x 256, batch {BATCH}, one seed", result)
