"""``fmrl collect``."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.commands.collect.config import CollectConfig
from fmrl_jax.commands.common.goals import Goal
from fmrl_jax.commands.common.messages import command
from fmrl_jax.commands.common.playing import play, policy_for
from fmrl_jax.data.files.saving import save_transitions
from fmrl_jax.envs.collection import count_lanes
from fmrl_jax.envs.make import choose_physics
from fmrl_jax.envs.randomisation import varies_physics
from fmrl_jax.envs.spec import numbering_notes, schema_of, spec_of
from fmrl_jax.envs.traits import StepFunction
from fmrl_jax.runs.files import check_output, plain
from fmrl_jax.runs.folder import new_folder
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings, refuse_idle


@command
def collect(
    config: CollectConfig,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
) -> dict[str, Any]:
    """Roll out a policy and save one row for each transition.

    Args:
        config: What to collect. Its ``task`` may also be your own ``Env``, as an object.
        reward_fn: A function in place of the one that the config would name.
        done_fn: The same for the terminations.

    Returns:
        The result object. Its ``out`` is the path of the .npz file.
    """
    with Stopwatch() as stopwatch:
        check_settings(config)
        if config.policy is None:
            refuse_idle(config, CollectConfig, {"random actions": ["network"]})
        if config.out is not None:
            check_output(Path(config.out), ".npz")
        if config.physics == "auto":
            task, varied = os.fspath(config.task), varies_physics(config.randomise)
            config = replace(
                config, physics=choose_physics(task, config.episodes, needs_mjx=varied)
            )
        goal = Goal.of(config, reward_fn, done_fn)
        env = goal.task(config.task, config)
        policy = None
        if config.policy is not None:
            policy = policy_for(
                Path(config.policy), config.run, env, config.task, goal, config.network
            )
        for note in (notes := numbering_notes(spec_of(env))):
            say(note)
        lanes = config.num_envs or count_lanes(env, config.episodes, random=policy is None)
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
            "config": asdict(config) | {"num_envs": lanes},
            "verdict": f"Collected {config.episodes:,} episodes, {transitions:,} transitions in "
            f"all, with a mean return of {metrics['return']:.4g}.",
            "runs": [run | {"metrics": metrics}],
            "baselines": {},
            "notes": notes,
            "out": out,
            "timing": stopwatch.timing() | {"resumed_steps": 0},
        }
        return plain(result)
