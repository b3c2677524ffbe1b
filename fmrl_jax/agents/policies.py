"""The policies that agents export."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from fmrl_jax.agents.networks import Encoder, ImageEncoder, Network
from fmrl_jax.agents.squashing import from_unit, squashed_draw, to_unit
from fmrl_jax.backend.batching import map_twins
from fmrl_jax.data.windows import remember
from fmrl_jax.dynamics.simulation import Simulation
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import State
from fmrl_jax.planning.paths import as_path, renewed
from fmrl_jax.pytrees import Node


class Actor(Node):
    """SAC's ``Policy``: a Gaussian, squashed into the action bounds."""

    network: Network
    """Maps an observation to the Gaussian's mean and spread."""
    low: Float[Array, " act"]
    """The lower bound of each action."""
    high: Float[Array, " act"]
    """The upper bound of each action."""
    explore: bool = struct.field(pytree_node=False, default=False)
    """Draw each action, in place of taking the Gaussian's centre."""

    def reset(self, key: PRNGKeyArray) -> None:
        """Start an episode.

        Args:
            key: Not used.

        Returns:
            None, since this policy has no memory.
        """
        return None

    @jax.jit
    def act(
        self, key: PRNGKeyArray, memory: None, observation: Float[Array, " obs"]
    ) -> tuple[None, Float[Array, " act"]]:
        """Choose one action.

        Args:
            key: For the draw, if the actor explores.
            memory: None.
            observation: ``[obs]``, in the task's units.

        Returns:
            None, and the action ``[act]`` in the task's units.
        """
        check_observation(self.network.encoder, observation)
        noise = jax.random.normal(key, self.low.shape) if self.explore else 0.0
        return None, self.from_unit(self.draw(noise, observation)[0])

    def draw(self, noise: Array | float, observation: Array) -> tuple[Array, Array]:
        """The action for standard normal noise, scaled to ±1, and its log-density there."""
        return squashed_draw(self.network(observation), noise)

    def from_unit(self, action: Array) -> Array:
        """An action in ±1, in the task's units."""
        return from_unit(action, self.low, self.high)

    def to_unit(self, action: Array) -> Array:
        """An action in the task's units, scaled to ±1."""
        return to_unit(action, self.low, self.high)


class ActorValue(Node):
    """The lower of the critics' values for the action that an actor takes without exploring."""

    actor: Actor
    critics: tuple[Network, ...]

    def __call__(self, observation: Array) -> Array:
        action, _ = self.actor.draw(0.0, observation)
        return map_twins(lambda critic: critic(observation, action), self.critics).min()


class FilteredActor(Node):
    """A ``Policy`` that shows its actor a model's estimate, in place of the noisy observation."""

    simulation: Simulation
    """Holds the model, which estimates the state from the latest steps."""
    actor: Actor
    """Acts on that estimate, followed by the model's measured inputs if there are any."""

    def reset(self, key: PRNGKeyArray) -> State:
        """Start an episode.

        Args:
            key: Not used.

        Returns:
            The memory: an empty past, or None if the model reads no history. With measured inputs,
            it is a pair of that and their last row.
        """
        past = self.simulation.no_past()
        return (past, self.simulation.usual_inputs(1)[0]) if self.simulation.inputs else past

    @jax.jit
    def act(
        self,
        key: PRNGKeyArray,
        memory: State,
        observation: Float[Array, " obs"],
        *,
        inputs: ArrayLike | None = None,
    ) -> tuple[State, Float[Array, " act"]]:
        """Choose one action.

        Args:
            key: For the draw, if the actor explores.
            memory: From ``reset`` or from the call before.
            observation: ``[obs]``, in the task's units.
            inputs: The model's measured inputs, as a row or a path from now on. Only the present
                row counts. Left out, it keeps its last value.

        Returns:
            The memory with this step added, and the action ``[act]`` in the task's units.
        """
        count = self.simulation.inputs
        past, row = memory if count else (memory, jnp.zeros(0))
        if inputs is not None:
            row = renewed(row[None], as_path("inputs", inputs, 1, count))[0]
        check_observation(self.actor.network.encoder, observation, count)
        seen = jnp.append(self.simulation.estimate(past, observation), row)
        _, action = self.actor.act(key, None, seen)
        past = remember(past, observation, jnp.append(action, row))
        return (past, row) if count else past, action


class QPolicy(Node):
    """DQN's ``Policy``, which takes the action of the greatest value."""

    network: Network
    """``network(observation)`` gives each action's value."""
    epsilon: Float[ArrayLike, ""] = 0.0
    """The share of actions that are drawn at random."""
    temperature: Float[Array, ""] | float | None = None
    """If it is set, the other actions are drawn from ``softmax(values / temperature)``."""

    def reset(self, key: PRNGKeyArray) -> None:
        """Start an episode.

        Args:
            key: Not used.

        Returns:
            None, since this policy has no memory.
        """
        return None

    @jax.jit
    def act(
        self, key: PRNGKeyArray, memory: None, observation: Shaped[Array, "*obs"]
    ) -> tuple[None, Int[Array, " 1"]]:
        """Choose one action.

        Args:
            key: For the draws of ``epsilon`` and ``temperature``.
            memory: None.
            observation: ``[obs]``, or an image ``[channels, height, width]`` from 0 to 255.

        Returns:
            None, and the index of the action, of shape ``[1]``.
        """
        check_observation(self.network.encoder, observation)
        chance, choice = jax.random.uniform(key, (2,))
        random = (choice * self.network.outputs).astype(int)
        values = self.network(observation)
        best = values.argmax()
        if self.temperature is not None:
            best = jax.random.categorical(jax.random.fold_in(key, 2), values / self.temperature)
        return None, jnp.where(chance < self.epsilon, random, best)[None]

    def greatest_value(self, observation: Shaped[Array, "*obs"]) -> Float[Array, ""]:
        """The value of the best action.

        Args:
            observation: As for ``act``.

        Returns:
            The greatest Q-value, a scalar.
        """
        return self.network(observation).max()


def check_observation(encoder: Encoder | ImageEncoder, observation: Array, inputs: int = 0) -> None:
    """Refuse one of the wrong shape. The encoder also takes so many measured ``inputs``."""
    if jnp.shape(observation) != (shape := (encoder.shape[0] - inputs, *encoder.shape[1:])):
        raise InputError(
            f"The observation has shape {jnp.shape(observation)}, and the policy takes "
            f"{shape}. Pass one array, and use jax.vmap for a batch."
        )
