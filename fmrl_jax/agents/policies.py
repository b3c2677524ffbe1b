"""What agents export."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.agents.networks import Network
from fmrl_jax.data.windows import Past, remember
from fmrl_jax.dynamics.simulation import Simulation
from fmrl_jax.errors import InputError

LOG_STD_RANGE = (-5.0, 2.0)


class Actor(struct.PyTreeNode):
    """SAC's ``Policy``: a Gaussian, squashed into the action bounds."""

    network: Network
    low: Float[Array, " act"]
    high: Float[Array, " act"]
    explore: bool = struct.field(pytree_node=False, default=False)
    """Draw each action, in place of taking the Gaussian's centre."""

    def reset(self, key: PRNGKeyArray) -> None:
        return None

    @jax.jit
    def act(self, key: PRNGKeyArray, memory: None, observation: Array) -> tuple[None, Array]:
        _check(self.network, observation)
        noise = jax.random.normal(key, self.low.shape) if self.explore else 0.0
        return None, self.from_unit(self.draw(noise, observation)[0])

    def draw(self, noise: Any, observation: Array) -> tuple[Array, Array]:
        """The action for standard normal noise, scaled to ±1, and its log-density there."""
        mean, raw = jnp.split(self.network(observation), 2)
        low, high = LOG_STD_RANGE
        log_std = low + (high - low) * jax.nn.sigmoid(raw + math.log(-low / high))
        drawn = mean + jnp.exp(log_std) * noise
        gaussian = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
        # This is log(1 - tanh²), which would round to -inf as it stands.
        squash = 2 * (math.log(2) - drawn - jax.nn.softplus(-2 * drawn))
        return jnp.tanh(drawn), jnp.sum(gaussian - squash)

    def from_unit(self, action: Array) -> Array:
        """An action in ±1, in the task's units."""
        return jnp.clip(self.low + (self.high - self.low) * (action + 1) / 2, self.low, self.high)

    def to_unit(self, action: Array) -> Array:
        """An action in the task's units, scaled to ±1."""
        width = self.high - self.low
        return 2 * (action - self.low) / jnp.where(width > 0, width, 1) - 1


class ActorValue(struct.PyTreeNode):
    """What the more cautious critic expects of an actor's central action."""

    actor: Actor
    critics: tuple[Network, ...]

    def __call__(self, observation: Array) -> Array:
        action, _ = self.actor.draw(0.0, observation)
        return jnp.concatenate([critic(observation, action) for critic in self.critics]).min()


class FilteredActor(struct.PyTreeNode):
    """A ``Policy`` that shows its actor a model's estimate, in place of the noisy observation."""

    simulation: Simulation
    actor: Actor

    def reset(self, key: PRNGKeyArray) -> Past | None:
        return self.simulation.no_past()

    @jax.jit
    def act(
        self, key: PRNGKeyArray, memory: Past | None, observation: Array
    ) -> tuple[Past | None, Array]:
        _check(self.actor.network, observation)
        _, action = self.actor.act(key, None, self.simulation.estimate(memory, observation))
        return remember(memory, observation, action), action


class QPolicy(struct.PyTreeNode):
    """DQN's ``Policy``. ``network(observation)`` gives each action's value."""

    network: Network
    epsilon: Any = 0.0
    """The share of actions that are drawn at random."""
    temperature: Any = None
    """Given one, the others are drawn from the softmax of the values over it."""

    def reset(self, key: PRNGKeyArray) -> None:
        return None

    @jax.jit
    def act(self, key: PRNGKeyArray, memory: None, observation: Array) -> tuple[None, Array]:
        _check(self.network, observation)
        chance, choice = jax.random.uniform(key, (2,))
        random = (choice * self.network.outputs).astype(int)
        values = self.network(observation)
        best = values.argmax()
        if self.temperature is not None:
            best = jax.random.categorical(jax.random.fold_in(key, 2), values / self.temperature)
        return None, jnp.where(chance < self.epsilon, random, best)[None]

    def greatest_value(self, observation: Array) -> Array:
        return self.network(observation).max()


def _check(network: Network, observation: Array) -> None:
    if jnp.shape(observation) != network.encoder.shape:
        raise InputError(
            f"The observation has shape {jnp.shape(observation)}, and the policy takes "
            f"{network.encoder.shape}. Pass one array, and use jax.vmap for a batch."
        )
