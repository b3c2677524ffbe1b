"""``fmrl train``."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.commands.common.goals import Goal
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.sources import InMemory
from fmrl_jax.commands.sweeps.driver import sweeping
from fmrl_jax.commands.train import learners
from fmrl_jax.commands.train.config import MpcConfig, OfflineConfig, RefitConfig, TrainConfig
from fmrl_jax.commands.train.offline import train_offline
from fmrl_jax.commands.train.results import Outcome, finish, train_policies
from fmrl_jax.data.files.saving import save_transitions
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs.collection import as_columns, check_lanes
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.envs.spec import schema_of, spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.runs.folder import RunFolder, open_folder
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.trainer import Trainer

_NOT_CONFIGURATION = ("data", "out", "checkpoint_every", "reward_fn", "done_fn")


@command
@sweeping(learners.traced_names)
def train(
    config: TrainConfig,
    data: InMemory | None = None,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
) -> dict[str, Any]:
    """Learn a controller, score it, and write its run folder.

    ``data`` is recordings in memory for ``OfflineConfig``, and the functions replace those
    that the config would name. ``fmrl_jax.load(result["out"])`` gives the policy.
    """
    config, name = replace(config, task=os.fspath(config.task)), learners.algorithm_of(config)
    if data is not None and name != "offline":
        raise InputError(f"{name} learns from its task, and takes no data. Use OfflineConfig.")
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    settings = {"algorithm": name, **settings, "task": Path(config.task).name}
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "train", settings) as folder:
        goal = Goal.of(config, reward_fn, done_fn)
        if isinstance(config, OfflineConfig):
            outcome = train_offline(config, goal, folder, data)
        else:
            outcome = _train_online(config, goal, folder)
        for warning in outcome.warnings:
            say(f"Warning: {warning}")
        return finish(outcome, folder.path, stopwatch, "train", name)


def _train_online(config: Any, goal: Goal, folder: RunFolder) -> Outcome:
    env, name = goal.task(config.task, config), learners.algorithm_of(config)
    spec = spec_of(env)
    learners.check_task(name, config.task, spec)
    learners.check_idle(config)
    config = learners.with_defaults(config, spec)
    runs, learner = learners.plan_runs(config), learners.online_learner(config, env)
    check_lanes(env, len(runs) * config.num_envs)
    demand = learners.check_fits(config, spec, learner, runs, None)
    folder.begin(goal.digest(config.task, spec), demand=demand)
    announce(config, [], [], folder.path)

    trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
    trained, training = train_policies(
        config, env, trainer, name, learner, None, runs, decay=name == "dqn"
    )
    terminates = False
    for index, one in enumerate(trained):
        returns, reward = one.curve["values"], training.history["reward"][-1, index]
        late = returns[-max(len(returns) // 5, 1) :]
        validation = late.mean() if len(late) else reward * spec.max_steps
        trained[index] = replace(one, validation=validation)
        if spec.image_shape:
            continue  # Its checkpoint holds the frames, and they are too many to store twice.
        replay = _episodes(training.states[index].replay)
        terminates |= bool(replay["terminals"].any())
        save_transitions(folder.path / f"replay-{index}.npz", replay, schema_of(env))

    warnings = []
    modelled = isinstance(config, RefitConfig | MpcConfig)
    if modelled and terminates and getattr(env, "done_fn", None) is None:
        warnings.append(
            "Episodes terminated, and the model's rollouts cannot know when. Give --done-fn."
        )
    return Outcome(config, Path(config.task).name, trained, trainer, warnings=warnings)


def _episodes(replay: Replay) -> dict[str, np.ndarray]:
    ordered, count = jax.device_get(jax.jit(Replay.in_order)(replay))
    return as_columns(jax.tree.map(lambda column: column[:count], ordered))
