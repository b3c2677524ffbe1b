"""Model-predictive control in a world model that reads its experience as a context."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from fmrl_jax.data.windows import Past, remember
from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.incontext.priming import Primed
from fmrl_jax.planning.planners import Plan, cem, middle_plan, shift_plan


class ContextMPC(struct.PyTreeNode):
    """The ``Policy`` of a planner in any ``WorldModel``. A plan's score is its mean path's return.

    ``reset`` fits the model to the experience. The steps of an episode then join its context.
    """

    model: Any
    experience: Past
    """Earlier steps. A row's mask says whether its action led to the next row."""
    low: Any
    high: Any
    reward_fn: StepFunction = struct.field(pytree_node=False)
    done_fn: StepFunction | None = struct.field(pytree_node=False, default=None)
    horizon: int = struct.field(pytree_node=False, default=20)
    planner: Callable[..., Plan] = struct.field(pytree_node=False, default=cem)

    @jax.jit
    def reset(self, key: PRNGKeyArray) -> tuple[Primed, Past, Plan]:
        return Primed.of(self.model, self.experience, self.horizon), *self._opening()

    @jax.jit
    def act(self, key: PRNGKeyArray, memory: Any, observation: ArrayLike) -> tuple[Any, Array]:
        (primed, past, plan), (model_key, planner_key) = memory, jax.random.split(key)
        observation = jnp.asarray(observation, float)
        path = primed.outlook(self.model, model_key, past, observation, plan)

        def score(plan: Plan) -> Array:
            following = path(plan)
            steps = jnp.vstack([observation, following[:-1]]), plan, following
            rewards = jax.vmap(self.reward_fn)(*steps)
            if self.done_fn is None:
                return rewards.sum()
            ended = jax.vmap(self.done_fn)(*steps).astype(bool)
            return jnp.where(ended.cumsum() > ended, 0, rewards).sum()

        plan = self.planner(planner_key, score, plan, self.low, self.high)
        return (primed, remember(past, observation, plan[0]), shift_plan(plan)), plan[0]

    def _opening(self) -> tuple[Past, Plan]:
        """The context and the plan at an episode's start."""
        past = self.experience.replace(mask=self.experience.mask.at[-1].set(False))
        return past, middle_plan(self.low, self.high, self.horizon)
