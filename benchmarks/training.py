"""Timing a gradient step of an ensemble, through the runner and the learner that ``fit`` uses."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np

from benchmarks.peers.environment import torch_peer
from benchmarks.timing import ROUNDS, Turns, hardware, matrix_peak
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import EnsembleLearner, TrainingData
from fmrl_jax.runs import Run, train
from fmrl_jax.runs.stopwatch import Stopwatch

OBSERVATIONS, ACTIONS = 17, 6  # HalfCheetah's
STEPS = 100


def time_learner(learner: EnsembleLearner, peers: Sequence[str]) -> dict[str, Any]:
    """Seconds for one step of all members, with sampling, logging and validation included."""
    jax.config.update("jax_enable_compilation_cache", False)  # so that compile_s is a cold start's
    jax.config.update("jax_platforms", "cpu")  # where the peers run
    random = np.random.default_rng(0)
    recordings = load_trajectories(
        {
            "observations": random.normal(size=(20, 1000, OBSERVATIONS)),
            "actions": random.normal(size=(20, 1000, ACTIONS)),
        }
    )
    data = TrainingData.from_trajectories(recordings, recordings)
    sizes = {
        "members": learner.members,
        "hidden": learner.hidden,
        "batch": learner.batch_size,
        "horizon": learner.loss_horizon,
        "obs": OBSERVATIONS,
        "act": ACTIONS,
    }
    with ExitStack() as stack:
        workers = {name: stack.enter_context(torch_peer(name, sizes)) for name in peers}
        turns = Turns({name: partial(worker, STEPS // 2) for name, worker in workers.items()})
        began = time.perf_counter()

        def between_chunks(log: Any) -> None:
            nonlocal began
            turns.add((time.perf_counter() - began) / STEPS)
            began = time.perf_counter()

        with Stopwatch() as stopwatch:
            runs = [Run(0, {"beta": 0.75, "learning_rate": 1e-3})]
            training = train(
                learner,
                data,
                runs,
                steps=STEPS * (ROUNDS + 1),
                log_every=STEPS,
                on_log=between_chunks,
            )
    if training.statuses != ["finished"]:
        raise RuntimeError("Training diverged, so its time means nothing.")

    result = turns.medians()
    widths = (OBSERVATIONS + ACTIONS, *learner.hidden, OBSERVATIONS * (1 + (learner.loss == "nll")))
    # Each layer takes three products, for its output and its two gradients.
    flops = 6 * sum(a * b for a, b in pairwise(widths))
    flops *= learner.members * learner.batch_size * learner.loss_horizon
    peak = matrix_peak()
    return result | {
        "fraction_of_peak": flops / result["ours_s"] / peak,
        "peak_gflops": peak / 1e9,
        "compile_s": stopwatch.timing()["compile_s"],
        "sizes": sizes,
        "hardware": hardware(),
    }
