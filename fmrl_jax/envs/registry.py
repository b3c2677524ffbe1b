"""Tasks by name."""

import functools
import importlib
import os
from pathlib import Path

from fmrl_jax.envs.auto_reset import AutoReset
from fmrl_jax.envs.noise import ObservationNoise, check_noise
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
_BRAX_PREFIX = "brax:"


def is_task(name: str | os.PathLike[str]) -> bool:
    """Whether ``name`` is meant as a task, as opposed to a file of recordings.

    >>> [is_task(name) for name in ("hopper", "brax:ant", "arm.xml", "log.csv")]
    [True, True, True, False]
    """
    name = os.fspath(name)
    return name in TASKS or name.startswith(_BRAX_PREFIX) or _is_mjcf(name)


def make_env(
    task: str | os.PathLike[str],
    *,
    noise: float = 0.0,
    physics: str = "mjx",
    auto_reset: bool = True,
) -> Env:
    """The task of this name, ``brax:NAME``, or the model in this MJCF file.

    ``noise`` is the deviation of the observation noise, as a share of each dimension's range.
    ``physics`` is ``"mjx"``, or ``"mujoco"`` for C MuJoCo on the host, which is faster on a CPU.
    """
    check_noise(noise)
    if physics not in ("mjx", "mujoco"):
        raise InputError(f"There is no physics {physics!r}. Choose 'mjx' or 'mujoco'.")
    name = os.fspath(task)
    if not is_task(name):
        raise InputError(
            f"There is no task {name!r}. Choose {', '.join(TASKS)} or brax:NAME, "
            "or give the path of an MJCF file that ends in .xml."
        )
    env = (
        _load("mjcf", "MjcfTask", Path(name), physics) if _is_mjcf(name) else _named(name, physics)
    )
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
    return _load("brax_task", "BraxTask", name.removeprefix(_BRAX_PREFIX), physics)


def _load(module: str, class_name: str, *arguments: object) -> Env:
    return getattr(importlib.import_module(f"fmrl_jax.envs.tasks.{module}"), class_name)(*arguments)
