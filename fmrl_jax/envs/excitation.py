"""Actions that show a system at all its time scales, which white noise alone does not."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.data.choices import counts_of
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.pytrees import Node

WHITE, HELD, SMOOTH, SWEPT = range(4)
SLOWEST_SECONDS, SLOWEST_STEPS = 0.5, (50, 250)
SWEEP = 4
"""A sweep rises from its own time scale to the quickest in so many of the slowest, and restarts."""


class Signal(Node):
    """One episode's kind of signal, and where it has got to. Values are from -1 to 1."""

    kind: Array
    size: Float[Array, " act"]
    steps: Float[Array, " act"]
    """Its time scale."""
    value: Float[Array, " act"]
    phase: Float[Array, " act"]
    count: Array


class Excitation(Node):
    """A ``Policy`` whose episodes are white noise, held steps, smooth noise or swept sines.

    Each is as likely as the others. White noise is that of ``collect``. The other three draw, for
    each action, a size from a fifth of its range to all of it, and a time scale from 2 steps to
    half a second, which counts as 50 to 250 steps. Discrete actions are white or held.

    Attributes:
        spec: The task's.
    """

    spec: EnvSpec = struct.field(pytree_node=False)

    def reset(self, key: PRNGKeyArray) -> Signal:
        """Start an episode.

        Args:
            key: For the kind of signal, its size and its time scale.

        Returns:
            The memory.
        """
        draws = jax.random.uniform(key, (4, len(self.spec.action_names) + 1))
        kind = (draws[0, 0] * (2 if self.spec.num_actions else 4)).astype(int)
        size, steps, value, phase = draws[:, 1:]
        size = jnp.where((kind == WHITE) | bool(self.spec.num_actions), 1, 0.2 + 0.8 * size)
        steps = 2 * (self._slowest / 2) ** steps
        return Signal(kind, size, steps, 2 * value - 1, 2 * np.pi * phase, jnp.zeros(()))

    def act(self, key: PRNGKeyArray, memory: Signal, observation: Array) -> tuple[Signal, Array]:
        """Choose one action.

        Args:
            key: For the noise.
            memory: From ``reset`` or from the call before.
            observation: Not used.

        Returns:
            The new memory, and the action ``[act]``.
        """
        fresh, chance = jax.random.uniform(key, (2, *memory.value.shape))
        fresh, rate = 2 * fresh - 1, 1 / memory.steps
        phase = memory.phase + rate ** (1 - memory.count / (SWEEP * self._slowest) % 1)
        kinds = [
            fresh,
            jnp.where(chance < rate, fresh, memory.value),
            (1 - rate) * memory.value + jnp.sqrt(rate * (2 - rate)) * fresh,
            jnp.sin(phase),
        ]
        value = jnp.stack(kinds)[memory.kind]
        memory = memory.replace(value=value, phase=phase % (2 * np.pi), count=memory.count + 1)
        share = (jnp.clip(memory.size * value, -1, 1) + 1) / 2
        if counts := counts_of(self.spec.num_actions):
            return memory, jnp.minimum((share * np.array(counts)).astype(int), np.array(counts) - 1)
        low, high = (np.array(x, np.float32) for x in (self.spec.action_low, self.spec.action_high))
        return memory, jnp.clip(low + (high - low) * share, low, high)

    @property
    def _slowest(self) -> float:
        return float(np.clip(SLOWEST_SECONDS / (self.spec.dt or 1), *SLOWEST_STEPS))
