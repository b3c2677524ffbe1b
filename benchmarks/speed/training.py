"""Timing our work, through the runner and the learners that the commands use, beside the peers'."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import jax

from benchmarks.speed.peers.environment import TORCH
from benchmarks.speed.peers.processes import (
    Peer,
    Processes,
    Share,
    arrangements,
    peer_device,
    start,
)
from benchmarks.speed.timing import ROUNDS, Turns, hardware, matrix_peak
from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.commands.bench.measuring import time_rounds
from fmrl_jax.commands.bench.workloads import ACTIONS, OBSERVATIONS
from fmrl_jax.runs.stopwatch import Stopwatch

Build = partial[Any]
"""What makes ``Updates`` or ``Calls``: a module's function, so that another process can call it."""

PYTORCH = Peer(
    "multistep_worker",
    TORCH,
    tuple(
        f"{name}, {how}"
        for name in ("pytorch", "torch.compile")
        for how in ("one at a time", "batched")
    ),
    "members",
)
MBRL_WAYS = ("mbrl-lib, eager", "mbrl-lib, compiled")
LONGER_ON_AN_ACCELERATOR = 20
_OWN = Peer("own_worker", (), ())
_UNSET = dict.fromkeys(("XLA_FLAGS", "OPENBLAS_NUM_THREADS"))


def beside_peers() -> None:
    """This must come before JAX's first computation."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The peers share the GPU with us.
    jax.config.update("jax_enable_compilation_cache", False)  # so that compile_s is a cold start's


def ensemble_sizes(work: Any) -> dict[str, Any]:
    return {
        "members": work.learner.members * len(work.runs),
        "hidden": work.learner.hidden,
        "batch": work.learner.batch_size,
        "horizon": work.learner.loss_horizon,
        "obs": OBSERVATIONS,
        "act": ACTIONS,
        "rows": len(work.data.train.first),
    }


def time_work(
    build: Build,
    peers: Sequence[Peer],
    sizes: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]],
    repeats: int,
    *,
    their_steps: int | None = None,
    variants: Mapping[str, Build] | None = None,
) -> dict[str, Any]:
    """Rounds of our work, taking turns with every arrangement of every peer.

    A round has ``repeats`` of our steps or calls, and as many of a peer's steps unless
    ``their_steps`` says otherwise. ``variants`` of our work are timed too.
    """
    beside_peers()
    work = build()
    sizes = sizes(work) if callable(sizes) else sizes
    scale = 1 if on_cpu() else LONGER_ON_AN_ACCELERATOR
    ours, theirs = scale * repeats, scale * (their_steps or repeats)
    own = {name: _own_share(one, True) for name, one in (variants or {}).items()}
    if on_cpu():
        own["library"] = _own_share(build, False)
    with ExitStack() as stack:
        entries: dict[str, tuple[Processes, str, int]] = {}
        for peer in peers:
            for place, shares in arrangements(peer, sizes).items():
                processes = stack.enter_context(start(peer, shares))
                entries |= {f"{way}, {place}": (processes, way, theirs) for way in peer.ways}
        if jax.default_backend() == "tpu":  # No second process can use it.
            own = {}
        for name, share in own.items():
            entries[name] = stack.enter_context(start(_OWN, [share])), name, ours
        # Their imports and their compiling must not fall into anyone's timing.
        for name, (processes, way, steps) in entries.items():
            processes.send(way, steps if name in own else 1)
        failed = [
            name for name, (processes, _, _) in entries.items() if None in processes.receive()
        ]
        if len(failed) + len(own) == len(entries):
            raise RuntimeError("No peer ran; their messages are above.")
        others = {
            name: partial(processes.seconds, way, steps)
            for name, (processes, way, steps) in entries.items()
            if name not in failed
        }
        turns = Turns(others, own)
        with Stopwatch() as stopwatch:
            time_rounds(work, ours, ROUNDS + 1, lambda taken, steps: turns.add(taken / steps))
    result, peak = turns.medians(), matrix_peak()
    return result | {
        "failed": failed,
        "fraction_of_peak": work.flops / result["ours_s"] / peak,
        "peak_gflops": peak / 1e9,
        "compile_s": stopwatch.timing()["compile_s"],
        "sizes": sizes,
        "hardware": hardware() | {"peers_on": peer_device()},
    }


def _own_share(build: Build, configure: bool) -> Share:
    name = f"{build.func.__module__}:{build.func.__name__}"
    settings = {"work": name, "arguments": build.args, "configure": configure}
    return Share(settings, variables={} if configure else _UNSET)
