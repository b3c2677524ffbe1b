"""The policies of TD-MPC: the planner in its latent model, and the prior alone."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fmrl_jax.agents.latent_model import LatentModel
from fmrl_jax.agents.policies import check_observation
from fmrl_jax.agents.squashing import from_unit
from fmrl_jax.backend.batching import map_twins
from fmrl_jax.data.windows import Past, remember
from fmrl_jax.interfaces import Params
from fmrl_jax.nets.two_hot import expected_value
from fmrl_jax.planning.planners import Plan, adaptive_mppi, shift_plan
from fmrl_jax.pytrees import Node

PROPOSALS = 1 / 16
"""The prior's rollouts, as a share of the candidates."""


class LatentPrior(Node):
    """The ``Policy`` that takes the prior's central action, with no planning."""

    model: LatentModel

    def reset(self, key: PRNGKeyArray) -> Past | None:
        return self.model.no_past()

    @jax.jit
    def act(
        self, key: PRNGKeyArray, memory: Past | None, observation: Float[Array, " obs"]
    ) -> tuple[Past | None, Float[Array, " act"]]:
        check_observation((model := self.model).scaling, observation)
        latent = model.encode(model.features(memory, observation))
        action = from_unit(model.draw(0.0, latent)[0], model.low, model.high)
        return remember(memory, observation, action), action


class LatentMPC(Node):
    """TD-MPC's ``Policy``: MPPI over a few latent steps, after which the critics take over.

    Attributes:
        model: The networks.
        discount: The factor on a reward that comes one step later.
        penalty: A plan loses this many deviations of the returns that the members foresee.
        horizon: The steps in a plan.
        candidates: The plans in each round, beside the prior's rollouts.
        rounds: How often they are drawn for each action.
        explore: Draw the action from the planner's last Gaussian, in place of taking its mean.
    """

    model: LatentModel
    discount: Float[ArrayLike, ""]
    penalty: Float[ArrayLike, ""]
    horizon: int = struct.field(pytree_node=False)
    candidates: int = struct.field(pytree_node=False)
    rounds: int = struct.field(pytree_node=False)
    explore: bool = struct.field(pytree_node=False, default=False)

    @property
    def prior(self) -> LatentPrior:
        """The ``Policy`` of the prior alone, which needs two small networks for an action."""
        return LatentPrior(self.model)

    def reset(self, key: PRNGKeyArray) -> tuple[Past | None, Plan]:
        """Start an episode.

        Args:
            key: Not used.

        Returns:
            The memory: an empty past or None, and a plan ``[horizon, act]`` of zeros.
        """
        return self.model.no_past(), jnp.zeros((self.horizon, len(self.model.low)))

    @jax.jit
    def act(
        self, key: PRNGKeyArray, memory: tuple[Past | None, Plan], observation: Float[Array, " obs"]
    ) -> tuple[tuple[Past | None, Plan], Float[Array, " act"]]:
        """Improve the last plan, and take its first action.

        Args:
            key: For the candidates.
            memory: From ``reset`` or from the call before.
            observation: ``[obs]``, in the task's units.

        Returns:
            The new memory, and the action ``[act]`` in the task's units.
        """
        check_observation(self.model.scaling, observation)
        (past, plan), keys = memory, jax.random.split(key, 3)
        model, count = self.model.two_critics(keys[0]), max(round(PROPOSALS * self.candidates), 1)
        start = model.encode(model.features(past, observation))
        noise = jax.random.normal(keys[1], (count + 1, *plan.shape))

        def propose(latent: Array, noise: Array) -> tuple[Array, Array]:
            action, _ = model.draw(noise, latent)
            return model.step(model.params["dynamics"][0], latent, action), action

        def score(plan: Plan) -> Array:
            members = model.params["dynamics"]
            returns = map_twins(lambda one: self._return(model, one, start, plan), members)
            return returns.mean() - self.penalty * returns.std()

        proposals = jax.vmap(lambda noise: jax.lax.scan(propose, start, noise)[1])(noise[1:])
        sizes = {"candidates": self.candidates, "rounds": self.rounds}
        plan, spread = adaptive_mppi(keys[2], score, plan, -1, 1, proposals=proposals, **sizes)
        chosen = plan[0] + self.explore * spread[0] * noise[0, 0]
        action = from_unit(chosen, model.low, model.high)
        return (remember(past, observation, action), shift_plan(plan)), action

    def _return(self, model: LatentModel, dynamics: Params, start: Array, plan: Plan) -> Array:
        def advance(latent: Array, action: Array) -> tuple[Array, Array]:
            return model.step(dynamics, latent, action), latent

        last, latents = jax.lax.scan(advance, start, plan)
        logits, ends = jax.vmap(model.outcome)(latents, plan)
        weights = jnp.cumprod(jnp.append(1, self.discount * jax.nn.sigmoid(-ends)))
        future = model.values(last, model.draw(0.0, last)[0]).mean()
        return jnp.sum(weights * jnp.append(jax.vmap(expected_value)(logits), future))
