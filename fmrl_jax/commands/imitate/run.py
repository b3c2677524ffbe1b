"""``fmrl imitate``."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from fmrl_jax.agents.training import check_fits, prepare
from fmrl_jax.commands.common.goals import Goal, task_fingerprint, with_physics
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.sources import InMemory, as_paths, column_flags
from fmrl_jax.commands.imitate.config import ImitateConfig
from fmrl_jax.commands.sweeps.driver import sweeping
from fmrl_jax.commands.sweeps.growth import open_sweep
from fmrl_jax.commands.train.learners import (
    as_recipe,
    first_steps,
    plan_runs,
    prepare_on,
    sized,
    trained_on,
)
from fmrl_jax.commands.train.results import (
    TEST_SEED,
    Outcome,
    Trained,
    finish,
    score_runs,
    train_policies,
    with_validation,
)
from fmrl_jax.data import Trajectories
from fmrl_jax.envs.spec import numbering_notes, spec_of
from fmrl_jax.envs.traits import StepFunction
from fmrl_jax.errors import InputError
from fmrl_jax.imitation.recipe import Imitation, load_demonstrations
from fmrl_jax.interfaces import Env
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.trainer import Trainer
from fmrl_jax.settings import refuse_idle

_NOT_CONFIGURATION = ("demos", "out", "checkpoint_every", "reward_fn", "done_fn")
_NO_REWARD = "The task has no reward, so every return is 0. Give --reward-fn for a score."


@command
@sweeping(lambda config: Imitation.rate_names)
def imitate(
    config: ImitateConfig,
    data: InMemory | None = None,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
) -> dict[str, Any]:
    """Learn a policy from demonstrations, score it against cloning, and write its run folder.

    Args:
        config: The flags of ``fmrl imitate``. Its ``task`` may be an ``Env``.
        data: Demonstrations in memory, in place of ``config.demos``.
        reward_fn: A reward in place of the task's. Either serves only the score.
        done_fn: The same for terminations.

    Returns:
        The result object. ``fmrl_jax.load(result["out"])`` gives the policy.
    """
    config = replace(config, task=os.fspath(config.task), demos=as_paths(config.demos))
    if bool(config.demos) == (data is not None):
        raise InputError("Give one set of demonstrations, as in: --demos expert.npz")
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    settings["task"] = Path(config.task).name
    with Stopwatch() as stopwatch, open_sweep(config, "imitate", settings) as (folder, growth):
        config = with_physics(config, folder, config.task)
        goal = Goal.of(config, reward_fn, done_fn)
        spec = spec_of(env := goal.task(config.task, config))
        if spec.stack > 1:
            config = replace(config, atari_network=folder.resolve("atari_network", "small"))
        recipe, chosen = sized(as_recipe(Imitation, config), env, config.task, folder)
        first = first_steps(recipe, env, config.task, growth)
        recipe = trained_on(recipe, env, config.task, first)
        columns = column_flags(config, folder)
        if isinstance(data, Trajectories):
            refuse_idle(config, ImitateConfig, {"data that is loaded": tuple(columns)})
        source = list(config.demos) if data is None else data
        demos = load_demonstrations(source, spec, episodes=config.episodes, **columns)
        config, runs = replace(config, **vars(recipe)), plan_runs(config, recipe, spec)
        runs, (setup, notes) = growth.arrange(runs), prepare_on(recipe, env, first, demos.buffer)
        notes = [*demos.notes, *notes, *chosen, *numbering_notes(spec)]
        folder.begin(
            goal.digest(config.task, spec, demos.digest),
            demand=replace(check_fits(recipe, env, setup, len(runs)), programs=2),
            fingerprints={"task": task_fingerprint(config.task)},
        )
        warnings = [] if spec.has_reward else [_NO_REWARD]
        announce(config, notes, warnings, folder.path)

        trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
        setup = replace(setup, data=jax.device_put(setup.data))
        trained, _ = train_policies(recipe, env, setup, runs, trainer)
        trained = with_validation(
            trained, score_runs(trained, TEST_SEED + 1, config.test_episodes, "Validating")
        )
        name = config.method + " offline" * (config.offline and config.method == "iq")
        name += " + harmonic" * config.harmonic + " + shift" * config.shift
        baselines = _cloning_baseline(config, env, trainer, setup.data, trained, first)
        if (returns := demos.returns) is not None:
            baselines["recorded"] = {"return": returns.mean(), "return_std": returns.std()}
        recorded = {"demonstrations": demos.episodes, "transitions": demos.transitions}
        outcome = Outcome(
            *(config, Path(config.task).name, trained, trainer),
            baselines=baselines,
            notes=notes,
            warnings=warnings,
        )
        return finish(outcome, folder.path, stopwatch, "imitate", name, recorded)


def _cloning_baseline(
    config: ImitateConfig,
    env: Env,
    trainer: Trainer,
    buffer: PyTree,
    ours: list[Trained],
    first: int,
) -> dict[str, dict[str, Any]]:
    """Cloning is what ``--method bc`` gives with the same seeds and sizes, and no other setting."""
    names = ("hidden", "layer_norm", "batch_size", "atari_network")
    sizes = {name: getattr(config, name) for name in names}
    plain = Imitation(method="bc", **sizes).with_defaults(env)
    same = plain.pick("method", "steps", "learning_rate", "harmonic", "shift")
    clones, grown = ours, first != config.steps
    if config.sweep or grown or any(getattr(config, name) != value for name, value in same.items()):
        runs = plan_runs(replace(config, sweep=()), plain, spec_of(env))
        setup = prepare(plain, env, buffer)
        clones, _ = train_policies(plain, env, setup, runs, trainer, "baseline")
    found = score_runs(clones, TEST_SEED, config.test_episodes, "Scoring cloning in")
    scores = [score.metrics() for score in found if score is not None]
    if not scores:
        return {}
    means = {key: np.mean([one[key] for one in scores]) for key in scores[0]}
    return {"bc": means | {"return_by_seed": [one["return"] for one in scores]}}
