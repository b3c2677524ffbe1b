"""Timing a step of training, through the runner and the learners that the commands use."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks.peers.environment import peer
from benchmarks.timing import ROUNDS, Turns
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.speed.measuring import Calls, Updates, time_rounds
from fmrl_jax.speed.workloads import ACTIONS, OBSERVATIONS

STEPS = 100


def time_ensemble(work: Updates, peers: Sequence[str]) -> dict[str, Any]:
    """Seconds for one step of all members, with sampling, logging and validation included."""
    learner: Any = work.learner
    sizes = {
        "members": learner.members,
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
    return time_work(Updates(learner, data, hparams, flops), peers, sizes, chunk, chunk // 2)


def time_work(
    work: Updates | Calls,
    peers: Sequence[str],
    sizes: Any,
    repeats: int = STEPS,
    their_steps: int = STEPS // 2,
) -> dict[str, Any]:
    """Rounds of our work, taking turns with the peers."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(peer(name, sizes)) for name in peers}
        turns = Turns({name: partial(worker, their_steps) for name, worker in workers.items()})
        with Stopwatch() as stopwatch:
            time_rounds(work, repeats, ROUNDS + 1, lambda taken, steps: turns.add(taken / steps))
    return turns.result(work.flops, stopwatch.timing()["compile_s"], sizes)
