"""``fmrl train offline``."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

import jax
import numpy as np

from fmrl_jax.agents.offline_recipe import (
    Offline,
    episode_starts,
    recorded_task,
    select_recordings,
    train_in_models,
)
from fmrl_jax.agents.policies import Actor, FilteredActor
from fmrl_jax.agents.training import policies_of
from fmrl_jax.commands.common.goals import Goal, task_fingerprint
from fmrl_jax.commands.common.messages import announce
from fmrl_jax.commands.common.sources import InMemory, as_paths, reading_flags
from fmrl_jax.commands.fit.config import FitConfig
from fmrl_jax.commands.fit.run import fit
from fmrl_jax.commands.sweeps.growth import Growth
from fmrl_jax.commands.train.config import OfflineConfig
from fmrl_jax.commands.train.learners import (
    as_recipe,
    first_steps,
    plan_runs,
    sized,
    with_defaults,
    with_init,
)
from fmrl_jax.commands.train.results import (
    Outcome,
    Trained,
    binned_curve,
    evaluation_curve,
    score_runs,
    with_validation,
)
from fmrl_jax.data import Trajectories, load_trajectories
from fmrl_jax.data.replay import Replay
from fmrl_jax.data.segments import digest
from fmrl_jax.dynamics import ModelEnv, Simulation
from fmrl_jax.dynamics.networks import make_network, network_fingerprint
from fmrl_jax.dynamics.plan import plan_fit
from fmrl_jax.dynamics.transfer import Transfer
from fmrl_jax.envs import EnvSpec
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env
from fmrl_jax.planning import GuidedMPC
from fmrl_jax.runs.folder import RunFolder
from fmrl_jax.runs.identity import weights_digest
from fmrl_jax.runs.models import load
from fmrl_jax.runs.trainer import Trainer

MODEL_FOLDER = "model"
VALIDATION_EPISODES = 16
_NO_CURVE = {"name": "imagined_reward", "steps": [], "values": []}


def train_offline(
    config: OfflineConfig, goal: Goal, folder: RunFolder, growth: Growth, data: InMemory | None
) -> Outcome:
    """Fit the models in a run folder of their own, and train each run in that of its seed."""
    config = replace(config, data=as_paths(config.data))
    label = ", ".join(Path(name).name for name in config.data) or "The data"
    real = goal.task(config.task, config) if config.task else None
    recorded, notes = _read(config, folder, label, data, real)
    if real is None and (
        config.noise or config.physics != "mjx" or config.action_repeat > 1 or config.randomise
    ):
        raise InputError(
            "--noise, --physics, --action-repeat and --randomise apply to a task, not to "
            "recordings. Leave them out."
        )
    env = recorded_task(recorded, **vars(goal)) if real is None else real
    spec, traits = spec_of(env), traits_of(env)
    goal = Goal(traits.reward_fn, traits.done_fn, None)
    given, chosen = sized(with_init(as_recipe(Offline, config)), env, config.task or label, folder)
    notes += chosen
    recipe, recorded = given.for_recordings(recorded, env, label, config.task or label)
    first_steps(given, env, label, growth)  # They decide no other setting, but must not shrink.
    config, runs = with_defaults(config, recipe), growth.arrange(plan_runs(config, recipe, spec))
    recipe.demand(spec, len(runs), config.test_episodes)
    fitting = FitConfig(
        seed=config.seed,
        seeds=config.seeds,
        out=folder.path / MODEL_FOLDER,
        checkpoint_every=config.checkpoint_every,
        **recipe.fit_settings(),
    )
    inherited = recipe.start_model
    transfer = None if inherited is None else Transfer.of(inherited, recorded.schema, (), label)
    demand = plan_fit(fitting, recorded, runs=config.seeds, label=label, transfer=transfer).demand
    network = make_network(config.network)
    folder.begin(
        goal.digest(config.task, spec, digest(recorded)),
        # The agent counts as one more stage, since its size is known only once the model is.
        demand=replace(demand, programs=demand.programs + 1, stages=demand.stages + 1),
        fingerprints={
            "task": task_fingerprint(config.task),
            "network": network_fingerprint(network, recorded.schema),
            "init": None if inherited is None else weights_digest(inherited),
        },
    )
    announce(config, notes, [], folder.path)

    fitted = fit(fitting, recorded, init=inherited)
    trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
    trainer.resumed_steps = fitted["timing"]["resumed_steps"]
    models = {
        run["seed"]: load(fitted["out"], index, network=network)
        for index, run in enumerate(fitted["runs"])
        if run["status"] == "finished"
    }
    starts, functions = episode_starts(recorded), (goal.reward_fn, goal.done_fn)
    imagined = {k: ModelEnv(x, starts, None, None, spec, *functions) for k, x in models.items()}
    # Without a real task, a run is scored in its own model, and the baseline in the first.
    first = next(iter(imagined.values()), env) if real is None else real
    trained = [Trained(run, None, _NO_CURVE, np.nan, first) for run in runs]
    groups = train_in_models(recipe, env, recorded, models, runs, trainer, config.test_episodes)
    for places, training in groups:
        for index, (place, policy) in enumerate(zip(places, policies_of(training), strict=True)):
            if policy is not None:
                steps, rewards = (
                    training.history[x][:, index] for x in ("step", "imagined_reward")
                )
                curve = binned_curve("imagined_reward", steps, rewards, 1.0)
                own = imagined[runs[place].seed]
                scored_in = own if real is None else real
                evaluated = evaluation_curve(training, index)
                trained[place] = Trained(runs[place], policy, curve, np.nan, scored_in, evaluated)
    trained = _validated(trained, imagined)

    warnings = list(fitted["warnings"])
    if recorded.terminated.any() and goal.done_fn is None:
        warnings.append(
            "Episodes terminate, and the model's rollouts cannot know when. Give --done-fn."
        )
    if not models:
        warnings.append("The model's training diverged. Lower --model-learning-rate.")
    metric = "estimated_return" if real is None else "return"
    notes.append(f"The model, in {MODEL_FOLDER}/report.html: {fitted['verdict']}")
    if recorded.schema.inputs:
        notes.append("The returns in the model are with the measured inputs at their mean.")
    source = f"{Path(config.task).name} from {label}" if config.task else label
    earned = _recorded_return(recorded, goal, spec)
    baselines = {} if earned is None else {"recorded": {metric: earned}}
    if earned is None:
        notes.append(f"No recorded episode lasts {spec.max_steps:,} steps, so none is a baseline.")
    return Outcome(config, source, trained, trainer, metric, baselines, notes, warnings)


def _read(
    config: OfflineConfig, folder: RunFolder, label: str, data: InMemory | None, env: Env | None
) -> tuple[Trajectories, list[str]]:
    """The recordings, in the order of the task's columns."""
    if bool(config.data) == (data is not None):
        raise InputError("offline learns from recordings. Name them, as in --data log.csv")
    if not isinstance(data, Trajectories):
        data = load_trajectories(
            list(config.data) if data is None else data, **reading_flags(config, folder)
        )
    return select_recordings(data, config.episodes, env, label, config.task)


def _recorded_return(data: Trajectories, goal: Goal, spec: EnvSpec) -> float | None:
    """The mean return, under the goal in force, of the episodes that run their whole course."""
    steps = jax.tree.map(lambda leaf: leaf[:, 0], Replay.from_trajectories(data).transitions)
    step = steps.observation, steps.action[:, : len(spec.action_names)], steps.next_observation
    rewards, ends = steps.reward, steps.terminated
    if goal.reward_fn is not None:
        rewards = jax.vmap(goal.reward_fn)(*step)
    if goal.done_fn is not None:
        ends = np.logical_or(ends, jax.vmap(goal.done_fn)(*step))
    firsts = np.flatnonzero(np.diff(np.repeat(data.episodes, np.diff(data.bounds) - 1))) + 1
    returns = []
    for earned, ended in zip(
        *(np.split(np.asarray(x, float), firsts) for x in (rewards, ends)), strict=True
    ):
        length = min([*(np.flatnonzero(ended)[:1] + 1), spec.max_steps])
        # A file without next observations lacks each episode's last step.
        if len(earned) >= length - 1:
            returns.append(earned[:length].sum())
    return float(np.mean(returns)) if returns else None


def _validated(trained: list[Trained], imagined: Mapping[int, ModelEnv]) -> list[Trained]:
    """With each actor's return in its model, which decides a sweep without the real task."""

    def actor_alone(one: Trained) -> Trained:
        if not isinstance(one.policy, GuidedMPC):
            return one
        env, actor = imagined[one.run.seed], cast(Actor, one.policy.policy).replace(explore=False)
        return replace(one, env=env, policy=FilteredActor(Simulation(env.model), actor))

    scores = score_runs(list(map(actor_alone, trained)), 0, VALIDATION_EPISODES, "Validating")
    return with_validation(trained, scores)
