"""Making the task that a run folder learned in."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fmrl_jax.commands.common.goals import Goal
from fmrl_jax.envs.make import is_own_task, is_task, make_env
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env
from fmrl_jax.settings import TASK_SETTINGS


def recorded_task(source: Path, trained: dict[str, Any]) -> str:
    """The task that a result's config names, unless making it would import the user's code."""
    task = trained["task"] if "task" in trained else next(iter(trained["sources"]), "")
    if not task or not is_task(task):
        raise InputError(f"{source} was trained without a task. Name one with --task.")
    if is_own_task(task):
        raise InputError(
            f"{source} was trained in {task}, which a folder does not import. Name it again with "
            "--task."
        )
    return task


def task_as_trained(source: Path, task: str, trained: dict[str, Any], goal: Goal) -> Env:
    """The task with the noise, physics, repeat and action bounds that the run learned under."""
    for name in ("reward_fn", "done_fn"):
        if trained.get(name) and getattr(goal, name) is None:
            raise InputError(
                f"{source} was trained with `{name}` {trained[name]}, which a folder does not "
                "import. Pass it again."
            )
    goal = replace(goal, action_bounds=goal.action_bounds or trained.get("action_bounds") or None)
    settings = {name: trained[name] for name in TASK_SETTINGS if name in trained}
    return make_env(task, **settings, **vars(goal))
