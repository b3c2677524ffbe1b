"""What IQ-Learn exports."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from fmrl_jax.agents.dqn import chosen
from fmrl_jax.agents.networks import Network
from fmrl_jax.agents.policies import Actor, QPolicy
from fmrl_jax.backend.batching import map_twins
from fmrl_jax.imitation.objectives import soft_value
from fmrl_jax.pytrees import Node


class IqPolicy(Node):
    """A ``Policy``, with the reward that its values imply."""

    policy: QPolicy | Actor
    """What acts."""
    critics: tuple[Network, ...]
    """The critics of an actor. A ``QPolicy`` has its own values, and needs none."""
    discount: Float[Array, ""]
    """The discount that it was trained with."""
    temperature: Float[Array, ""]
    """The weight of the entropy that it was trained with."""

    def reset(self, key: PRNGKeyArray) -> None:
        """Start an episode.

        Args:
            key: Not used.

        Returns:
            None, since this policy has no memory.
        """
        return None

    def act(
        self, key: PRNGKeyArray, memory: None, observation: Shaped[Array, "*obs"]
    ) -> tuple[None, Shaped[Array, " act"]]:
        """Choose one action.

        Args:
            key: For a policy that explores.
            memory: None.
            observation: ``[obs]`` in the task's units, or an image ``[channels, height, width]``.

        Returns:
            None, and the action ``[act]``. A discrete one is its index, of shape ``[1]``.
        """
        return self.policy.act(key, memory, observation)

    @jax.jit
    def reward(
        self,
        observation: Shaped[Array, "*obs"],
        action: Shaped[Array, " act"],
        next_observation: Shaped[Array, "*obs"],
        terminated: Bool[ArrayLike, ""] = False,
    ) -> Float[Array, ""]:
        """The reward that IQ-Learn recovers for one step: Q(s, a) less the discounted V(s').

        For an actor, V is the value of the action that it takes without exploring.

        Args:
            observation: As for ``act``.
            action: ``[act]``, in the task's units.
            next_observation: What followed.
            terminated: Whether the step reached a terminal state, whose value is 0.

        Returns:
            A scalar. Its units are not the task's.
        """
        if isinstance(self.policy, QPolicy):
            here = chosen(self.policy.network(observation), jnp.ravel(action))
            future = soft_value(self.policy.network(next_observation), self.temperature)
        else:
            here = self._mean_value(observation, self.policy.to_unit(action))
            future = self.greatest_value(next_observation)
        return here - self.discount * jnp.where(terminated, 0, future)

    def greatest_value(self, observation: Shaped[Array, "*obs"]) -> Float[Array, ""]:
        """The value of the action that the policy takes.

        Args:
            observation: As for ``act``.

        Returns:
            The Q-value, a scalar.
        """
        if isinstance(self.policy, QPolicy):
            return self.policy.greatest_value(observation)
        return self._mean_value(observation, self.policy.draw(0.0, observation)[0])

    def _mean_value(self, observation: Array, action: Array) -> Array:
        return map_twins(lambda critic: critic(observation, action), self.critics).mean()
