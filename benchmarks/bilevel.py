"""One outer step of Figure 6.3's bilevel problem, beside the same in PyTorch."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import optax

from benchmarks.gaussian_task import HIDDEN, SIZE, gaussian_rows, reward_problem
from benchmarks.peers.environment import peer
from benchmarks.timing import ROUNDS, Turns, beside_peers, seconds, show_speed
from fmrl_jax.runs.stopwatch import Stopwatch

SIZES = {"rows": 256, "size": SIZE, "hidden": HIDDEN, "inner_steps": 50, "linear_steps": 10}
OUTER_STEPS = 20


def run() -> dict[str, Any]:
    beside_peers()
    problem, policy, reward = reward_problem()
    # Like the peer, it takes all its steps.
    problem = replace(problem, inner_tolerance=0, linear_tolerance=0)
    solve = jax.jit(partial(problem.minimise, optimiser=optax.adam(1e-2), steps=OUTER_STEPS))
    rows = jax.device_put(gaussian_rows(SIZES["rows"], 0))
    with peer("pytorch", SIZES) as theirs, Stopwatch() as stopwatch:
        turns = Turns({"pytorch": partial(theirs, OUTER_STEPS)})
        for _ in range(ROUNDS + 1):
            turns.add(seconds(lambda: solve(policy, reward, rows)) / OUTER_STEPS)
    # A gradient takes three products for each weight, and a Hessian's product twice as many.
    passes = 3 * SIZES["inner_steps"] + 6 * SIZES["linear_steps"]
    flops = 2 * passes * SIZES["rows"] * (3 * SIZE * HIDDEN + 2 * SIZE**2)
    return turns.result(flops, stopwatch.timing()["compile_s"], SIZES)


def show(result: dict[str, Any]) -> str:
    sizes = ", ".join(f"{name} {size}" for name, size in SIZES.items())
    return show_speed(f"One outer step of a bilevel solve: {sizes}", result)
