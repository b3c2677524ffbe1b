"""The latest steps of an episode, for a ``Dynamics`` that reads a context and takes no mask."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from fmrl_jax.capabilities import follows
from fmrl_jax.interfaces import Dynamics, State

HISTORY = 32
"""The rows that a model gets if it does not say how many it reads."""
STEP_SIZE = 512
"""The room for one observation and its action. Of larger ones, fewer are kept."""


class HasHistory(Protocol):
    """A ``Dynamics`` that says how many of the latest observations its ``start`` reads."""

    @property
    def history(self) -> int: ...


def history_of(model: object) -> int:
    return model.history if follows(model, HasHistory) else HISTORY


class RecentSteps(struct.PyTreeNode):
    """Observations and actions, flattened, because a policy's ``reset`` knows neither's shape."""

    values: Float[Array, " room"]
    count: Int[Array, ""]
    """How many steps the episode has had."""

    @classmethod
    def blank(cls, steps: int) -> "RecentSteps":
        return cls(jnp.zeros(steps * STEP_SIZE), jnp.zeros((), int))

    def add(self, observation: Array, action: Array) -> "RecentSteps":
        values = jnp.concatenate([self.values, jnp.ravel(observation), action])
        return RecentSteps(values[-len(self.values) :], self.count + 1)

    def start(
        self, model: Dynamics, key: PRNGKeyArray, observation: Array, action_size: int
    ) -> State:
        """The model's state after the real steps and this observation, and after no padding."""
        width = observation.size + action_size
        most = len(self.values) // max(width, STEP_SIZE)
        steps = self.values[len(self.values) - most * width :].reshape(most, width)
        earlier = steps[:, : observation.size].reshape(most, *observation.shape)
        observations = jnp.concatenate([earlier.astype(observation.dtype), observation[None]])
        actions = steps[:, observation.size :]

        def after(count: int) -> Any:
            return lambda: model.start(key, observations[most - count :], actions[most - count :])

        first, full = (jax.eval_shape(after(count)) for count in (0, most))
        if jax.tree.map(jnp.shape, first) != jax.tree.map(jnp.shape, full):
            # Its state grows with the context, so the system is shown at rest before the episode.
            rows = jnp.maximum(jnp.arange(most + 1), most - self.count)
            return model.start(key, observations[rows], actions)
        # Each length is compiled, so a long history grows in larger strides.
        counts = sorted(
            {*range(min(most, HISTORY)), *(most >> x for x in range(most.bit_length()))}
        )
        chosen = jnp.sum(jnp.array(counts or [0]) <= self.count) - 1
        return jax.lax.switch(chosen, [after(count) for count in counts or [0]])
