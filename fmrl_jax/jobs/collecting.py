"""``fmrl collect``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.data.saving import save_transitions
from fmrl_jax.envs import collect_episodes
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.envs.spec import schema_of, spec_of
from fmrl_jax.interfaces import Env, Policy
from fmrl_jax.jobs.checks import check_settings, require_same_sizes
from fmrl_jax.jobs.configs import CollectConfig
from fmrl_jax.jobs.goals import Goal
from fmrl_jax.runs.files import check_output, plain
from fmrl_jax.runs.folder import locate, new_folder, read_result
from fmrl_jax.runs.models import load
from fmrl_jax.runs.progress import progress_bar
from fmrl_jax.runs.stopwatch import Stopwatch


def collect(
    config: CollectConfig,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
) -> dict[str, Any]:
    """Roll out a policy and save one row for each transition.

    The functions take the place of those that the config would name.
    """
    with Stopwatch() as stopwatch:
        check_settings(config)
        if config.out is not None:
            check_output(Path(config.out), ".npz")
        goal = Goal.of(config, reward_fn, done_fn)
        env = goal.task(config.task, config)
        policy = None
        if config.policy is not None:
            policy = policy_for(Path(config.policy), config.run, env, config.task, goal)
        arrays = play(env, config.seed, config.episodes, config.num_envs, policy)
        out = Path(config.out or new_folder("collect") / "episodes.npz")
        save_transitions(out, arrays, schema_of(env))
        transitions = len(arrays["rewards"])
        metrics = {
            "episodes": config.episodes,
            "transitions": transitions,
            "return": arrays["rewards"].sum(dtype=np.float64) / config.episodes,
        }
        name = "random" if config.policy is None else str(config.policy)
        run = {"name": name, "seed": config.seed, "hparams": {}, "status": "finished"}
        result = {
            "command": "collect",
            "config": asdict(config),
            "verdict": f"Collected {config.episodes:,} episodes, {transitions:,} transitions in "
            f"all, with a mean return of {metrics['return']:.4g}.",
            "runs": [run | {"metrics": metrics}],
            "baselines": {},
            "out": out,
            "timing": stopwatch.timing() | {"resumed_steps": 0},
        }
        return plain(result)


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


def policy_for(folder: Path, run: int, env: Env, task: str, goal: Goal) -> Policy:
    """A folder's policy, if it fits this task."""
    trained = read_result(locate(folder, run)[0], ["train", "imitate"])["data"]
    sizes = asdict(schema_of(env)) | {"image_shape": spec_of(env).image_shape}
    require_same_sizes(trained, sizes, f"The policy in {folder}", task)
    return load(folder, run, reward_fn=goal.reward_fn, done_fn=goal.done_fn)
