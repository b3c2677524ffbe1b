"""Model-predictive control in a world model that reads its experience as a context."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from fmrl_jax.data.windows import Past, remember
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.incontext.context_fit import ContextFit
from fmrl_jax.interfaces import WorldModel
from fmrl_jax.planning.paths import inputs_path, renewed
from fmrl_jax.planning.planners import Plan, cem, middle_plan, shift_plan
from fmrl_jax.pytrees import Node

Memory = tuple[ContextFit, PyTree, Plan]
"""The fit, the context as a ``Past``, and the plan."""


class ContextMPC(Node):
    """The ``Policy`` of a planner in any ``WorldModel``. A plan's score is its mean path's return.

    ``reset`` fits the model to the experience. The steps of an episode then join its context.

    Attributes:
        model: A world model that is a pytree, and whose forecasts depend on the actions.
        experience: Earlier steps. A row's mask says whether its action led to the next row.
            Columns of its actions past those of ``low`` are measured inputs.
        low: The lower bound of each action, ``[act]``.
        high: The upper bound of each action, ``[act]``.
        reward_fn: The reward of an observation, an action and the next observation.
        done_fn: The same for whether the episode terminates, if it can.
        horizon: The steps in a plan.
        planner: What searches for the plan, such as ``cem``.
    """

    model: WorldModel
    experience: Past
    low: Float[ArrayLike, " act"]
    high: Float[ArrayLike, " act"]
    reward_fn: StepFunction = struct.field(pytree_node=False)
    done_fn: StepFunction | None = struct.field(pytree_node=False, default=None)
    horizon: int = struct.field(pytree_node=False, default=20)
    planner: Callable[..., Plan] = struct.field(pytree_node=False, default=cem)

    @jax.jit
    def reset(self, key: PRNGKeyArray) -> Memory:
        """Start an episode, by fitting the model to the experience.

        Args:
            key: Not used, since the fit is not random.

        Returns:
            The memory: the fit, the context, and a first plan ``[horizon, act]``.
        """
        return ContextFit.fit(self.model, self.experience, self.horizon), *episode_start(self)

    def act(
        self,
        key: PRNGKeyArray,
        memory: Memory,
        observation: Float[ArrayLike, " obs"],
        *,
        inputs: ArrayLike | None = None,
    ) -> tuple[Memory, Float[Array, " act"]]:
        """Plan ahead, and take the plan's first action.

        Args:
            key: For the planner's candidates, and for a model that samples.
            memory: From ``reset`` or from the call before.
            observation: ``[obs]``, in the task's units.
            inputs: The model's measured inputs: the present row, or their forecast ``[steps,
                inputs]`` from now on, whose last row is held. Left out, they go on as last given.

        Returns:
            The new memory, and the action ``[act]``.
        """
        count = self.experience.actions.shape[1] - np.size(self.low)
        return self._act(key, memory, observation, inputs_path(inputs, self.horizon, count))

    @jax.jit
    def _act(self, key: PRNGKeyArray, memory: Memory, observation: Array, path: Any) -> Any:
        (fit, past, last), (model_key, planner_key) = memory, jax.random.split(key)
        plan, known = jnp.split(last, [jnp.asarray(self.low).size], axis=1)
        observation, inputs = jnp.asarray(observation, float), renewed(known, path)
        predict = fit.predictor(self.model, model_key, past, observation, last)

        def score(plan: Plan) -> Array:
            following = predict(jnp.hstack([plan, inputs]))
            steps = jnp.vstack([observation, following[:-1]]), plan, following
            rewards = jax.vmap(self.reward_fn)(*steps)
            if self.done_fn is None:
                return rewards.sum()
            ended = jax.vmap(self.done_fn)(*steps).astype(bool)
            return jnp.where(ended.cumsum() > ended, 0, rewards).sum()

        plan = self.planner(planner_key, score, plan, self.low, self.high)
        steps = jnp.hstack([plan, inputs])
        return (fit, remember(past, observation, steps[0]), shift_plan(steps)), plan[0]


def episode_start(policy: ContextMPC) -> tuple[Past, Plan]:
    """The memory at the start of an episode, but for the fit: the context and the first plan."""
    past = policy.experience.replace(mask=policy.experience.mask.at[-1].set(False))
    plan = middle_plan(policy.low, policy.high, policy.horizon)
    inputs = jnp.tile(past.actions[-1, plan.shape[1] :], (policy.horizon, 1))
    return past, jnp.hstack([plan, inputs])
