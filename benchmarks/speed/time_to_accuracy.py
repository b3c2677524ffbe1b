"""The time to mbrl-lib's own test error on HalfCheetah: its trainer beside ``fit_dynamics``.

Both learn one step from the same clean transitions, and are scored as mbrl-lib scores itself: by
the mean squared error one step ahead, in the task's own units. It is that of the members' mean.
The target is the least test error that mbrl-lib reaches before its own rule stops it, within
100 epochs.

Neither side pays for knowing when to stop. mbrl-lib's time ends with the first epoch that meets
the target. Our learning rate falls over a length that is set beforehand, so we try ever longer
fits, each from the start, and count the first that meets it.
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.peers.environment import TORCH
from benchmarks.speed.peers.processes import Peer, Processes, arrangements, peer_device, start
from benchmarks.speed.timing import hardware, seconds
from benchmarks.speed.training import MBRL_WAYS, beside_peers
from fmrl_jax.commands.bench.workloads import ACTIONS, OBSERVATIONS, PETS_HIDDEN
from fmrl_jax.data import Steps, Trajectories, load_trajectories, split_trajectories
from fmrl_jax.dynamics import Ensemble, fit_dynamics
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.runs.stopwatch import Stopwatch

EPISODES, PIECE = 15, 10
"""Episodes are split in pieces of so many steps, much as mbrl-lib splits single transitions. A
whole test episode in which the cheetah lies on its back would measure only extrapolation."""
MOST_EPOCHS = 100
MBRL = Peer("mbrl_trainer_worker", TORCH, MBRL_WAYS, "members")
THEIR_SIZES = {"members": 7, "hidden": PETS_HIDDEN, "batch": 256}
PATIENCE, IMPROVEMENT = 5, 0.01
"""With the sizes, what mbrl-lib ships for MBPO on HalfCheetah."""
OUR_SETTINGS: dict[str, Any] = {"horizon": 1, "history": 1, "loss_horizon": 1, "activation": "silu"}
"""One candidate, for the same task. All else is ``fit``'s default."""
LENGTHS = (250, 500, 1000, 2000, 4000, 8000, 16_000)
SLACKS = (2.0, 1.5, 1.25, 1.0)
"""Looser targets, as multiples of the one that counts, show how much hangs on its choice."""


def recordings() -> Trajectories:
    env = make_env("halfcheetah", physics="mujoco")
    played = collect_episodes(env, jax.random.key(0), episodes=EPISODES)
    arrays = {name: played[name] for name in ("observations", "actions", "next_observations")}
    ends = np.arange(1, len(played["actions"]) + 1) % PIECE == 0
    return load_trajectories(arrays | {"timeouts": ends})


def error_of(changes: np.ndarray, test: Steps) -> float:
    return float(np.square(test.observations + changes - test.next_observations).mean())


def our_error(model: Ensemble, test: Steps) -> float:
    def change(observation: jax.Array, action: jax.Array) -> jax.Array:
        found = model.forecast(jax.random.key(0), observation[None], action[None], horizon=1)
        return jnp.asarray(found.mean)[0] - observation

    return error_of(np.asarray(jax.jit(jax.vmap(change))(test.observations, test.actions)), test)


def until_stale(epochs: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """``ModelTrainer``'s rule for stopping, over the members of all processes together."""
    best, stale = np.inf, 0
    for epoch in islice(epochs, MOST_EPOCHS):
        yield epoch
        stale += 1
        if np.any(epoch["scores"] < (1 - IMPROVEMENT) * best):
            best, stale = np.minimum(best, epoch["scores"]), 0
        if stale >= PATIENCE:
            return


def _epochs(processes: Processes, way: str, folder: Path, test: Steps) -> Iterator[dict[str, Any]]:
    for path in folder.glob("changes-*.npy"):
        path.unlink()
    processes.send(way)
    while True:
        answers = processes.receive()
        scores = np.concatenate([answer["scores"] for answer in answers])
        changes = np.sum([np.load(x) for x in folder.glob("changes-*.npy")], axis=0) / len(scores)
        taken = max(answer["seconds"] for answer in answers)
        yield {"seconds": taken, "scores": scores, "error": error_of(changes, test)}
        processes.send()


def train_theirs(data: Trajectories) -> dict[str, Any]:
    """Two epochs in each arrangement, which also compile it, and then all of them in the best."""
    split = split_trajectories(data)
    parts = {x: Steps.from_trajectories(getattr(split, x)) for x in ("train", "validation", "test")}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, steps in parts.items():
            arrays: Any = steps.observations, steps.actions, steps.next_observations
            np.savez(folder / f"{name}.npz", *(x.astype(np.float32) for x in arrays))
        sizes = THEIR_SIZES | {"obs": OBSERVATIONS, "act": ACTIONS, "folder": str(folder)}
        trainings = {}
        for place, shares in arrangements(MBRL, sizes).items():
            processes = stack.enter_context(start(MBRL, shares))
            for way in MBRL.ways:
                trainings[f"{way}, {place}"] = partial(
                    _epochs, processes, way, folder, parts["test"]
                )
        each = {}
        for name, training in trainings.items():
            epochs = training()
            first, second = next(epochs), next(epochs)
            each[name] = second["seconds"] - first["seconds"]
        strongest = min(each, key=each.__getitem__)
        curve = [(x["seconds"], x["error"]) for x in until_stale(trainings[strongest]())]
    return {"strongest": strongest, "epoch_s": each, "curve": curve}


def train_ours(data: Trajectories, target: float) -> dict[str, Any]:
    """Ever longer fits, up to the first that meets the target. That one is then timed from cold."""
    test = Steps.from_trajectories(split_trajectories(data).test)  # type: ignore[arg-type]
    fit, curve, models = partial(fit_dynamics, data, **OUR_SETTINGS), [], []
    for steps in LENGTHS:
        with Stopwatch() as stopwatch:
            models.append(fit(steps=steps))
        timing = stopwatch.timing()
        curve.append((timing["total_s"] - timing["compile_s"], our_error(models[-1], test), steps))
        if curve[-1][1] <= target:
            jax.clear_caches()
            with Stopwatch() as stopwatch:
                cold = seconds(partial(fit, steps=steps))
            return {"curve": curve, "cold_s": cold, "compile_s": stopwatch.timing()["compile_s"]}
    raise RuntimeError(f"No fit met the target of {target:.4g}; the last had {curve[-1][1]:.4g}.")


def first_within(curve: list[tuple[float, ...]], target: float) -> tuple[float, ...]:
    return next(point for point in curve if point[1] <= target)


def run() -> dict[str, Any]:
    beside_peers()
    data = recordings()
    theirs = train_theirs(data)
    target = min(error for _, error in theirs["curve"])
    ours = train_ours(data, target)
    rows = []
    for slack in SLACKS:
        (their_s, _), (our_s, error, steps) = (
            first_within(side["curve"], slack * target) for side in (theirs, ours)
        )
        row = {"target": slack * target, "mbrl_s": their_s, "steps": steps, "error": error}
        rows.append(row | {"compiled_s": our_s, "cold_s": our_s + ours["compile_s"]})
    rows[-1]["cold_s"] = ours["cold_s"]
    return {
        "ours_s": ours["cold_s"],
        "compile_s": ours["compile_s"],
        "peers": {"mbrl-lib": their_s},
        "speedup": {"mbrl-lib": their_s / ours["cold_s"]},
        "strongest": theirs["strongest"],
        "ratio": their_s / ours["cold_s"],
        "ratio_compiled": their_s / our_s,
        "fraction_of_peak": None,
        "target": target,
        "rows": rows,
        "epoch_s": theirs["epoch_s"],
        "curves": {"mbrl-lib": theirs["curve"], "ours": ours["curve"]},
        "sizes": {"episodes": EPISODES, "mbrl-lib": THEIR_SIZES, "ours": OUR_SETTINGS},
        "hardware": hardware() | {"peers_on": peer_device()},
    }


def show(result: dict[str, Any]) -> str:
    lines = [
        "  To {target:.4f}: mbrl-lib {mbrl_s:.1f} s; ours {cold_s:.1f} s from cold, and "
        "{compiled_s:.1f} s without compiling ({steps:,} steps)".format(**row)
        for row in result["rows"]
    ]
    verdict = (
        f"  Ours is {result['ratio']:.1f} times as fast with our compiling counted, and "
        f"{result['ratio_compiled']:.1f} without. The peer: {result['strongest']}."
    )
    return "\n".join([f"A test error on {EPISODES} episodes of HalfCheetah", *lines, verdict])
