"""A model and a goal: what planners and agents imagine the task to be."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from fmrl_jax.backend.batching import on_host
from fmrl_jax.capabilities import follows
from fmrl_jax.data.windows import Past, remember
from fmrl_jax.dynamics.context import RecentSteps, history_of
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.fitted import FittedModel, HasSchema
from fmrl_jax.dynamics.lockstep import HasMembers, Lockstep, LockstepState, OwnLockstep
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Dynamics, State, Transition
from fmrl_jax.pytrees import Node

Memory = Past | RecentSteps | None
"""What a policy keeps of its episode for the model. One without history needs nothing."""


class Filters(HasSchema, Protocol):
    """A ``Dynamics`` that filters its context. Its ``start`` also takes the mask, last."""

    def estimate(self, observations: Array, actions: Array, mask: Array) -> Array:
        """The last observation less its noise. The mask is false for the rows of padding."""


class SimulationState(struct.PyTreeNode):
    model: State
    observation: Array


class Simulation(Node):
    """Any ``Dynamics``, with the reward and the terminations of a task.

    A policy that plans in it starts the model from the episode's latest observations: as many as
    the model's ``history``, or 32 if it has no such attribute. If the model has ``members`` and
    ``member(index)``, as an ``Ensemble`` does, they take turns in the rollouts. If its ``schema``
    has measured inputs, the two functions get the action without them.

    Attributes:
        model: The dynamics, a pytree.
        reward_fn: A function of the observation, the action and the next observation. By default
            the model's own reward, or zero if it has none.
        done_fn: The same for whether the episode terminates. By default it never does.
        penalty: The reward loses this much for each unit of the members' disagreement, as in MOPO.
            For an ``Ensemble`` the unit is the typical change in one step, and otherwise that of
            the observations. A model without members is refused.
    """

    model: Dynamics
    reward_fn: StepFunction | None = struct.field(pytree_node=False, default=None)
    done_fn: StepFunction | None = struct.field(pytree_node=False, default=None)
    penalty: Float[ArrayLike, ""] | None = None

    def __post_init__(self) -> None:
        if self.penalty is None or isinstance(self.model, Ensemble | OwnLockstep):
            return
        # The class is asked, since JAX also builds a pytree around leaves that are no arrays.
        if follows(type(self.model), HasMembers) or follows(self.model, HasMembers):
            return
        if not on_host(self.penalty) or np.any(self.penalty):
            raise InputError(
                f"`penalty` needs members that can disagree, and {type(self.model).__name__} has "
                "none. Give it members and member(index), or subtract your own from its reward."
            )
        object.__setattr__(self, "penalty", None)

    @property
    def history(self) -> int:
        """How many of the latest observations the model starts from."""
        return history_of(self.model)

    @property
    def members(self) -> int:
        """How many members the model has, or 1."""
        return self.model.members if follows(self.model, HasMembers) else 1

    @property
    def inputs(self) -> int:
        """How many measured inputs follow the action that the model steps with."""
        schema = self._whole.schema if follows(self._whole, HasSchema) else None
        return 0 if schema is None else len(schema.inputs)

    @property
    def _whole(self) -> Any:
        return self.model.model if isinstance(self.model, OwnLockstep) else self.model

    def usual_inputs(self, rows: int) -> Float[Array, "rows inputs"]:
        """What stands for the measured inputs until they are given: their mean in training."""
        if not (self.inputs and isinstance(self.model, FittedModel)):
            return jnp.zeros((rows, self.inputs))
        assert self.model.coordinates.actions is not None
        return jnp.tile(self.model.coordinates.actions.offset[-self.inputs :], (rows, 1))

    def no_past(self) -> Any:
        """The ``Memory`` before an episode."""
        if self.history == 1:
            return None
        if not follows(self.model, Filters):
            return RecentSteps.blank(self.history - 1)
        schema = self.model.schema
        return Past.blank(self.history - 1, len(schema.observations), len(schema.actions))

    def remember(self, past: Memory, observation: Array, action: Array) -> Memory:
        """The memory one step later."""
        if isinstance(past, RecentSteps):
            return past.add(observation, action)
        return remember(past, observation, action)

    def estimate(self, past: Memory, observation: Array) -> Array:
        """The observation, less the noise that the past reveals."""
        if isinstance(past, Past) and follows(self._whole, Filters):
            return self._whole.estimate(*past.context(observation))
        return observation

    def particle(self, index: Int[Array, ""]) -> "Simulation":
        """The simulation that follows one member. Members take turns as the index grows."""
        model, index = self.model, index % self.members
        if self.members == 1 or not follows(model, HasMembers):
            return self
        if self.penalty is None:
            return self.replace(model=model.member(index))
        together = Lockstep.of if isinstance(model, Ensemble) else OwnLockstep
        return self.replace(model=together(model, index))  # type: ignore[arg-type]

    def start(
        self, key: PRNGKeyArray, past: Memory, observation: Array, action_size: int
    ) -> SimulationState:
        observation = jnp.asarray(observation)
        if past is None:
            state = self.model.start(key, observation[None], jnp.zeros((0, action_size)))
        elif isinstance(past, RecentSteps):
            state = past.start(self.model, key, observation, action_size)
        else:
            context: Any = past.context(observation)
            state = self.model.start(key, *context)
        return SimulationState(state, self.estimate(past, observation))

    def step(
        self, key: PRNGKeyArray, state: SimulationState, action: Array
    ) -> tuple[SimulationState, Transition]:
        model, observation, reward = self.model.step(key, state.model, action)
        if self.inputs:
            action = action[: -self.inputs]
        step = state.observation, action, observation
        if self.reward_fn is not None:
            reward = self.reward_fn(*step)
        reward = jnp.asarray(0 if reward is None else reward, float)
        if self.penalty is not None and isinstance(model, LockstepState):
            reward -= self.penalty * model.disagreement
        terminated = jnp.asarray(self.done_fn is not None and self.done_fn(*step), bool)
        transition = Transition(
            state.observation, action, reward, observation, terminated, jnp.zeros((), bool)
        )
        return SimulationState(model, observation), transition


def goal_fingerprint(simulation: Simulation) -> list[list[float] | None] | None:
    """What the reward and the terminations compute at fixed points around the training rows.

    Each number is a mean over many points, so that a threshold shows too. It is None for a
    function that there is not, and as a whole for a model whose rows are not known.
    """
    if not isinstance(model := simulation.model, FittedModel):
        return None
    coordinates, count = jax.device_get(model.coordinates), len(model.schema.controls)

    def points(scaler: Any, phase: int) -> np.ndarray:
        turns = np.arange(32 * 256 * len(scaler.scale), dtype=float).reshape(32, 256, -1) ** 2
        sizes = np.geomspace(0.3, 10, 32)[:, None, None]
        return scaler.inverse(sizes * np.sin(turns + phase)).astype(np.float32)

    before, after = (points(coordinates.observations, phase) for phase in (0, 2))
    step: Any = before, points(coordinates.actions, 1)[..., :count], after

    def means(function: StepFunction) -> list[float]:
        values = np.asarray(jax.vmap(jax.vmap(function))(*step), float)
        return np.nan_to_num(values, posinf=0, neginf=0).mean(axis=1).tolist()

    return [x and means(x) for x in (simulation.reward_fn, simulation.done_fn)]
