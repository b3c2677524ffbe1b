"""Make a task from its name, from an MJCF file, or from the user's own ``Env``."""

import functools
import inspect
import math
import os
import re
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import Literal, TypeAlias

from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.data.files.sources import SUFFIXES
from fmrl_jax.envs.action_repeat import ActionRepeat
from fmrl_jax.envs.checks import check_task
from fmrl_jax.envs.collection import measure_range
from fmrl_jax.envs.noise import ObservationNoise, check_noise
from fmrl_jax.envs.own_goal import Bounds, OwnGoal
from fmrl_jax.envs.randomisation import (
    SENSORS,
    RandomPhysics,
    RandomSensors,
    Ranges,
    read_randomise,
)
from fmrl_jax.envs.spec import require_vectors, spec_of
from fmrl_jax.envs.tasks.base import Task
from fmrl_jax.envs.time_limit import AutoReset, episodic, without_auto_reset
from fmrl_jax.envs.traits import StepFunction, traits_of
from fmrl_jax.envs.wrapper import unwrapped
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env
from fmrl_jax.registry import TASKS, Given, import_named, instantiate
from fmrl_jax.settings import RANGES, check_range

TaskLike: TypeAlias = str | os.PathLike[str] | Env | Callable[[], Env]
"""A task's name or file, a task, or a class or function that makes one with no argument."""

_MODULE_AND_NAME = re.compile(r"(?:[\w.-]+|.+\.py):(?!\d)[\w.<>]+")


def make_env(
    task: TaskLike,
    *,
    noise: float = 0.0,
    physics: str = "mjx",
    action_repeat: int = 1,
    auto_reset: bool = True,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
    action_bounds: Bounds | None = None,
    randomise: Ranges = (),
) -> Env:
    """Make a task, with the wrappers that the arguments ask for.

    Args:
        task: A built-in or registered name, such as ``"hopper"`` or ``"gym:ID"``, the path of an
            MJCF file, or your own ``Env``. That may be the object, a class or function that makes
            it with no argument, or ``"MODULE:NAME"`` of one of those. It is checked first.
        noise: The deviation of the observation noise, as a share of each dimension's range.
        physics: What steps a MuJoCo task: ``"mjx"``, ``"mujoco"`` for C MuJoCo on the host,
            ``"warp"`` for MuJoCo Warp, or ``"auto"`` for what ``fmrl collect`` would choose.
        action_repeat: The simulator's steps for each action. Their rewards add up, and the spec's
            ``dt`` and ``max_steps`` are those of the decisions, as are your own goal's steps.
        auto_reset: Whether a new episode starts when one ends.
        reward_fn: A reward in place of the task's, as a function of the clean observation, the
            action and the next observation.
        done_fn: The same for whether a step terminates the episode.
        action_bounds: Narrower limits of the actions: one ``(low, high)`` for all, or one for each.
        randomise: What each episode draws anew, as in ``{"mass": (0.5, 2)}``. These are factors on
            the physics, which then takes MJX, or ``noise`` and ``offset`` as shares of each
            observation's range, or the ``delay`` of the actions in steps.

    Returns:
        The task. Its ``spec`` describes its observations and actions.
    """
    check_noise(noise)
    if physics not in ("auto", "mjx", "mujoco", "warp"):
        raise InputError(
            f"There is no physics {physics!r}. Choose 'auto', 'warp', 'mjx' or 'mujoco'."
        )
    name = os.fspath(task) if isinstance(task, str | os.PathLike) else Given(task)
    if not isinstance(action_repeat, Integral):
        raise InputError(f"`action_repeat` is {action_repeat!r}. Give a whole number.")
    check_range("`action_repeat`", action_repeat, *RANGES["action_repeat"])
    ranges = read_randomise(randomise)
    sensors = {kind: ranges.pop(kind) for kind in SENSORS if kind in ranges}
    if ranges and physics in ("mujoco", "warp"):
        raise InputError(f'Randomised physics takes MJX. Leave out `physics="{physics}"`.')
    chosen = choose_physics(name, needs_mjx=bool(ranges)) if physics == "auto" else physics
    env = find_task(name, chosen, action_repeat)
    if ranges:
        env = RandomPhysics(env, ranges, name)
    if action_repeat > 1 and not _repeats_itself(name):
        replaced = done_fn is not None and traits_of(env).done_fn is not None
        env = ActionRepeat(env, action_repeat, terminates=not replaced)
    if any(part is not None for part in (reward_fn, done_fn, action_bounds)):
        env = OwnGoal(env, reward_fn, done_fn, action_bounds)
    if not all(map(math.isfinite, spec_of(env).action_low + spec_of(env).action_high)):
        raise InputError(f"The actions of {name} have no limits. Give them with `action_bounds`.")
    if sensors:
        require_vectors(spec_of(env), "`randomise`")
        extent = spec_of(env).observation_range
        if extent is None and sensors.keys() != {"delay"}:
            extent = measure_range(env)
        env = RandomSensors(episodic(env), sensors, extent or ())
    if noise:
        env = ObservationNoise(env, noise)
    return AutoReset(env) if auto_reset else episodic(env)


def find_task(name: str, physics: str = "mjx", action_repeat: int = 1) -> Env:
    """The task that a name stands for, checked, and with no wrapper added.

    Only a task on the host takes the ``action_repeat``.
    """
    env: Env
    if is_mjcf(name):
        from fmrl_jax.envs.tasks.mjcf import MjcfTask  # It loads MuJoCo.

        env = MjcfTask(Path(name), physics)
    elif entry := _entry_of(name):
        keywords: dict[str, object] = (
            {"physics": physics} if _takes(TASKS[entry], "physics") else {}
        )
        if _repeats_itself(name):
            keywords["action_repeat"] = action_repeat
        env = _from_registry(entry, name, keywords)
    elif is_task(name):
        env = instantiate("task", import_named("task", name), Env)
    else:
        raise InputError(f"There is no task {name!r}. Choose {task_choices()}.")
    if not _is_ours(type(unwrapped(env))):
        check_task(name, env)
    return without_auto_reset(env)


def choose_physics(
    task: str, episodes: float = 1, *, needs_mjx: bool = False
) -> Literal["mjx", "mujoco"]:
    """What ``physics="auto"`` stands for: C MuJoCo on a CPU where that is quicker, and else MJX.

    Args:
        task: The task's name or file. Any other name gives MJX.
        episodes: How many are to be collected. An agent's training counts as infinite.
        needs_mjx: Whether the physics is randomised, or has to stay in one program with training.

    Returns:
        ``"mujoco"`` or ``"mjx"``, by a fixed rule.
    """
    if needs_mjx or not on_cpu():
        return "mjx"
    if is_mjcf(task):
        return "mujoco"
    maker = TASKS[entry] if (entry := _entry_of(task)) else None
    if isinstance(maker, type) and _is_ours(maker) and issubclass(maker, Task):
        return "mujoco" if episodes <= maker.mujoco_episodes else "mjx"
    return "mjx"


def task_choices() -> str:
    """All that can name a task, as a list for a message."""
    names = sorted(TASKS, key=lambda name: name.endswith(":"))
    listed = ", ".join(name + "NAME" * name.endswith(":") for name in names)
    return f"{listed}, your own Env as MODULE:NAME, or an MJCF file that ends in .xml"


def is_task(name: str | os.PathLike[str]) -> bool:
    """Whether ``name`` is meant as a task, as opposed to a file of recordings.

    >>> [is_task(x) for x in ("hopper", "brax:ant", "arm.xml", "mine:Tank", "log.csv", "a:b.csv")]
    [True, True, True, True, False, False]
    """
    name = os.fspath(name)
    if isinstance(name, Given) or is_mjcf(name) or _entry_of(name):
        return True
    return is_own_task(name) and not (Path(name).exists() or name.lower().endswith(SUFFIXES))


def is_own_task(name: str | os.PathLike[str]) -> bool:
    """Whether the name points to the user's code, so that making the task would import it.

    Such a name must never be taken from a folder.

    >>> [is_own_task(x) for x in ("mine:Tank", "gym:mine:Tank-v0", "gym:Acrobot-v1", "arm.xml")]
    [True, True, False, False]
    """
    name = os.fspath(name)
    if entry := _entry_of(name):
        return entry == "gym:" and ":" in name.removeprefix(entry)
    return isinstance(name, Given) or (bool(_MODULE_AND_NAME.fullmatch(name)) and not is_mjcf(name))


def is_built_in(name: str) -> bool:
    """Whether the name alone says what the task does, because its code comes with the library."""
    entry = _entry_of(name)
    return entry is not None and _is_ours(TASKS[entry]) and not is_own_task(name)


def is_mjcf(name: str) -> bool:
    return not isinstance(name, Given) and name.lower().endswith((".xml", ".mjcf"))


def _entry_of(name: str) -> str | None:
    """The name under which a task, or else its family, is registered."""
    family = "".join(name.partition(":")[:2])
    return next((x for x in (name, family) if not isinstance(name, Given) and x in TASKS), None)


def _is_ours(maker: object) -> bool:
    return isinstance(maker, type) and maker.__module__.startswith("fmrl_jax.envs.tasks.")


def _repeats_itself(name: str) -> bool:
    maker = TASKS[entry] if (entry := _entry_of(name)) else None
    return _is_ours(maker) and _takes(maker, "action_repeat")


def _takes(maker: object, keyword: str) -> bool:
    return callable(maker) and keyword in inspect.signature(maker).parameters


def _from_registry(entry: str, name: str, keywords: dict[str, object]) -> Env:
    """A family gets what follows its colon."""
    maker = TASKS[entry]
    if isinstance(maker, Env) and not isinstance(maker, type):
        return maker
    arguments = [name.removeprefix(entry)] if entry.endswith(":") else []
    if _is_ours(maker):
        return _shared(maker, *arguments, **keywords)
    if arguments or keywords:
        return maker(*arguments, **keywords)
    return instantiate("task", maker, Env)


@functools.cache
def _shared(maker: Callable[..., Env], *arguments: str, **keywords: object) -> Env:
    """One object for each task, so that what JAX traced and compiled for it is found again."""
    return maker(*arguments, **keywords)
