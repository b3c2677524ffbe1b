"""``fmrl train offline``."""

from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.agents import FilteredActor, OfflineData, OfflineLearner
from fmrl_jax.commands.common.goals import Goal
from fmrl_jax.commands.common.messages import announce
from fmrl_jax.commands.common.playing import require_same_sizes
from fmrl_jax.commands.common.sources import InMemory, Sources, as_paths, column_flags
from fmrl_jax.commands.fit.config import FitConfig
from fmrl_jax.commands.fit.plan import make_plan, plan_runs
from fmrl_jax.commands.fit.run import fit
from fmrl_jax.commands.train import learners
from fmrl_jax.commands.train.config import OfflineConfig
from fmrl_jax.commands.train.results import (
    Outcome,
    Trained,
    binned_curve,
    episode_returns,
    log_interval,
)
from fmrl_jax.data import Trajectories, load_trajectories
from fmrl_jax.data.files.tables import matching
from fmrl_jax.data.replay import Replay
from fmrl_jax.data.segments import align, clocks_differ, digest, first_episodes
from fmrl_jax.dynamics import Ensemble, ModelEnv, Simulation
from fmrl_jax.envs import EnvSpec, collect_episodes
from fmrl_jax.envs.own_goal import check_goal, read_bounds
from fmrl_jax.envs.spec import schema_of, spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env
from fmrl_jax.runs.folder import RunFolder
from fmrl_jax.runs.models import load
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer

MODEL_FOLDER = "model"
VALIDATION_EPISODES = 16
_AS_IN_FIT = (
    *("members", "activation", "history", "loss_horizon", "beta", "weights", "loss", "rollout"),
    *("weight_decay", "seed", "seeds", "data_seed", "checkpoint_every"),
)


def train_offline(
    config: OfflineConfig, goal: Goal, folder: RunFolder, data: InMemory | None
) -> Outcome:
    config = replace(config, data=as_paths(config.data))
    label = ", ".join(Path(name).name for name in config.data) or "The data"
    env = goal.task(config.task, config) if config.task else None
    recorded, notes = _read(config, label, data, env)
    spec = _recorded_spec(config, recorded, goal) if env is None else spec_of(env)
    if env is not None:
        goal = Goal(getattr(env, "reward_fn", None), getattr(env, "done_fn", None), None)
    has_reward = goal.reward_fn is not None or recorded.rewards is not None
    if env is not None:
        learners.check_task("offline", config.task, spec)
    learners.check_task("offline", label, replace(spec, has_reward=has_reward))
    config = learners.with_defaults(config, spec)
    runs = learners.plan_runs(config)
    if goal.reward_fn is not None:
        recorded = replace(recorded, rewards=None, schema=replace(recorded.schema, rewards=None))
    fitting = _fit_config(config, folder.path / MODEL_FOLDER)
    demand = make_plan(fitting, Sources(label, recorded, None, ""), len(plan_runs(fitting))).demand
    # The agent counts as one more stage, since its size is known only once the model is.
    demand = replace(demand, programs=demand.programs + 1, stages=demand.stages + 1)
    folder.begin(goal.digest(config.task, spec, digest(recorded)), demand=demand)
    announce(config, notes, [], folder.path)

    fitted = fit(fitting, recorded)
    trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
    trainer.resumed_steps = fitted["timing"]["resumed_steps"]
    models = {
        run["seed"]: load(fitted["out"], index)
        for index, run in enumerate(fitted["runs"])
        if run["status"] == "finished"
    }
    trained = _train_agents(config, goal, spec, recorded, models, runs, trainer)
    if env is not None:
        trained = [replace(one, env=env) for one in trained]

    warnings = list(fitted["warnings"])
    if recorded.terminated.any() and goal.done_fn is None:
        warnings.append(
            "Episodes terminate, and the model's rollouts cannot know when. Give --done-fn."
        )
    if not models:
        warnings.append("The model's training diverged. Lower --model-learning-rate.")
    metric = "estimated_return" if env is None else "return"
    notes.append(f"The model, in {MODEL_FOLDER}/report.html: {fitted['verdict']}")
    source = f"{Path(config.task).name} from {label}" if config.task else label
    earned = _recorded_return(recorded, goal, spec)
    baselines = {} if earned is None else {"recorded": {metric: earned}}
    if earned is None:
        notes.append(f"No recorded episode lasts {spec.max_steps:,} steps, so none is a baseline.")
    return Outcome(config, source, trained, trainer, metric, baselines, notes, warnings)


def _read(
    config: OfflineConfig, label: str, data: InMemory | None, env: Env | None
) -> tuple[Trajectories, list[str]]:
    """The recordings, in the order of the task's columns."""
    if bool(config.data) == (data is not None):
        raise InputError("offline learns from recordings. Name them, as in --data log.csv")
    if not isinstance(data, Trajectories):
        data = load_trajectories(
            list(config.data) if data is None else data, **column_flags(config)
        )
    data = first_episodes(data, config.episodes or data.num_episodes)
    own = data.schema
    if not own.actions:
        raise InputError(f"{label} has no actions. Name their columns with --actions.")
    if env is None:
        return data, []
    task = schema_of(env)
    require_same_sizes(asdict(own), asdict(task), label, config.task)
    if clocks_differ(own.dt, task.dt):
        raise InputError(
            f"{label} has a time step of {own.dt:.4g} s, but {config.task} has {task.dt:.4g} s. "
            "Resample it with --dt."
        )
    notes = []
    for role in ("observations", "actions"):
        wanted = getattr(task, role)
        if not all(matching(name, getattr(own, role)) for name in wanted):
            notes.append(f"The {role} are taken in order as {', '.join(wanted)}.")
            data = replace(data, schema=replace(data.schema, **{role: wanted}))
    return align(
        data, replace(task, rewards=own.rewards), source=label, reference=config.task
    ), notes


def _recorded_spec(config: OfflineConfig, data: Trajectories, goal: Goal) -> EnvSpec:
    """The task that recordings describe. Its actions keep to the recorded range, unless told."""
    if config.noise or config.physics != "mjx":
        raise InputError(
            "--noise and --physics apply to a task, not to recordings. Leave them out."
        )
    schema, actions = data.schema, np.delete(np.asarray(data.actions), data.bounds[1:] - 1, axis=0)
    check_goal(goal.reward_fn, goal.done_fn, len(schema.observations), len(schema.actions))
    seen = np.column_stack([actions.min(axis=0), actions.max(axis=0)])
    low, high = read_bounds(goal.action_bounds or seen, schema.actions)
    return EnvSpec(
        observation_names=schema.observations,
        action_names=schema.actions,
        action_low=low,
        action_high=high,
        num_actions=schema.num_actions,
        max_steps=min(int(np.diff(data.bounds).max()) - 1, EnvSpec.max_steps),
        dt=schema.dt,
        angles=schema.angles,
    )


def _recorded_return(data: Trajectories, goal: Goal, spec: EnvSpec) -> float | None:
    """The mean return, under the goal in force, of the episodes that run their whole course."""
    steps = jax.tree.map(lambda leaf: leaf[:, 0], Replay.from_trajectories(data).transitions)
    step, rewards, ends = (
        (steps.observation, steps.action, steps.next_observation),
        steps.reward,
        steps.terminated,
    )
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


def _fit_config(config: OfflineConfig, out: Path) -> FitConfig:
    return FitConfig(
        hidden=tuple(config.model_hidden),
        steps=config.model_steps,
        batch_size=config.model_batch_size,
        learning_rate=config.model_learning_rate or FitConfig.learning_rate,
        out=out,
        **{name: getattr(config, name) for name in _AS_IN_FIT},
    )


def _train_agents(
    config: OfflineConfig,
    goal: Goal,
    spec: EnvSpec,
    recorded: Trajectories,
    models: dict[int, Ensemble],
    runs: list[Run],
    trainer: Trainer,
) -> list[Trained]:
    """Each run in its seed's model. Runs whose models have one architecture train side by side."""
    sizes = ("branches", "branch_length", "horizon", "candidates", "elites", "particles")
    learner = OfflineLearner(
        reward_fn=goal.reward_fn,
        done_fn=goal.done_fn,
        **learners.agent_sizes(config),
        **{name: getattr(config, name) for name in sizes},
    )
    starts = recorded.observations[recorded.bounds[:-1], None].astype(np.float32)
    envs = {
        seed: ModelEnv(model, starts, spec=spec, reward_fn=goal.reward_fn, done_fn=goal.done_fn)
        for seed, model in models.items()
    }
    groups = defaultdict(list)
    for seed, model in models.items():
        groups[model.architecture].append(seed)
    no_curve = {"name": "imagined_reward", "steps": [], "values": []}
    # Without any model, the environment only describes the task.
    any_env = next(iter(envs.values()), ModelEnv(None, starts, spec=spec))  # type: ignore[arg-type]
    trained = [Trained(run, None, no_curve, np.nan, any_env) for run in runs]
    for seeds in groups.values():
        stacked = [models[seed] for seed in seeds]
        data = OfflineData.from_trajectories(recorded, stacked, spec.action_low, spec.action_high)
        chosen = {
            index: Run(run.seed, {**run.hparams, "model": seeds.index(run.seed)})
            for index, run in enumerate(runs)
            if run.seed in seeds
        }
        learners.check_fits(config, spec, learner, list(chosen.values()), data)
        steps: Any = config.steps
        training = trainer.train(
            f"offline-from{min(chosen)}",
            "Training SAC in the model",
            learner,
            data,
            chosen,
            steps=steps,
            log_every=log_interval(steps),
        )
        for place, index in enumerate(chosen):
            env, policy = envs[runs[index].seed], training.models[place]
            log = (training.history[key][:, place] for key in ("step", "imagined_reward"))
            curve = binned_curve("imagined_reward", *log, weights=1.0)  # type: ignore[misc]
            if training.statuses[place] == "finished":
                trained[index] = Trained(runs[index], policy, curve, _validate(env, policy), env)
    return trained


def _validate(env: ModelEnv, policy: Any) -> float:
    """The actor's return in the model, which decides a sweep without touching the real task."""
    actor = FilteredActor(Simulation(env.model), policy.policy.replace(explore=False))
    played = collect_episodes(env, jax.random.key(0), episodes=VALIDATION_EPISODES, policy=actor)
    return float(episode_returns(played).mean())
