"""One step of SAC on the pendulum, with its update, beside stable-baselines3, sbx and rejax."""

from functools import partial
from typing import Any

from benchmarks.speed.peers.environment import BASELINES, REJAX
from benchmarks.speed.peers.processes import Peer
from benchmarks.speed.timing import show_speed
from benchmarks.speed.training import time_work
from fmrl_jax.commands.bench.workloads import WIDE_HIDDEN, sac

BATCH, RANDOM_STEPS = 256, 10
"""The batch, like the networks, is the peers' own default."""


def time_sac(seeds: int, steps: int, their_steps: int) -> dict[str, Any]:
    """Our first round, which does not count, holds the random steps."""
    sizes = {"hidden": WIDE_HIDDEN, "batch": BATCH, "random_steps": RANDOM_STEPS, "seeds": seeds}
    several = seeds > 1
    divides = "seeds" if several else None
    peers = [
        Peer("sac_worker", BASELINES, ("stable-baselines3", "sbx"), divides),
        Peer(
            "rejax_worker", REJAX, ("rejax, one at a time", *["rejax, batched"] * several), divides
        ),
    ]
    work = partial(sac, BATCH, RANDOM_STEPS, seeds)
    return time_work(work, peers, sizes, steps, their_steps=their_steps)


def run() -> dict[str, Any]:
    return time_sac(1, 60, 30)


def show(result: dict[str, Any]) -> str:
    return show_speed(f"One step and one update of SAC: 2 x 256, batch {BATCH}, one seed", result)
