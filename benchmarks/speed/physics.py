"""Stepping a batch of HalfCheetahs in MJX beside C MuJoCo, alone and with training attached."""

from collections.abc import Callable
from functools import partial
from importlib import resources
from typing import Any

import jax
import mujoco
import mujoco.rollout
import numpy as np

from benchmarks.speed.timing import Turns, hardware, seconds, show_speed
from examples.train_while_simulating import HPARAMS, make_round, prepare
from fmrl_jax.backend.process import available_cores
from fmrl_jax.dynamics import EnsembleLearner
from fmrl_jax.envs import make_env, rollout
from fmrl_jax.runs.stopwatch import Stopwatch

TASK, MODEL, FRAMES = "halfcheetah", "half_cheetah.xml", 5
ENVS_PER_DEVICE, LENGTH, UPDATES, ROUNDS = 32, 100, 50, 5


def _stepping(physics: str) -> Callable[[], float]:
    env = make_env(TASK, physics=physics)
    mesh = jax.sharding.Mesh(jax.devices(), "envs")
    batch = jax.vmap(lambda key: rollout(env, key, LENGTH))
    program = jax.jit(
        jax.shard_map(
            batch, mesh=mesh, in_specs=jax.P("envs"), out_specs=jax.P("envs"), check_vma=False
        )
    )
    keys = jax.random.split(jax.random.key(0), ENVS_PER_DEVICE * mesh.size)
    return partial(seconds, partial(program, keys))


def _plain_mujoco(count: int) -> Callable[[], float]:
    """MuJoCo's own threaded rollout of actions known beforehand, which is its fastest use."""
    path = resources.files("gymnasium") / "envs" / "mujoco" / "assets" / MODEL
    model, random = mujoco.MjModel.from_xml_path(str(path)), np.random.default_rng(0)
    workspaces = [mujoco.MjData(model) for _ in range(available_cores())]
    starts = random.uniform(-0.1, 0.1, (count, 1 + model.nq + model.nv))
    controls = random.uniform(-1, 1, (count, LENGTH, model.nu)).repeat(FRAMES, axis=1)
    return partial(seconds, partial(mujoco.rollout.rollout, model, workspaces, starts, controls))


def _training(physics: str, count: int) -> Callable[[], float]:
    learner = EnsembleLearner(loss_horizon=10, batch_size=64)
    data = prepare(make_env(TASK, physics="mujoco"))
    state = jax.jit(learner.init)(jax.random.key(0), HPARAMS, data)
    env, key = make_env(TASK, physics=physics), jax.random.key(1)
    program = make_round(env, learner, num_envs=count, length=LENGTH, updates=UPDATES)
    return partial(seconds, partial(program, key, state, data))


def _compare(ours: Callable[[], float], peers: dict[str, Callable[[], float]]) -> dict[str, Any]:
    with Stopwatch() as stopwatch:
        ours()
    turns = Turns(peers)
    for _ in range(ROUNDS + 1):
        turns.add(ours())
    # Physics is no matrix product, so a share of the matrix peak would mean nothing.
    return turns.medians() | {
        "compile_s": stopwatch.timing()["compile_s"],
        "fraction_of_peak": None,
    }


def run() -> dict[str, Any]:
    jax.config.update("jax_enable_compilation_cache", False)
    count = ENVS_PER_DEVICE * jax.device_count()
    peers = {"mujoco": _plain_mujoco(count), "mujoco-callback": _stepping("mujoco")}
    return _compare(_stepping("mjx"), peers) | {
        "with_training": _compare(
            _training("mjx", count), {"mujoco-callback": _training("mujoco", count)}
        ),
        "sizes": {"task": TASK, "envs": count, "steps": LENGTH, "updates": UPDATES},
        "hardware": hardware(),
    }


def show(result: dict[str, Any]) -> str:
    work = f"{LENGTH} steps of {result['sizes']['envs']} HalfCheetahs in MJX"
    training = f"The same, then {UPDATES} updates of an ensemble, as one program on one device"
    return f"{show_speed(work, result)}\n{show_speed(training, result['with_training'])}"
