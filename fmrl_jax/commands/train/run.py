"""``fmrl train``."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from fmrl_jax.agents.mpc import MpcLearner
from fmrl_jax.agents.named_models import prefix_of
from fmrl_jax.agents.recipe import OnlineRecipe, Recipe, step_size
from fmrl_jax.agents.settings import ModelSettings, PpoSettings
from fmrl_jax.agents.training import Setup, check_fits
from fmrl_jax.commands.common.goals import Goal, task_fingerprint, with_physics
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.sources import InMemory
from fmrl_jax.commands.common.world_models import planning_model
from fmrl_jax.commands.sweeps.driver import sweeping
from fmrl_jax.commands.sweeps.growth import Growth, open_sweep
from fmrl_jax.commands.train.config import (
    ALGORITHMS,
    MpcConfig,
    OfflineConfig,
    PpoConfig,
    TrainConfig,
)
from fmrl_jax.commands.train.learners import (
    first_steps,
    plan_runs,
    prepare_on,
    recipe_of,
    sized,
    trained_on,
    with_defaults,
    with_init,
)
from fmrl_jax.commands.train.offline import train_offline
from fmrl_jax.commands.train.results import Outcome, finish, train_policies
from fmrl_jax.data.files.saving import save_transitions
from fmrl_jax.data.replay import Replay
from fmrl_jax.dynamics.networks import make_network, network_fingerprint
from fmrl_jax.envs.collection import as_columns
from fmrl_jax.envs.spec import EnvSpec, numbering_notes, schema_of, spec_of
from fmrl_jax.envs.traits import StepFunction, traits_of
from fmrl_jax.errors import InputError
from fmrl_jax.extras import local_digest
from fmrl_jax.incontext.fingerprints import forecast_fingerprint
from fmrl_jax.incontext.named import (
    FOLDER,
    LANGUAGE,
    SERIES,
    identifier_of,
    is_built_in,
    kind_of,
)
from fmrl_jax.interfaces import Env, WorldModel
from fmrl_jax.runs.folder import Fingerprint, RunFolder
from fmrl_jax.runs.identity import weights_digest
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.trainer import Trainer
from fmrl_jax.settings import refuse_idle

_NOT_CONFIGURATION = ("data", "out", "checkpoint_every", "reward_fn", "done_fn")


@command
@sweeping(lambda config: recipe_of(config).rate_names)
def train(
    config: TrainConfig,
    data: InMemory | None = None,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
) -> dict[str, Any]:
    """Learn a controller, score it, and write its run folder.

    Args:
        config: That of one algorithm, such as ``SacConfig``. Its ``task`` may be an ``Env``, and
            its ``network`` a ``DynamicsNetwork``.
        data: Recordings in memory, for ``OfflineConfig``.
        reward_fn: A reward function, in place of one that the config would name.
        done_fn: The same for terminations.

    Returns:
        The result object. ``fmrl_jax.load(result["out"])`` gives the policy.
    """
    config, name = replace(config, task=os.fspath(config.task)), ALGORITHMS.name_of(config)
    if data is not None and name != "offline":
        raise InputError(f"{name} learns from its task, and takes no data. Use OfflineConfig.")
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    settings = {"algorithm": name, **settings, "task": Path(config.task).name}
    if settings.get("init"):  # It is known by its weights, wherever it lies.
        settings["init"] = Path(settings["init"]).name
    with Stopwatch() as stopwatch, open_sweep(config, "train", settings) as (folder, growth):
        config = with_physics(config, folder, config.task)
        goal = Goal.of(config, reward_fn, done_fn)
        if isinstance(config, OfflineConfig):
            outcome = train_offline(config, goal, folder, growth, data)
        else:
            outcome = _train_online(config, goal, folder, growth)
        for warning in outcome.warnings:
            say(f"Warning: {warning}")
        return finish(outcome, folder.path, stopwatch, "train", name)


def _train_online(config: TrainConfig, goal: Goal, folder: RunFolder, growth: Growth) -> Outcome:
    spec = spec_of(env := goal.task(config.task, config))
    recipe, chosen = sized(with_init(recipe_of(config)), env, config.task, folder)
    first = first_steps(recipe, env, config.task, growth)
    recipe = trained_on(recipe, env, config.task, first)
    config, runs = with_defaults(config, recipe), growth.arrange(plan_runs(config, recipe, spec))
    if isinstance(config, MpcConfig | PpoConfig):
        recipe = _with_stored_model(config, recipe, env)
    setup, notes = prepare_on(recipe, env, first)
    notes += [*chosen, *numbering_notes(spec)]
    demand = check_fits(recipe, env, setup, len(runs), config.test_episodes)
    demand = replace(demand, stored=_replay_bytes(recipe, spec))
    fingerprints = {"task": task_fingerprint(config.task), **_fingerprints(recipe, setup, env)}
    if (init := vars(recipe).get("init")) is not None:
        fingerprints["init"] = weights_digest(init)
    folder.begin(goal.digest(config.task, spec), demand=demand, fingerprints=fingerprints)
    announce(config, notes, [], folder.path)

    trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
    trained, training = train_policies(recipe, env, setup, runs, trainer)
    terminates = False
    for index, one in enumerate(trained):
        returns, reward = one.curve["values"], training.history["reward"][-1, index]
        late = returns[-max(len(returns) // 5, 1) :]
        validation = late.mean() if len(late) else reward * spec.max_steps
        trained[index] = replace(one, validation=validation)
        if not _stores_replay(recipe, spec):
            continue
        replay = _episodes(training.states[index].replay)
        terminates |= bool(replay["terminals"].any())
        save_transitions(folder.path / f"replay-{index}.npz", replay, schema_of(env))

    warnings = []
    if recipe.has_model and terminates and traits_of(env).done_fn is None:
        warnings.append(
            "Episodes terminated, and the model's rollouts cannot know when. Give --done-fn."
        )
    if isinstance(config, PpoConfig) and config.model:
        notes.append("The policy learned in the model alone. Its score is from the real task.")
        if traits_of(env).ends_early and traits_of(env).done_fn is None:
            warnings.append(
                "If this task's episodes terminate, the model's do not. Give --done-fn."
            )
    return Outcome(config, Path(config.task).name, trained, trainer, notes=notes, warnings=warnings)


def _with_stored_model(config: MpcConfig | PpoConfig, recipe: Any, env: Env) -> Recipe:
    """A recipe opens no folder, so it gets the model of one as an object."""
    model = config.model
    if model is not None and (isinstance(config, PpoConfig) or kind_of(model) == FOLDER):
        return replace(recipe, model=planning_model(model, config.network, env))
    refuse_idle(
        config, type(config), {f"--model {model}" if model else "a real task": ("network",)}
    )
    return recipe


def _fingerprints(recipe: Recipe, setup: Setup, env: Env) -> dict[str, Fingerprint | None]:
    """Of the network or the model that the settings know only by its name."""
    schema, name = schema_of(env), vars(recipe).get("model")
    if isinstance(recipe, ModelSettings):
        return {"network": network_fingerprint(make_network(recipe.network), schema)}
    if isinstance(recipe, PpoSettings):
        return {} if name is None else {"model": weights_digest(name)}
    if isinstance(setup.learner, MpcLearner):
        if not isinstance(name, str):
            return {"model": weights_digest(name)}
        if not is_built_in(name):
            return {"model": forecast_fingerprint(cast(WorldModel, setup.learner.model), schema)}
    if prefix_of(name) in (*LANGUAGE, *SERIES):
        return {"model": local_digest(identifier_of(str(name)))}
    return {}


def _stores_replay(recipe: Recipe, spec: EnvSpec) -> bool:
    """A checkpoint holds the frames of images, and they are too many to store twice."""
    return isinstance(recipe, OnlineRecipe) and not spec.image_shape


def _replay_bytes(recipe: Any, spec: EnvSpec) -> int:
    if not _stores_replay(recipe, spec):
        return 0
    columns = 2 * step_size(spec) + 2
    return 4 * min(recipe.buffer_size, recipe.steps) * columns


def _episodes(replay: Replay) -> dict[str, np.ndarray]:
    ordered, count = jax.device_get(jax.jit(Replay.in_order)(replay))
    return as_columns(jax.tree.map(lambda column: column[:count], ordered))
