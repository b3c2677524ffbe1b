"""A model and a goal: what planners and agents imagine the task to be."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.data.windows import Past
from fmrl_jax.dynamics.lockstep import Lockstep
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.interfaces import State, Transition


class SimulationState(struct.PyTreeNode):
    model: State
    observation: Array


class Simulation(struct.PyTreeNode):
    """Any ``Dynamics``, with the reward and the terminations of a task.

    An ``Ensemble`` also brings its members and its history.
    """

    model: Any
    reward_fn: StepFunction | None = struct.field(pytree_node=False, default=None)
    """By default the model's own reward, or zero if it has none."""
    done_fn: StepFunction | None = struct.field(pytree_node=False, default=None)
    penalty: Any = None
    """An ensemble's reward loses this much for each unit of its members' disagreement, as in MOPO.
    The unit is the typical change in one step."""

    @property
    def history(self) -> int:
        return getattr(self.model, "history", 1)

    @property
    def members(self) -> int:
        return getattr(self.model, "members", 1)

    def no_past(self) -> Past | None:
        """What is known before an episode. A model without history needs no past."""
        if self.history == 1:
            return None
        schema = self.model.schema
        return Past.blank(self.history - 1, len(schema.observations), len(schema.actions))

    def estimate(self, past: Past | None, observation: Array) -> Array:
        """The observation, less the noise that the past reveals."""
        return observation if past is None else self.model.estimate(*past.context(observation))

    def particle(self, index: Any) -> "Simulation":
        """The simulation that follows one member. Members take turns as the index grows."""
        if self.members == 1:
            return self
        if self.penalty is None:
            return self.replace(model=self.model.member(index % self.members))
        return self.replace(model=Lockstep.of(self.model, index % self.members))

    def start(
        self, key: PRNGKeyArray, past: Past | None, observation: Array, action_size: int
    ) -> SimulationState:
        if past is None:
            state = self.model.start(key, observation[None], jnp.zeros((0, action_size)))
        else:
            state = self.model.start(key, *past.context(observation))
        return SimulationState(state, self.estimate(past, observation))

    def step(
        self, key: PRNGKeyArray, state: SimulationState, action: Array
    ) -> tuple[SimulationState, Transition]:
        model, observation, reward = self.model.step(key, state.model, action)
        step = state.observation, action, observation
        if self.reward_fn is not None:
            reward = self.reward_fn(*step)
        reward = jnp.asarray(0 if reward is None else reward, float)
        if isinstance(self.model, Lockstep):
            reward -= self.penalty * model.disagreement
        terminated = jnp.asarray(self.done_fn is not None and self.done_fn(*step), bool)
        transition = Transition(
            state.observation, action, reward, observation, terminated, jnp.zeros((), bool)
        )
        return SimulationState(model, observation), transition
