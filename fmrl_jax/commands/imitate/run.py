"""``fmrl imitate``."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.commands.common.goals import Goal
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.playing import play
from fmrl_jax.commands.common.sources import InMemory, as_paths, column_flags
from fmrl_jax.commands.imitate.config import ImitateConfig
from fmrl_jax.commands.sweeps.driver import sweeping
from fmrl_jax.commands.sweeps.points import plan_grid
from fmrl_jax.commands.train import learners
from fmrl_jax.commands.train.results import (
    TEST_SEED,
    Outcome,
    Trained,
    episode_returns,
    finish,
    return_metrics,
    train_policies,
)
from fmrl_jax.data import Trajectories
from fmrl_jax.envs import EnvSpec
from fmrl_jax.envs.collection import check_lanes
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.imitation import (
    Demonstrations,
    OfflineImitationLearner,
    OnlineImitationLearner,
    load_demonstrations,
)
from fmrl_jax.interfaces import Env
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer
from fmrl_jax.settings import refuse_idle

OFFLINE_STEPS = 3000
_NOT_CONFIGURATION = ("demos", "out", "checkpoint_every", "reward_fn", "done_fn")
_ONLINE = ("num_envs", "random_steps", "buffer_size", "updates")
_OF_VALUES = ("actor_learning_rate", "discount", "target_rate", "temperature", "reward_penalty")
_TRACED = ("learning_rate", *_OF_VALUES)


@command
@sweeping(lambda config: _TRACED)
def imitate(
    config: ImitateConfig,
    data: InMemory | None = None,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
) -> dict[str, Any]:
    """Learn a policy from demonstrations, score it beside cloning, and write its run folder.

    ``data`` is demonstrations in memory. The reward, the task's or yours, serves only the score.
    """
    config = replace(config, task=os.fspath(config.task), demos=as_paths(config.demos))
    if bool(config.demos) == (data is not None):
        raise InputError("Give one set of demonstrations, as in: --demos expert.npz")
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    settings["task"] = Path(config.task).name
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "imitate", settings) as folder:
        goal = Goal.of(config, reward_fn, done_fn)
        spec = spec_of(env := goal.task(config.task, config))
        idle = _idle_settings(config, spec, isinstance(data, Trajectories))
        source = list(config.demos) or data
        demos = load_demonstrations(source, spec, episodes=config.episodes, **column_flags(config))
        config = _with_defaults(config, spec)
        runs, learner = _plan_runs(config, idle), _learner(config, env)
        check_lanes(env, len(runs) * (config.num_envs or 1))
        demand = learners.check_fits(config, spec, learner, runs, demos.buffer)
        demand = replace(demand, programs=2, stored=0)
        folder.begin(goal.digest(config.task, spec, demos.digest), demand=demand)
        warnings = [] if spec.has_reward else [_NO_REWARD]
        announce(config, list(demos.notes), warnings, folder.path)

        trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
        buffer = jax.device_put(demos.buffer)
        trained, _ = train_policies(
            config, env, trainer, config.method, learner, buffer, runs, decay=True
        )
        trained = [_validated(one, config.test_episodes) for one in trained]
        name = config.method + " offline" * (config.offline and config.method == "iq")
        name += " + harmonic" * config.harmonic + " + shift" * config.shift
        baselines = _baselines(config, env, trainer, demos, buffer, trained)
        recorded = {"demonstrations": demos.episodes, "transitions": demos.transitions}
        outcome = Outcome(
            *(config, Path(config.task).name, trained, trainer),
            baselines=baselines,
            notes=list(demos.notes),
            warnings=warnings,
        )
        return finish(outcome, folder.path, stopwatch, "imitate", name, recorded)


_NO_REWARD = "The task has no reward, so every return is 0. Give --reward-fn for a score."


def _is_online(config: ImitateConfig) -> bool:
    return config.method != "bc" and not config.offline


def _idle_settings(config: ImitateConfig, spec: EnvSpec, loaded: bool) -> set[str]:
    """Those that have no effect on this job, which is refused if it sets one."""
    if not spec.action_names:
        raise InputError(f"{config.task} has no actions, so there is nothing to imitate.")
    if config.method == "sqil" and config.offline:
        raise InputError("SQIL learns from its own steps. Leave out --offline, or use --method iq.")
    cases = {
        "--method bc": (_ONLINE + _OF_VALUES) * (config.method == "bc"),
        "cloning of continuous actions": ("layer_norm",)
        * (config.method == "bc" and spec.num_actions is None),
        "--method sqil": ("reward_penalty",) * (config.method == "sqil"),
        "--offline": _ONLINE * config.offline,
        "--offline with discrete actions": ("target_rate",)
        * (config.offline and spec.num_actions is not None),
        "discrete actions": ("actor_learning_rate",) * (spec.num_actions is not None),
        "data that is loaded": tuple(column_flags(config)) * loaded,
    }
    refuse_idle(config, ImitateConfig, cases)
    return {name for names in cases.values() for name in names}


def _with_defaults(config: Any, spec: EnvSpec) -> Any:
    defaults = learners.agent_defaults(spec) | {"temperature": 0.5 if spec.image_shape else 0.1}
    steps = 10_000 if not spec.image_shape else 50_000 if spec.stack > 1 else 100_000
    steps = config.steps or (steps if _is_online(config) else OFFLINE_STEPS)
    defaults |= {"steps": steps} | learners.replay_defaults(spec, steps)
    for name in () if _is_online(config) else _ONLINE:
        del defaults[name]
    return replace(config, **{k: v for k, v in defaults.items() if not getattr(config, k)})


def _plan_runs(config: Any, idle: set[str]) -> list[Run]:
    names = [name for name in _TRACED if name not in idle]
    hparams = {name: float(getattr(config, name)) for name in names}
    return plan_grid(config, hparams, names)


def _learner(config: Any, env: Env) -> Any:
    shared = learners.agent_sizes(config) | {"method": config.method}
    shared["transform"] = learners.transform_of(config, spec_of(env))
    if not _is_online(config):
        return OfflineImitationLearner(spec=spec_of(env), **shared)
    learners.check_steps(config)
    return OnlineImitationLearner(env=env, **shared, **{k: getattr(config, k) for k in _ONLINE})


def _validated(one: Trained, episodes: int) -> Trained:
    if one.policy is None:
        return one
    played = play(one.env, TEST_SEED + 1, episodes, None, one.policy, "Validating")
    return replace(one, validation=episode_returns(played).mean())


def _baselines(
    config: Any, env: Env, trainer: Trainer, demos: Demonstrations, buffer: Any, ours: list[Trained]
) -> dict[str, dict[str, Any]]:
    """Cloning is what ``--method bc`` gives with the same seeds and sizes, and no other setting."""
    kept = ("seed", "seeds", "hidden", "layer_norm", "batch_size")
    plain = ImitateConfig(
        config.task, method="bc", **{name: getattr(config, name) for name in kept}
    )
    plain = _with_defaults(plain, spec_of(env))
    runs, clones = _plan_runs(plain, set(_OF_VALUES)), ours
    same = (*kept, "method", "steps", "learning_rate", "harmonic", "shift", "sweep")
    if any(getattr(config, name) != getattr(plain, name) for name in same):
        clones, _ = train_policies(
            plain, env, trainer, "baseline", _learner(plain, env), buffer, runs, decay=True
        )
    scores = [
        return_metrics(
            play(env, TEST_SEED, config.test_episodes, None, one.policy, "Scoring cloning"),
            "return",
        )
        for one in clones
        if one.policy is not None
    ]
    found: dict[str, dict[str, Any]] = {}
    if scores:
        found["bc"] = {key: np.mean([one[key] for one in scores]) for key in scores[0]}
        found["bc"]["return_by_seed"] = [one["return"] for one in scores]
    if demos.returns is not None:
        found["recorded"] = {"return": demos.returns.mean(), "return_std": demos.returns.std()}
    return found
