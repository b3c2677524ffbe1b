"""Timing a step of training, through the runner and the learners that the commands use."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks.speed.peers.environment import EACH_CORE, peer, peer_on_each_core
from benchmarks.speed.timing import ROUNDS, Turns
from fmrl_jax.commands.bench.measuring import Calls, Updates, time_rounds
from fmrl_jax.commands.bench.workloads import ACTIONS, OBSERVATIONS
from fmrl_jax.runs import Run
from fmrl_jax.runs.stopwatch import Stopwatch

STEPS = 100


def time_ensemble(work: Updates, peers: Sequence[str]) -> dict[str, Any]:
    """Seconds for one step of all members, with sampling, logging and validation included."""
    learner: Any = work.learner
    sizes = {
        "members": learner.members * len(work.runs),
        "hidden": learner.hidden,
        "batch": learner.batch_size,
        "horizon": learner.loss_horizon,
        "obs": OBSERVATIONS,
        "act": ACTIONS,
    }
    return time_work(work, peers, sizes)


def time_steps(
    learner: Any,
    data: Any,
    hparams: Any,
    peers: Sequence[str],
    sizes: Any,
    flops: float,
    chunk: int,
) -> dict[str, Any]:
    """The runner's chunks of any learner."""
    return time_work(
        Updates(learner, data, [Run(0, hparams)], flops), peers, sizes, chunk, chunk // 2
    )


def best_use_of_cores(result: dict[str, Any]) -> dict[str, Any]:
    """A peer timed as one process, and as one on each core, counts with the better of the two."""
    times = result["peers"]
    best = {
        name: min(taken, times.get(name + EACH_CORE, taken))
        for name, taken in times.items()
        if not name.endswith(EACH_CORE)
    }
    speedup = {name: taken / result["ours_s"] for name, taken in best.items()}
    return result | {"peers": best, "speedup": speedup, "arrangements": times}


def time_work(
    work: Updates | Calls,
    peers: Sequence[str],
    sizes: Any,
    repeats: int = STEPS,
    their_steps: int = STEPS // 2,
) -> dict[str, Any]:
    """Rounds of our work, taking turns with the peers."""
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(
                peer_on_each_core(name.removesuffix(EACH_CORE), sizes)
                if name.endswith(EACH_CORE)
                else peer(name, sizes)
            )
            for name in peers
        }
        turns = Turns({name: partial(worker, their_steps) for name, worker in workers.items()})
        with Stopwatch() as stopwatch:
            time_rounds(work, repeats, ROUNDS + 1, lambda taken, steps: turns.add(taken / steps))
    return turns.result(work.flops, stopwatch.timing()["compile_s"], sizes)
