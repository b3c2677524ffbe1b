"""What IQ-Learn exports."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.agents.dqn import chosen
from fmrl_jax.agents.networks import Network
from fmrl_jax.agents.policies import Actor, QPolicy
from fmrl_jax.imitation.objectives import soft_value


class IqPolicy(struct.PyTreeNode):
    """A ``Policy``, with the reward that its values imply."""

    policy: QPolicy | Actor
    critics: tuple[Network, ...]
    """Those of an actor."""
    discount: Any
    temperature: Any

    def reset(self, key: PRNGKeyArray) -> None:
        return None

    def act(self, key: PRNGKeyArray, memory: None, observation: Array) -> tuple[None, Array]:
        return self.policy.act(key, memory, observation)

    @jax.jit
    def reward(
        self, observation: Array, action: Array, next_observation: Array, terminated: Any = False
    ) -> Float[Array, ""]:
        """Q(s, a) less the discounted V(s'). Its units are not the task's.

        For an actor, V is the value of its central action.
        """
        if isinstance(self.policy, QPolicy):
            here = chosen(self.policy.network(observation), jnp.ravel(action))
            future = soft_value(self.policy.network(next_observation), self.temperature)
        else:
            here = self._critique(observation, self.policy.to_unit(action))
            future = self.greatest_value(next_observation)
        return here - self.discount * jnp.where(terminated, 0, future)

    def greatest_value(self, observation: Array) -> Float[Array, ""]:
        """Q of the action that the policy takes."""
        if isinstance(self.policy, QPolicy):
            return self.policy.greatest_value(observation)
        return self._critique(observation, self.policy.draw(0.0, observation)[0])

    def _critique(self, observation: Array, action: Array) -> Array:
        return jnp.concatenate([critic(observation, action) for critic in self.critics]).mean()
