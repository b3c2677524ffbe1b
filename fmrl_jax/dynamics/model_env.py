"""A model as a task to act in."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.dynamics.simulation import Simulation, SimulationState
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.interfaces import Transition


class ModelState(struct.PyTreeNode):
    inner: SimulationState
    steps: Array

    @property
    def observation(self) -> Array:
        return self.inner.observation


class ModelEnv(struct.PyTreeNode):
    """A ``Dynamics`` standing in for an ``Env``. Episodes start from a random recorded context.

    ``observations`` is ``[contexts, rows, obs]`` and ``actions`` is ``[contexts, rows - 1, act]``.
    """

    model: Any
    observations: Any
    actions: Any = None
    max_steps: int | None = struct.field(pytree_node=False, default=None)
    """An episode is truncated after so many: by default the spec's limit, or 1,000 without one."""
    spec: EnvSpec | None = struct.field(pytree_node=False, default=None)
    """The real task's, or ``model_spec``, for whatever needs the action bounds."""
    reward_fn: StepFunction | None = struct.field(pytree_node=False, default=None)
    """By default the model's own reward, or zero if it has none."""
    done_fn: StepFunction | None = struct.field(pytree_node=False, default=None)

    def reset(self, key: PRNGKeyArray) -> tuple[ModelState, Array]:
        choice_key, start_key = jax.random.split(key)
        index = jax.random.randint(choice_key, (), 0, len(self.observations))
        context, actions = jax.tree.map(
            lambda rows: jnp.asarray(rows)[index], (self.observations, self.actions)
        )
        inner = SimulationState(self.model.start(start_key, context, actions), context[-1])
        return ModelState(inner, jnp.zeros((), int)), context[-1]

    def step(
        self, key: PRNGKeyArray, state: ModelState, action: Array
    ) -> tuple[ModelState, Transition]:
        simulation = Simulation(self.model, self.reward_fn, self.done_fn)
        inner, transition = simulation.step(key, state.inner, action)
        limit = self.max_steps or (self.spec or EnvSpec).max_steps
        truncated = (state.steps + 1 >= limit) & ~transition.terminated
        return ModelState(inner, state.steps + 1), transition.replace(truncated=truncated)


def model_spec(model: Any, max_steps: int = 1000) -> EnvSpec:
    """The task that a fitted model knows: its columns, and the range of the actions it has seen."""
    schema, actions = model.schema, model.coordinates.actions
    ends = () if actions is None or schema.num_actions else actions.extremes()
    low, high = (tuple(end.tolist()) for end in ends) if ends else ((), ())
    return EnvSpec(
        observation_names=schema.observations,
        action_names=schema.actions,
        action_low=low,
        action_high=high,
        num_actions=schema.num_actions,
        max_steps=max_steps,
        dt=schema.dt,
        angles=schema.angles,
        has_reward=schema.rewards is not None,
    )
