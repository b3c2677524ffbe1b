"""The task and the goal that a user brings to a job, and how a run folder recognises them."""

import hashlib
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import jax
import numpy as np

from fmrl_jax.commands.common.config import GoalConfig
from fmrl_jax.envs import EnvSpec, make_env
from fmrl_jax.envs.fingerprints import behaviour_of, mjcf_digest
from fmrl_jax.envs.make import choose_physics, find_task, is_built_in, is_mjcf
from fmrl_jax.envs.randomisation import varies_physics
from fmrl_jax.envs.traits import StepFunction
from fmrl_jax.interfaces import Env
from fmrl_jax.registry import import_named
from fmrl_jax.runs.folder import Fingerprint, RunFolder
from fmrl_jax.settings import TASK_SETTINGS

Config = TypeVar("Config", bound=Any)


class TaskSettings(Protocol):
    """The config of any command that plays a task."""

    @property
    def noise(self) -> float: ...

    @property
    def physics(self) -> str: ...

    @property
    def action_repeat(self) -> int: ...

    @property
    def randomise(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Goal:
    """What the user puts in place of a task's reward, terminations and action bounds."""

    reward_fn: StepFunction | None
    done_fn: StepFunction | None
    action_bounds: tuple[float, ...] | None

    @classmethod
    def of(
        cls, config: GoalConfig, reward_fn: StepFunction | None, done_fn: StepFunction | None
    ) -> "Goal":
        """The functions that the caller passed, or else those that the config names."""
        return cls(
            reward_fn or import_named("reward_fn", config.reward_fn),
            done_fn or import_named("done_fn", config.done_fn),
            tuple(config.action_bounds) or None,
        )

    def task(self, name: str, config: TaskSettings) -> Env:
        """The task of this name with this goal, and with the config's settings of a task."""
        return make_env(name, **task_settings(config), **vars(self))

    def digest(self, task: str, spec: EnvSpec, data: str = "") -> str:
        """A digest of the task, of what the functions compute, and of ``data``, another digest.

        A run folder records it, so that it never resumes with another of these.
        """
        observations, actions = len(spec.observation_names), len(spec.action_names)
        scales = np.append(np.ones(8), np.geomspace(0.01, 1000, 8192))[:, None]
        probes: list[Any] = [
            scales * np.sin(np.arange(len(scales) * n).reshape(len(scales), n) ** 2 + place)
            for place, n in enumerate((observations, actions, observations))
        ]

        def summary(function: StepFunction) -> tuple[list[str], bytes, bytes]:
            # A few values, and many signs: those find a threshold, and no rounding moves them.
            found = np.asarray(jax.vmap(function)(*probes), np.float64)
            return (
                [f"{x:.4g}" for x in found[:8]],
                (found > 1e-6).tobytes(),
                (found < -1e-6).tobytes(),
            )

        found = [function and summary(function) for function in (self.reward_fn, self.done_fn)]
        own = hashlib.sha256(repr(found).encode()).hexdigest()
        return hashlib.sha256((task_digest(task) + own + data).encode()).hexdigest()


def task_settings(config: TaskSettings) -> dict[str, Any]:
    """The config's keywords for ``make_env``."""
    return {name: getattr(config, name) for name in TASK_SETTINGS}


def with_physics(
    config: Config, folder: RunFolder, task: str, episodes: float = math.inf, streams: bool = False
) -> Config:
    """The config with the physics that its folder's run has, in place of ``auto``.

    ``episodes`` is how many the job collects. By default it trains an agent.
    """
    usual = choose_physics(task, episodes, needs_mjx=streams or varies_physics(config.randomise))
    return replace(config, physics=folder.resolve("physics", usual))


def task_digest(task: str) -> str:
    """The digest of a task's MJCF file or name. With the settings, that fixes its episodes."""
    # The user's file of Python may lie anywhere, as an MJCF file may.
    name = Path(task).name if ".py:" in str(task) else str(task)
    model = Path(task).read_bytes() if Path(task).is_file() else name.encode()
    return hashlib.sha256(model).hexdigest()


def task_fingerprint(task: str) -> Fingerprint | None:
    """What a run folder records of a task, so as to notice when its files or its code change.

    Args:
        task: The name that the user gave, which has been made into a task without a refusal.

    Returns:
        The digest of all files of an MJCF model, or numbers from a few steps of the user's own
        ``Env``. None for a built-in task, and for an empty name.
    """
    if not task:
        return None
    if is_mjcf(task := os.fspath(task)):
        return mjcf_digest(Path(task))
    return None if is_built_in(task) else behaviour_of(find_task(task))
