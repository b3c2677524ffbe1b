"""A model as a task to act in."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.simulation import Simulation, SimulationState
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.envs.time_limit import KeepsTime
from fmrl_jax.interfaces import Dynamics, Transition
from fmrl_jax.pytrees import Node


class ModelState(struct.PyTreeNode):
    inner: SimulationState
    steps: Array

    @property
    def observation(self) -> Array:
        return self.inner.observation


class ModelEnv(Node, KeepsTime):
    """A ``Dynamics`` standing in for an ``Env``. Episodes start from a random recorded context.

    A model's measured inputs stay at their mean in training.
    """

    model: Dynamics
    """Any ``Dynamics`` that is a pytree."""
    observations: Float[ArrayLike, "contexts rows obs"]
    """The contexts to start from."""
    actions: Shaped[ArrayLike, "contexts past act"] | None = None
    """The ``rows - 1`` actions within each."""
    max_steps: int | None = struct.field(pytree_node=False, default=None)
    """An episode is truncated after so many: by default the spec's limit, or 1,000 without one."""
    spec: EnvSpec | None = struct.field(pytree_node=False, default=None)
    """The real task's, or ``model_spec``, for whatever needs the action bounds."""
    reward_fn: StepFunction | None = struct.field(pytree_node=False, default=None)
    """By default the model's own reward, or zero if it has none."""
    done_fn: StepFunction | None = struct.field(pytree_node=False, default=None)
    """Whether a step terminates the episode. By default none does."""

    def reset(self, key: PRNGKeyArray) -> tuple[ModelState, Array]:
        """Start an episode.

        Args:
            key: For the choice of a context, and for the model's start.

        Returns:
            The state, and the context's last observation ``[obs]``.
        """
        choice_key, start_key = jax.random.split(key)
        index = jax.random.randint(choice_key, (), 0, jnp.shape(self.observations)[0])
        context, actions = jax.tree.map(
            lambda rows: jnp.asarray(rows)[index], (self.observations, self.actions)
        )
        inner = SimulationState(self.model.start(start_key, context, actions), context[-1])
        return ModelState(inner, jnp.zeros((), int)), context[-1]

    def step(
        self, key: PRNGKeyArray, state: ModelState, action: Array
    ) -> tuple[ModelState, Transition]:
        """Apply one action in the model.

        Args:
            key: For the model's step.
            state: From ``reset`` or from the step before.
            action: ``[act]``.

        Returns:
            The next state, and what happened in the step.
        """
        simulation = Simulation(self.model, self.reward_fn, self.done_fn)
        if simulation.inputs:
            action = jnp.append(action, simulation.usual_inputs(1))
        inner, transition = simulation.step(key, state.inner, action)
        limit = self.max_steps or (self.spec or EnvSpec).max_steps
        truncated = (state.steps + 1 >= limit) & ~transition.terminated
        return ModelState(inner, state.steps + 1), transition.replace(truncated=truncated)


def model_spec(model: FittedModel, max_steps: int = 1000) -> EnvSpec:
    """Describe the task that a fitted model knows.

    Args:
        model: An ``Ensemble``, or what ``calibrate`` returns.
        max_steps: The time limit of an episode.

    Returns:
        A spec with the model's columns, and the range of the actions that it has seen.
    """
    schema, actions = model.schema, model.coordinates.actions
    ends = () if actions is None or schema.num_actions else actions.extremes()
    low, high = (tuple(x.tolist()[: len(schema.controls)]) for x in ends) if ends else ((), ())
    return EnvSpec(
        observation_names=schema.observations,
        action_names=schema.controls,
        action_low=low,
        action_high=high,
        num_actions=schema.num_actions,
        max_steps=max_steps,
        dt=schema.dt,
        angles=schema.angles,
        has_reward=schema.rewards is not None,
    )
