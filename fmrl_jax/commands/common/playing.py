"""Playing a task, at random or by the policy of a run folder."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.commands.common.goals import Goal
from fmrl_jax.data.choices import counts_text
from fmrl_jax.envs import collect_episodes
from fmrl_jax.envs.make import is_built_in
from fmrl_jax.envs.spec import schema_of, spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, Policy
from fmrl_jax.reports.numbers import counted
from fmrl_jax.runs.folder import locate, read_result
from fmrl_jax.runs.models import read_model
from fmrl_jax.runs.progress import progress_bar


def require_same_sizes(
    ours: Mapping[str, Any], task: Mapping[str, Any], what: str, name: str
) -> None:
    """Refuse a policy or recordings whose schema, as a dict, does not fit a task's."""

    def sizes(schema: Mapping[str, Any]) -> str:
        choices, actions = schema["num_actions"], len(schema["actions"])
        kind = f"{counts_text(choices)} discrete" if choices else f"{actions} continuous"
        shape = schema.get("image_shape")
        seen = (
            f"images of {tuple(shape)}" if shape else f"{len(schema['observations'])} observations"
        )
        return f"{seen} and {kind} actions"

    if sizes(ours) != sizes(task):
        raise InputError(f"{what} has {sizes(ours)}, but {name} has {sizes(task)}. Name its task.")


def play(
    env: Env,
    seed: int,
    episodes: int,
    num_envs: int | None = None,
    policy: Policy | None = None,
    title: str | None = None,
) -> dict[str, np.ndarray]:
    """Collect episodes behind a progress bar."""
    sizes: dict[str, Any] = {"episodes": episodes, "num_envs": num_envs}
    with progress_bar(title or f"Collecting {episodes:,} episodes") as update:
        return collect_episodes(
            env, jax.random.key(seed), policy=policy, on_progress=update, **sizes
        )


def policy_for(
    folder: Path, run: int, env: Env, task: str, goal: Goal, network: str | None = None
) -> Policy:
    """A folder's policy, if it fits this task. ``network`` names the user's own, if it has one."""
    trained = read_result(locate(folder, run)[0], ["train", "imitate"])
    sizes = asdict(schema_of(env)) | {"image_shape": spec_of(env).image_shape}
    require_same_sizes(trained["data"], sizes, f"The policy in {folder}", task)
    repeat = trained["data"].get("action_repeat", 1)
    if trained["config"]["task"] and repeat != traits_of(env).steps_per_action:
        raise InputError(
            f"The policy in {folder} learned to hold each action for {counted(repeat, 'step')}. "
            f"Give `action_repeat={repeat}`."
        )
    reward_fn, done_fn = goal.reward_fn, goal.done_fn
    if not is_built_in(os.fspath(task)):
        # A folder cannot store the functions of the user's own task, with which a policy may plan.
        own, replaced = traits_of(env), trained["config"]
        reward_fn = reward_fn if replaced.get("reward_fn") else own.reward_fn
        done_fn = done_fn if replaced.get("done_fn") else own.done_fn
    # The goal also scores the episodes, so it is no mistake if the policy makes no use of it.
    given = {"reward_fn": reward_fn, "done_fn": done_fn, "network": network}
    return read_model(folder, run, given)[0]
