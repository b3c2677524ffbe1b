"""Control from recordings, with the defaults of ``fmrl train offline``."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from fmrl_jax.agents.branches import branch_defaults
from fmrl_jax.agents.ensemble_recipe import default_model_hidden, idle_model_settings, model_width
from fmrl_jax.agents.offline import OfflineData, OfflineLearner
from fmrl_jax.agents.recipe import Recipe, agent_defaults, agent_floats, agent_sizes, step_size
from fmrl_jax.agents.settings import OfflineSettings
from fmrl_jax.agents.starts import model_in, unusable
from fmrl_jax.agents.training import (
    Setting,
    check_fits,
    check_seed,
    policies_of,
    prepare,
    require_policy,
    train_runs,
)
from fmrl_jax.data import Schema, Trajectories
from fmrl_jax.data.files.tables import matching
from fmrl_jax.data.segments import align, clocks_differ, first_episodes
from fmrl_jax.dynamics import Ensemble, ModelEnv, fit_dynamics
from fmrl_jax.dynamics.networks.lookup import make_network
from fmrl_jax.envs.make import TaskLike, make_env
from fmrl_jax.envs.own_goal import Bounds, check_goal, read_bounds
from fmrl_jax.envs.spec import EnvSpec, schema_of, spec_of
from fmrl_jax.envs.traits import StepFunction, traits_of
from fmrl_jax.errors import DivergedError, InputError
from fmrl_jax.interfaces import Dynamics, Env, Policy
from fmrl_jax.planning import GuidedMPC
from fmrl_jax.runs import Run, Trainer, Training
from fmrl_jax.settings import make_settings

STEPS = 50_000
_AS_IN_FIT = (
    *("network", "members", "activation", "history", "loss_horizon", "beta", "weights", "loss"),
    *("rollout", "weight_decay", "data_seed"),
)


def train_offline(
    trajectories: Trajectories,
    env: TaskLike | None = None,
    steps: int | None = None,
    seed: int = 0,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
    action_bounds: Bounds | None = None,
    trainer: Trainer | None = None,
    **settings: Setting,
) -> GuidedMPC:
    """Learn a controller from recordings alone, as ``fmrl train offline`` does.

    It fits a model by ``fit_dynamics``, and trains SAC on that model's rollouts.

    Args:
        trajectories: The recordings, with their actions, as ``load_trajectories`` gives them.
        env: The task that gives the goal and the action bounds, or its name. Only ``eval_every``
            plays it.
        steps: Updates of SAC (50,000).
        seed: Of the model and the agent.
        reward_fn: The reward of an observation, an action and the next observation. By default
            the task's function, or else a reward that is learned from the recorded ones.
        done_fn: The same for whether an episode terminates. That is never learned.
        action_bounds: One ``(low, high)`` for all actions, or one for each. By default the task's,
            or else the recorded range.
        trainer: With a folder, it adds checkpoints and a log.
        **settings: The command's other flags for the model and the agent, such as ``penalty=1``.
            ``network`` may be a ``DynamicsNetwork``.

    Returns:
        The policy that the command stores for this seed. Its ``policy`` is the actor alone, and
        its ``simulation.model`` the fitted ensemble. Its ``act`` takes any measured ``inputs``.

    Raises:
        DivergedError: If the loss of the model or of the agent became infinite or NaN.
    """
    check_seed(seed)
    recipe = make_settings(Offline, {"steps": steps, **settings})
    if not isinstance(trajectories, Trajectories):
        raise InputError("Give `trajectories` as fmrl_jax.data.load_trajectories returns them.")
    goal: dict[str, Any] = {"reward_fn": reward_fn, "done_fn": done_fn}
    goal["action_bounds"] = action_bounds
    env = None if env is None else make_env(env, **goal)
    recorded, _ = select_recordings(trajectories, recipe.episodes, env)
    env = recorded_task(recorded, **goal) if env is None else env
    recipe, recorded = recipe.for_recordings(recorded, env)
    trainer = trainer or Trainer()
    try:
        model = fit_dynamics(
            recorded, seed=seed, init=recipe.start_model, trainer=trainer, **recipe.fit_settings()
        )
    except DivergedError as error:
        raise DivergedError(
            "The model's training diverged. Lower `model_learning_rate`."
        ) from error
    ((_, training),) = train_in_models(recipe, env, recorded, {seed: model}, [Run(seed)], trainer)
    return cast(GuidedMPC, require_policy(recipe, policies_of(training)[0]))


@dataclass(frozen=True, kw_only=True)
class Offline(OfflineSettings, Recipe):
    """The recipe of ``offline``. Its ``env`` only describes the task, and is never played."""

    rate_names = ("learning_rate", "discount", "target_rate", "temperature", "penalty")
    has_model = True

    def hparams(self, spec: EnvSpec) -> dict[str, float]:
        # Without a penalty, a rollout steps only its own member.
        return {k: v for k, v in super().hparams(spec).items() if k != "penalty" or v}

    def idle_settings(self, spec: EnvSpec) -> Mapping[str, Sequence[str]]:
        return idle_model_settings(self)

    def defaults(self, env: Env) -> dict[str, Any]:
        usual = agent_defaults(spec := spec_of(env)) | branch_defaults(spec, factor=4)
        if make_network(self.network) is None:
            usual["model_hidden"] = default_model_hidden(spec)
        return usual | {"steps": STEPS, "target_rate": 0.03}

    def learner(self, env: Env) -> OfflineLearner:
        traits = traits_of(env)
        return OfflineLearner(
            reward_fn=traits.reward_fn,
            done_fn=traits.done_fn,
            **agent_sizes(self),
            **self.pick("branches", "branch_length"),
            **self.pick("horizon", "candidates", "elites", "particles"),
        )

    def scored_in(self, env: Env, policy: Policy) -> Env:
        if isinstance(env, ModelEnv) and env.model is None:  # The recordings have no task.
            return env.replace(model=cast(GuidedMPC, policy).simulation.model)
        return env

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        step = sum(self.hidden) + step_size(spec) + model_width(self, spec)
        plan = (self.particles or self.members) * step + self.horizon * step_size(spec)
        branch = step + 2 * (self.branch_length or 0) * step_size(spec)
        return agent_floats(self, spec) + episodes * self.candidates * plan + self.branches * branch

    def for_recordings(
        self, recorded: Trajectories, env: Env, label: str = "The data", task: str = "the task"
    ) -> tuple["Offline", Trajectories]:
        """The settings with their defaults, and the recordings to fit the model to.

        Those lose their rewards if the task has a function for them.
        """
        recipe, reward_fn = self.for_task(env, task), traits_of(env).reward_fn
        if reward_fn is not None:
            schema = replace(recorded.schema, rewards=None)
            return recipe, replace(recorded, rewards=None, schema=schema)
        if recorded.rewards is None:
            raise InputError(f"{label} has no reward. Give yours with `reward_fn`.")
        return recipe, recorded

    @property
    def start_model(self) -> Ensemble | None:
        """The model of ``init``, which the fit trains on from."""
        if (model := model_in(self.init)) is None and self.init is not None:
            raise unusable(self.init, self.name)
        return model

    def fit_settings(self) -> dict[str, Any]:
        """The settings of the model, under the names that they have in ``fit``."""
        own = self.pick("model_hidden", "model_steps", "model_batch_size", "model_learning_rate")
        renamed = {name.removeprefix("model_"): value for name, value in own.items() if value}
        # The agent's sizes and defaults are those for an mlp.
        network = {"network": "mlp"} if self.network == "auto" else {}
        return self.pick(*_AS_IN_FIT) | renamed | network


def select_recordings(
    data: Trajectories,
    episodes: int | None,
    env: Env | None,
    label: str = "The data",
    task: str = "the task",
) -> tuple[Trajectories, list[str]]:
    """The first episodes, with their columns in the task's order, and notes on how they match."""
    data = first_episodes(data, episodes or data.num_episodes)
    if not (own := data.schema).controls:
        raise InputError(f"{label} has no actions. Name their columns with `actions`.")
    if env is None:
        return data, []
    if own.inputs:
        raise InputError(f"No measured inputs come from {task}. Leave out the task, or `inputs`.")
    if _sizes(own) != _sizes(wanted := schema_of(env)):
        raise InputError(
            f"{label} has {_sizes(own)}, but {task} has {_sizes(wanted)}. Name its task."
        )
    if clocks_differ(own.dt, wanted.dt):
        raise InputError(
            f"{label} has a time step of {own.dt:.4g} s, but {task} has {wanted.dt:.4g} s. "
            "Resample it with `dt`."
        )
    notes = []
    for role in ("observations", "actions"):
        names = getattr(wanted, role)
        if not all(matching(name, getattr(own, role)) for name in names):
            notes.append(f"The {role} are taken in order as {', '.join(names)}.")
            data = replace(data, schema=replace(data.schema, **{role: names}))
    return align(data, replace(wanted, rewards=own.rewards), source=label, reference=task), notes


def recorded_task(
    data: Trajectories,
    reward_fn: StepFunction | None,
    done_fn: StepFunction | None,
    action_bounds: Bounds | None,
) -> ModelEnv:
    """The task that recordings describe, as yet without a model to step it.

    Its actions keep to the recorded range, unless bounds are given.
    """
    schema, actions = data.schema, np.delete(np.asarray(data.actions), data.bounds[1:] - 1, axis=0)
    check_goal(reward_fn, done_fn, len(schema.observations), len(schema.controls))
    seen = np.column_stack([actions.min(axis=0), actions.max(axis=0)])[: len(schema.controls)]
    low, high = read_bounds(seen if action_bounds is None else action_bounds, schema.controls)
    spec = EnvSpec(
        observation_names=schema.observations,
        action_names=schema.controls,
        action_low=low,
        action_high=high,
        num_actions=schema.num_actions,
        max_steps=min(int(np.diff(data.bounds).max()) - 1, EnvSpec.max_steps),
        dt=schema.dt,
        angles=schema.angles,
    )
    model = cast(Dynamics, None)
    return ModelEnv(model, episode_starts(data), spec=spec, reward_fn=reward_fn, done_fn=done_fn)


def episode_starts(data: Trajectories) -> np.ndarray:
    """The first observation of each stretch, as contexts ``[stretches, 1, obs]``."""
    return data.observations[data.bounds[:-1], None].astype(np.float32)


def train_in_models(
    recipe: Offline,
    env: Env,
    recorded: Trajectories,
    models: Mapping[int, Ensemble],
    runs: Sequence[Run],
    trainer: Trainer,
    episodes: int = 1,
) -> Iterator[tuple[list[int], Training]]:
    """Train each run in the model of its seed, side by side where those have one architecture.

    It yields the places in ``runs`` of each such group, with its training. A run whose seed has no
    model is left out. There must be memory to play ``episodes`` at once afterwards.
    """
    spec, groups = spec_of(env), defaultdict(list)
    for seed, model in models.items():
        groups[model.architecture].append(seed)
    for seeds in groups.values():
        stacked = [models[seed] for seed in seeds]
        data = OfflineData.from_trajectories(recorded, stacked, spec.action_low, spec.action_high)
        chosen = {
            place: Run(run.seed, {**run.hparams, "model": seeds.index(run.seed)})
            for place, run in enumerate(runs)
            if run.seed in seeds
        }
        check_fits(recipe, env, setup := prepare(recipe, env, data), len(chosen), episodes)
        names = f"offline-from{min(chosen)}", "Training SAC in the model"
        yield list(chosen), train_runs(recipe, setup, chosen, trainer, *names)


def _sizes(schema: Schema) -> str:
    choices, actions = schema.num_actions, len(schema.actions)
    kind = f"{choices} discrete" if choices else f"{actions} continuous"
    return f"{len(schema.observations)} observations and {kind} actions"
