"""What makes a learner an agent: its settings, their defaults for a task, and its refusals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import PyTree

from fmrl_jax.agents.settings import AgentSettings, OnlineSettings
from fmrl_jax.agents.table import AGENTS
from fmrl_jax.backend.default_sizes import scaled_batch, scaled_envs
from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.envs.spec import EnvSpec, one_choice, require_vectors, spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, Learner, Policy
from fmrl_jax.settings import refuse_idle

FEW_OBSERVATIONS = 8
RANDOM_STEPS = 1000
LONGEST_ROLLOUT = 1000
"""A rollout may outlast a short episode, whose time limit is no part of the task, up to this."""
_ROLLOUTS = ("horizon", "branch_length", "history")
_COSTLY = ("buffer_size", "hidden", "batch_size", "members", "candidates", "branches", "context")
FEWEST_EPISODES = 5
"""An accelerator's default leaves each environment the steps of at least so many whole episodes."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """An agent as a frozen dataclass of settings, which makes its learner for a task.

    A subclass defines ``learner``, and overrides what else differs. Each field is a keyword of
    the recipe and a flag of its command, with the docstring beneath it as the help.
    """

    steps: int | None = None
    eval_every: int | None = None
    """Also score the policy without exploration after each so many of `steps`, and at the end."""
    eval_episodes: int | None = None
    """Episodes of each such score (5), which are not those of the final one."""

    discrete_actions: ClassVar[bool | None] = False
    """Whether it needs discrete actions or continuous ones. None takes both."""
    plays = False
    """Whether ``steps`` are those of the task, and not updates."""
    reads_images = False
    has_model = False
    """Whether it rolls out a model, which has to be told when episodes terminate."""
    decays = False
    """Whether the learner gets the length of its training, as the hparam ``decay_steps``."""

    @property
    def name(self) -> str:
        """That of its runs, and of their checkpoints."""
        return AGENTS.name_of(type(self)) or type(self).__name__

    @property
    def rate_names(self) -> tuple[str, ...]:
        """The settings that reach the learner as hparams, so that one program sweeps them."""
        return ()

    @property
    def lanes(self) -> int:
        """How many environments a run steps side by side."""
        return 1

    def steps_each(self, env: Env) -> int:
        """How many of ``steps`` one step of the learner makes."""
        return self.lanes * traits_of(env).steps_per_action if self.plays else 1

    def scored_in(self, env: Env, policy: Policy) -> Env:
        """Where a policy is evaluated along the way."""
        return env

    def defaults(self, env: Env) -> dict[str, Any]:
        """Values for the settings that were left as None, ``()`` or ``"auto"``."""
        raise NotImplementedError

    def learner(self, env: Env) -> Learner:
        """The learner, once ``for_task`` has filled in the defaults."""
        raise NotImplementedError

    def rates_in_use(self, spec: EnvSpec) -> list[str]:
        idle = {name for names in self.idle_settings(spec).values() for name in names}
        return [name for name in self.rate_names if name not in idle]

    def hparams(self, spec: EnvSpec) -> dict[str, PyTree]:
        return {name: float(getattr(self, name)) for name in self.rates_in_use(spec)}

    def idle_settings(self, spec: EnvSpec) -> Mapping[str, Sequence[str]]:
        """The settings that would have no effect, under the case that is the reason."""
        return {}

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        """Roughly how many numbers a run holds beside its state, when it trains or plays."""
        return 0

    def check_task(self, spec: EnvSpec, task: str) -> None:
        """Refuse a task that this agent cannot learn. ``task`` is what the message calls it."""
        if not spec.action_names:
            raise InputError(f"{task} has no actions, so there is nothing to control.")
        if not self.reads_images:
            require_vectors(spec, self.name)
        if spec.num_actions is not None and self.discrete_actions is not False:
            one_choice(spec, self.name)
        if self.discrete_actions and spec.num_actions is None:
            raise InputError(
                f"{self.name} needs discrete actions, and those of {task} are continuous. Use sac."
            )
        if self.discrete_actions is False and spec.num_actions is not None:
            raise InputError(
                f"{self.name} needs continuous actions, and {task} has discrete ones. Use dqn or "
                "ppo."
            )
        if not spec.has_reward:
            raise InputError(f"{task} has no reward. Give yours with `reward_fn`.")

    def device_sizes(self, env: Env, usual: Mapping[str, Any]) -> dict[str, int]:
        """Those of the ``usual`` defaults that depend on the device, as they are on this one."""
        batches = [name for name in ("batch_size", "model_batch_size") if name in usual]
        return {name: scaled_batch(usual[name]) for name in batches}

    def with_defaults(self, env: Env) -> Self:
        unset = [name for name, value in vars(self).items() if value in (None, (), "auto")]
        usual = self.defaults(env)
        chosen = usual | self.device_sizes(env, usual)
        return replace(self, **{k: v for k, v in chosen.items() if k in unset})

    def for_task(self, env: Env, task: str = "the task") -> Self:
        """These settings with every default filled in, unless they do not suit the task."""
        self.check_task(spec := spec_of(env), task)
        refuse_idle(self, type(self), self.idle_settings(spec))
        if self.eval_episodes and not self.eval_every:
            raise InputError("`eval_episodes` applies to `eval_every`. Give both, or neither.")
        filled = self.with_defaults(env)
        for name in _ROLLOUTS:
            if (steps := vars(filled).get(name) or 0) > max(spec.max_steps, LONGEST_ROLLOUT):
                raise InputError(
                    f"`{name}` is {steps:,}, and an episode has at most {spec.max_steps:,} steps. "
                    "Lower it."
                )
        filled.demand(spec)
        return filled

    def demand(self, spec: EnvSpec, runs: int = 1, episodes: int = 1, state: int = 0) -> Demand:
        """The memory for runs whose state takes ``state`` bytes. What cannot fit is refused."""
        costly = [f"`{name}`" for name in _COSTLY if name in vars(self)]
        remedy = "fewer runs" + f", or lower one of {', '.join(costly)}" * bool(costly)
        # A checkpoint copies the state to the host, and again into its file.
        working = 2 * state + 4 * self.working_floats(spec, episodes)
        return check_memory(remedy, runs=runs, working=working, kept=state)

    def pick(self, *names: str) -> dict[str, Any]:
        """Some of the settings, as keywords."""
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class OnlineRecipe(OnlineSettings, Recipe):
    """The recipe of an ``OnlineLearner``."""

    default_episodes = 100
    """The default length of training, in whole episodes."""
    scales_envs = False
    """Whether more environments suit it. They do not where work falls due by an environment's
    steps, as a model's fits do, or where few steps are the point."""

    plays = True

    @property
    def lanes(self) -> int:
        return self.num_envs or 1

    def decisions(self, env: Env) -> int:
        """The length of training in actions, each of which the simulator may hold for a while."""
        repeat = traits_of(env).steps_per_action if self.plays else 1
        return max(self.steps // repeat, 1) if self.steps else self.default_steps(spec_of(env))

    def default_steps(self, spec: EnvSpec) -> int:
        """In decisions."""
        return self.default_episodes * spec.max_steps

    def defaults(self, env: Env) -> dict[str, Any]:
        spec, steps = spec_of(env), self.decisions(env)
        return {
            "steps": self.steps or steps * (traits_of(env).steps_per_action if self.plays else 1),
            "num_envs": 1,
            "random_steps": default_random_steps(steps),
            "buffer_size": min(steps, 10**5 if spec.stack > 1 else 10**6),
        }

    def device_sizes(self, env: Env, usual: Mapping[str, Any]) -> dict[str, int]:
        sizes = super().device_sizes(env, usual)
        if self.scales_envs and "num_envs" in usual:
            # A task on the host steps its environments in turn, so more of them gain nothing.
            steps = min(self.decisions(env), self.buffer_size or usual["buffer_size"])
            most = 0 if traits_of(env).on_host else steps / FEWEST_EPISODES / spec_of(env).max_steps
            sizes["num_envs"] = scaled_envs(usual["num_envs"], most)
        return sizes

    def online_sizes(self, env: Env) -> dict[str, Any]:
        """The arguments that every ``OnlineLearner`` takes, but for the task."""
        sizes = self.pick("num_envs", "random_steps", "buffer_size")
        if sizes["random_steps"] + sizes["num_envs"] > (decisions := self.decisions(env)):
            repeated = f", or {decisions:,} repeated actions" * (decisions != self.steps)
            raise InputError(
                f"`steps` is {self.steps:,}{repeated}, which leaves no step for learning after "
                f"{self.random_steps:,} random ones in {self.num_envs:,} environment(s). Raise it."
            )
        return sizes


def default_random_steps(steps: int, usual: int = RANDOM_STEPS) -> int:
    """The usual number, but at most a quarter of the training."""
    return max(min(usual, steps // 4), 1)


def is_small(spec: EnvSpec) -> bool:
    return len(spec.observation_names) <= FEW_OBSERVATIONS


def steps_in(seconds: float, spec: EnvSpec, fewest: int) -> int:
    """The task's steps in this time, from ``fewest`` to five times as many."""
    return int(np.clip(round(seconds / spec.dt), fewest, 5 * fewest)) if spec.dt else fewest


def step_size(spec: EnvSpec) -> int:
    """The numbers in one observation and its action."""
    return math.prod(spec.observation_shape) + len(spec.action_names)


def agent_defaults(spec: EnvSpec) -> dict[str, Any]:
    """The defaults of the agents that learn values: for vectors, small images or large frames."""
    vectors = {
        "hidden": (64, 64) if is_small(spec) else (256, 256),
        "batch_size": 128,
        "learning_rate": 1e-3,
        "discount": 0.99,
        "target_rate": 0.01,
        "updates": 1.0,
        "update_every": 1,
    }
    if not spec.image_shape:
        return vectors
    if spec.stack == 1:
        return vectors | {"hidden": (128,), "batch_size": 64, "num_envs": 16, "updates": 0.125}
    frames = {"hidden": (512,), "batch_size": 32, "num_envs": 4, "updates": 0.25}
    return vectors | frames | {"learning_rate": 1e-4}


def agent_sizes(settings: AgentSettings) -> dict[str, Any]:
    """The arguments of a learner that size its networks."""
    return {
        "hidden": settings.hidden,
        "layer_norm": settings.layer_norm == "on",
        "batch_size": settings.batch_size,
    }


def agent_floats(settings: AgentSettings, spec: EnvSpec) -> int:
    """The activations of one update."""
    return 8 * (settings.batch_size or 0) * (sum(settings.hidden) + step_size(spec))
