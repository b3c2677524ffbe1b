"""Timing a step of training, through the runner and the learners that the commands use."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.peers.environment import peer
from benchmarks.timing import ROUNDS, Turns, beside_peers
from fmrl_jax import Learner
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import EnsembleLearner, TrainingData
from fmrl_jax.runs import Run, train
from fmrl_jax.runs.stopwatch import Stopwatch

OBSERVATIONS, ACTIONS = 17, 6  # HalfCheetah's
STEPS = 100


def random_data() -> TrainingData:
    random = np.random.default_rng(0)
    recordings = load_trajectories(
        {
            "observations": random.normal(size=(20, 1000, OBSERVATIONS)),
            "actions": random.normal(size=(20, 1000, ACTIONS)),
        }
    )
    return TrainingData.from_trajectories(recordings, recordings)


def time_learner(learner: EnsembleLearner, peers: Sequence[str]) -> dict[str, Any]:
    """Seconds for one step of all members, with sampling, logging and validation included."""
    beside_peers()
    sizes = {
        "members": learner.members,
        "hidden": learner.hidden,
        "batch": learner.batch_size,
        "horizon": learner.loss_horizon,
        "obs": OBSERVATIONS,
        "act": ACTIONS,
    }
    hparams = {"beta": 0.75, "learning_rate": 1e-3}
    widths = (OBSERVATIONS + ACTIONS, *learner.hidden, OBSERVATIONS * (1 + (learner.loss == "nll")))
    # Each layer takes three products, for its output and its two gradients.
    flops = 6 * sum(a * b for a, b in pairwise(widths))
    flops *= learner.members * learner.batch_size * learner.loss_horizon
    return time_steps(learner, random_data(), hparams, peers, sizes, flops)


def time_steps(
    learner: Learner,
    data: Any,
    hparams: Any,
    peers: Sequence[str],
    sizes: Any,
    flops: float,
    chunk: int = STEPS,
) -> dict[str, Any]:
    """The runner's chunks, taking turns with the peers."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(peer(name, sizes)) for name in peers}
        turns = Turns({name: partial(worker, chunk // 2) for name, worker in workers.items()})
        began = time.perf_counter()

        def between_chunks(log: Any) -> None:
            nonlocal began
            turns.add((time.perf_counter() - began) / chunk)
            began = time.perf_counter()

        with Stopwatch() as stopwatch:
            runs, steps = [Run(0, hparams)], chunk * (ROUNDS + 1)
            training = train(
                learner, data, runs, steps=steps, log_every=chunk, on_log=between_chunks
            )
    if training.statuses != ["finished"]:
        raise RuntimeError("Training diverged, so its time means nothing.")
    return turns.result(flops, stopwatch.timing()["compile_s"], sizes)
