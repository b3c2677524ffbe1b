"""Tasks by name."""

import functools
import importlib
import math
import os
from pathlib import Path
from typing import Any

from fmrl_jax.envs.auto_reset import AutoReset
from fmrl_jax.envs.noise import ObservationNoise, check_noise
from fmrl_jax.envs.own_goal import OwnGoal, StepFunction
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env

# Modules and classes are named, not imported: most of them load MuJoCo.
TASKS = {
    "cartpole-swingup": ("cartpole", "CartpoleSwingup"),
    "halfcheetah": ("halfcheetah", "HalfCheetah"),
    "hopper": ("hopper", "Hopper"),
    "walker2d": ("walker2d", "Walker2d"),
    "swimmer": ("swimmer", "Swimmer"),
    "pendulum": ("pendulum", "Pendulum"),
}
_FAMILIES = {
    "atari:": ("atari", "AtariTask"),
    "brax:": ("brax_task", "BraxTask"),
    "gym:": ("gym_task", "GymTask"),
    "minatar:": ("minatar", "MinAtarTask"),
}


def is_task(name: str | os.PathLike[str]) -> bool:
    """Whether ``name`` is meant as a task, as opposed to a file of recordings.

    >>> [is_task(name) for name in ("hopper", "brax:ant", "arm.xml", "log.csv")]
    [True, True, True, False]
    """
    name = os.fspath(name)
    return name in TASKS or name.startswith(tuple(_FAMILIES)) or _is_mjcf(name)


def make_env(
    task: str | os.PathLike[str],
    *,
    noise: float = 0.0,
    physics: str = "mjx",
    auto_reset: bool = True,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
    action_bounds: Any = None,
) -> Env:
    """The task of this name, ``brax:NAME``, ``gym:ID``, ``minatar:GAME``, ``atari:GAME``, or the
    model in this MJCF file.

    ``noise`` is the deviation of the observation noise, as a share of each dimension's range.
    ``physics`` is ``"mjx"``, or ``"mujoco"`` for C MuJoCo on the host, which is faster on a CPU.
    ``reward_fn`` and ``done_fn`` set a goal of your own, on the clean observations.
    ``action_bounds`` narrows the actions: one ``(low, high)`` for all, or one for each.
    """
    check_noise(noise)
    if physics not in ("mjx", "mujoco"):
        raise InputError(f"There is no physics {physics!r}. Choose 'mjx' or 'mujoco'.")
    name = os.fspath(task)
    if not is_task(name):
        raise InputError(
            f"There is no task {name!r}. Choose {', '.join(TASKS)}, brax:NAME, gym:ID, "
            "minatar:GAME or atari:GAME, or give the path of an MJCF file that ends in .xml."
        )
    env = (
        _load("mjcf", "MjcfTask", Path(name), physics) if _is_mjcf(name) else _named(name, physics)
    )
    if any(part is not None for part in (reward_fn, done_fn, action_bounds)):
        env = OwnGoal(env, reward_fn, done_fn, action_bounds)
    if not all(map(math.isfinite, spec_of(env).action_low + spec_of(env).action_high)):
        raise InputError(f"The actions of {name} have no limits. Give them with --action-bounds.")
    if noise:
        env = ObservationNoise(env, noise)
    return AutoReset(env) if auto_reset else env


def _is_mjcf(name: str) -> bool:
    return name.lower().endswith((".xml", ".mjcf"))


# One object for each task, so that what JAX traced and compiled for it is found again.
@functools.cache
def _named(name: str, physics: str) -> Env:
    if name in TASKS:
        return _load(*TASKS[name], physics)
    family, _, own_name = name.partition(":")
    return _load(*_FAMILIES[f"{family}:"], own_name, physics)


def _load(module: str, class_name: str, *arguments: object) -> Env:
    return getattr(importlib.import_module(f"fmrl_jax.envs.tasks.{module}"), class_name)(*arguments)
