"""An iteration of PPO on the pendulum, at our default sizes, beside rejax."""

from functools import partial
from typing import Any

from benchmarks.speed.peers.environment import REJAX
from benchmarks.speed.peers.processes import Peer
from benchmarks.speed.timing import show_speed
from benchmarks.speed.training import time_work
from fmrl_jax.agents import prepare_agent
from fmrl_jax.commands.bench.measuring import Updates
from fmrl_jax.runs import Run

_SIZES = ("num_envs", "rollout_steps", "epochs", "minibatches", "hidden")


def iterations() -> Updates:
    learner: Any = prepare_agent("ppo", "pendulum").learner
    (first, second), rows = learner.hidden, learner.num_envs * learner.rollout_steps
    # Two networks take three products in each epoch. Acting and the targets take four more.
    flops = 2 * rows * (3 * first + first * second) * (6 * learner.epochs + 4)
    return Updates(learner, None, [Run()], flops)


def run() -> dict[str, Any]:
    def sizes(work: Updates) -> dict[str, Any]:
        return {name: getattr(work.learner, name) for name in _SIZES}

    return time_work(partial(iterations), [Peer("rejax_ppo_worker", REJAX, ("rejax",))], sizes, 20)


def show(result: dict[str, Any]) -> str:
    sizes = result["sizes"]
    steps = sizes["num_envs"] * sizes["rollout_steps"]
    title = f"An iteration of PPO, of {steps:,} steps: {steps / result['ours_s']:,.0f} a second"
    return show_speed(title, result)
