"""What turns a simulation into an ``Env``: bounds on actions, a time limit, and transitions."""

import abc
import copy
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from fmrl_jax.envs.goals import never_done
from fmrl_jax.envs.physics.factors import factor_parts
from fmrl_jax.envs.physics.state import Engine
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.time_limit import KeepsTime
from fmrl_jax.envs.traits import StepFunction
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import State, Transition
from fmrl_jax.pytrees import Node


class TaskState(Node):
    physics: State
    observation: Float[Array, " obs"]
    steps: Int[Array, ""]


class Task(KeepsTime, abc.ABC):
    """A deterministic simulation with a random start.

    A new built-in task is a subclass in a file of its own, and a line in ``registry.TASKS``. Its
    constructor may take ``physics``. ``TaskTraits`` describes the optional attributes.
    """

    spec: EnvSpec
    reward_fn: StepFunction | None = None
    done_fn = staticmethod(never_done)
    ends_early = False
    observes_state = True
    """Whether ``observe`` computes from the state, and does not just read a stored observation."""
    mujoco_episodes: float = 0
    """Up to this many episodes on a CPU, C MuJoCo is quicker than MJX with its compiling."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @abc.abstractmethod
    def start(self, key: PRNGKeyArray) -> State:
        """Draw the simulation's first state."""

    @abc.abstractmethod
    def advance(self, physics: State, control: Float[Array, " act"]) -> State:
        """One step of the simulation, under a control within the bounds."""

    @abc.abstractmethod
    def observe(self, physics: State) -> Float[Array, " obs"]:
        """What a policy sees."""

    def score(
        self, state: TaskState, action: Array, following: TaskState
    ) -> tuple[Float[Array, ""], Bool[Array, ""]]:
        """A step's reward, and whether it ends in a terminal state."""
        step = state.observation, action, following.observation
        reward = jnp.zeros(()) if self.reward_fn is None else self.reward_fn(*step)
        return reward, self.done_fn(*step)

    def reset(self, key: PRNGKeyArray) -> tuple[TaskState, Array]:
        physics = self.start(key)
        observation = self.observe(physics)
        return TaskState(physics, observation, jnp.zeros((), jnp.int32)), observation

    def step(
        self, key: PRNGKeyArray, state: TaskState, action: Array
    ) -> tuple[TaskState, Transition]:
        low, high = jnp.array(self.spec.action_low, float), jnp.array(self.spec.action_high, float)
        action = jnp.asarray(action, float)
        if action.shape != low.shape:
            raise InputError(
                f"The action has shape {action.shape}, and the task takes {low.shape}. "
                "Pass one action, and use jax.vmap for a batch."
            )
        physics = self.advance(state.physics, jnp.clip(action, low, high))
        following = TaskState(physics, self.observe(physics), state.steps + 1)
        reward, terminated = self.score(state, action, following)
        return following, Transition(
            observation=state.observation,
            action=action,
            reward=reward,
            next_observation=following.observation,
            terminated=terminated,
            truncated=(following.steps >= self.spec.max_steps) & ~terminated,
        )


class MujocoTask(Task):
    """A task that an ``Engine`` steps. On MJX its physics can be randomised."""

    _engine: Engine

    @abc.abstractmethod
    def scene(self) -> Any:
        """Its ``MjModel``."""

    @property
    def factor_parts(self) -> Mapping[str, tuple[str, ...]]:
        return factor_parts(self.scene())

    def with_factors(self, factors: Mapping[str, Array]) -> Self:
        varied = copy.copy(self)
        varied._engine = partial(self._engine, factors=dict(factors))  # type: ignore[call-arg]
        return varied
