"""One action of CEM in a Gaussian ensemble, beside mbrl-lib."""

from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.environment import peer
from benchmarks.timing import ROUNDS, Turns, beside_peers, seconds, show_speed
from benchmarks.training import ACTIONS, OBSERVATIONS, random_data
from fmrl_jax.dynamics import EnsembleLearner, Simulation
from fmrl_jax.planning import MPC, cem
from fmrl_jax.runs.stopwatch import Stopwatch

HIDDEN = (200,) * 4
SIZES = {"rounds": 5, "candidates": 350, "horizon": 15, "particles": 5, "members": 5}
ACTIONS_TIMED = 3


def _reward(observation: jax.Array, action: jax.Array, following: jax.Array) -> jax.Array:
    return following[0] - 0.1 * jnp.sum(action**2)


def run() -> dict[str, Any]:
    beside_peers()
    key, data = jax.random.key(0), random_data()
    learner = EnsembleLearner(
        members=SIZES["members"], hidden=HIDDEN, loss="nll", rollout="sampled"
    )
    model = jax.device_put(learner.export(learner.init(key, {}, data)))
    planner = partial(cem, candidates=SIZES["candidates"], rounds=SIZES["rounds"])
    bounds = -jnp.ones(ACTIONS), jnp.ones(ACTIONS)
    policy = MPC(Simulation(model, _reward), *bounds, SIZES["horizon"], planner, SIZES["particles"])

    def act() -> None:
        memory = policy.reset(key)
        for _ in range(ACTIONS_TIMED):
            memory, action = policy.act(key, memory, np.zeros(OBSERVATIONS, np.float32))
            np.asarray(action)

    sizes = SIZES | {"hidden": HIDDEN, "obs": OBSERVATIONS, "act": ACTIONS}
    with peer("mbrl-lib", sizes) as theirs, Stopwatch() as stopwatch:
        turns = Turns({"mbrl-lib": partial(theirs, ACTIONS_TIMED)})
        for _ in range(ROUNDS + 1):
            turns.add(seconds(act) / ACTIONS_TIMED)
    weights = sum(a * b for a, b in pairwise((OBSERVATIONS + ACTIONS, *HIDDEN, 2 * OBSERVATIONS)))
    steps = SIZES["rounds"] * SIZES["candidates"] * SIZES["horizon"] * SIZES["particles"]
    return turns.result(2 * weights * steps, stopwatch.timing()["compile_s"], sizes)


def show(result: dict[str, Any]) -> str:
    sizes = ", ".join(f"{name} {size}" for name, size in SIZES.items())
    return show_speed(f"One action of CEM: {sizes}", result)
