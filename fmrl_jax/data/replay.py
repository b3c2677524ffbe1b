"""A replay buffer that lives on the device."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from fmrl_jax.backend.batching import unbatched
from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.data.windows import Past, Steps
from fmrl_jax.interfaces import Transition
from fmrl_jax.pytrees import Node


class Replay(Node):
    """The latest steps of some environments, in a ring of ``[rows, envs, ...]`` arrays.

    Buffers under one ``vmap`` must all have been added to equally often.
    """

    transitions: Transition
    written: Int[Array, ""]
    """How many rows have ever been added."""

    @classmethod
    def create(cls, example: Transition, rows: int) -> "Replay":
        """An empty buffer for rows like ``example``, which has the environments first."""
        blank = jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape), leaf.dtype), example)
        return cls(blank, jnp.zeros((), jnp.int32))

    @classmethod
    def from_trajectories(cls, data: Trajectories) -> "Replay":
        """A full buffer of one environment. Missing rewards are zeros."""
        steps: Any = Steps.from_trajectories(data)
        count = len(steps.last)
        ends, terminated = steps.last == np.arange(count), np.zeros(count, bool)
        terminated[ends] = data.terminated
        rewards = np.zeros(count) if steps.rewards is None else steps.rewards
        columns = steps.observations, steps.actions, rewards, steps.next_observations
        fields: list[Any] = [
            *(x.astype(np.float32) for x in columns),
            terminated,
            ends & ~terminated,
        ]
        return cls(Transition(*(field[:, None] for field in fields)), jnp.array(count, jnp.int32))

    def blank(self, rows: int, envs: int) -> "Replay":
        """An empty buffer of other sizes for the same kind of transition."""
        row = jax.tree.map(lambda x: jnp.zeros((envs, *x.shape[2:]), x.dtype), self.transitions)
        return self.create(row, rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """How many rows it has room for, and how many environments."""
        return self.transitions.terminated.shape

    @property
    def filled(self) -> Array:
        """How many rows it holds."""
        return jnp.minimum(self.written, self.shape[0])

    def add(self, row: Transition) -> "Replay":
        """Store one step of every environment, over the oldest if the buffer is full."""
        place = unbatched(self.written) % self.shape[0]

        def write(ring: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(ring, new.astype(ring.dtype), place, 0)

        return Replay(jax.tree.map(write, self.transitions, row), self.written + 1)

    def cut(self) -> "Replay":
        """End every environment's episode at its latest step."""
        last, rows = (self.written - 1) % self.shape[0], self.transitions
        truncated = rows.truncated.at[last].set(~rows.terminated[last])
        return self.replace(transitions=rows.replace(truncated=truncated))

    def sample(self, key: PRNGKeyArray, count: int) -> Transition:
        """Transitions drawn uniformly, with replacement."""
        return self.at(*self.draw(key, count))

    def sample_starts(
        self, key: PRNGKeyArray, count: int, history: int
    ) -> tuple[Past | None, Array]:
        """Observations drawn uniformly, each after the ``Past`` of its own episode."""
        ages, envs = self.draw(key, count)
        return self._past(ages, envs, history), self.at(ages, envs).observation

    def sample_windows(
        self, key: PRNGKeyArray, count: int, history: int, horizon: int
    ) -> tuple[Past | None, Transition, Array]:
        """Runs of steps ``[count, horizon, ...]`` from uniform starts, each after its ``Past``.

        The mask, last, is false for steps after the end of the episode or of the buffer.
        """
        return self.windows_at(*self.draw(key, count), history, horizon)

    def windows_at(
        self, ages: Array, envs: Array, history: int, horizon: int
    ) -> tuple[Past | None, Transition, Array]:
        """The same from the transitions of these ages and environments."""
        later = ages[:, None] - np.arange(horizon)
        rows = self.at(later, envs[:, None])
        ended = rows.terminated | rows.truncated
        mask = (jnp.cumsum(ended, axis=1) - ended == 0) & (later >= 0)
        return self._past(ages, envs, history), rows, mask

    def _past(self, ages: Array, envs: Array, history: int) -> Past | None:
        if history == 1:
            return None
        earlier = ages[:, None] + np.arange(history - 1, 0, -1)
        rows = self.at(earlier, envs[:, None])
        broken = rows.terminated | rows.truncated | (earlier >= self.filled)
        mask = jnp.cumsum(broken[:, ::-1], axis=1)[:, ::-1] == 0
        return Past(rows.observation, rows.action, mask)

    def latest(self, count: int) -> Transition:
        """The last ``count`` steps, as ``[envs, count, ...]``."""
        return self.at(np.arange(count)[None, ::-1], np.arange(self.shape[1])[:, None])

    def in_order(self) -> tuple[Transition, Array]:
        """Each environment's steps in turn, oldest first, and how many of them are real.

        An environment's unfinished episode counts as truncated.
        """
        rows, envs = self.shape
        filled = jnp.maximum(self.filled, 1)
        env, step = jnp.divmod(jnp.arange(rows * envs), filled)
        found = self.at(filled - 1 - step, env % envs)
        truncated = found.truncated | ((step == filled - 1) & ~found.terminated)
        return found.replace(truncated=truncated), self.filled * envs

    def steps(self) -> Steps:
        """What it holds, ready for cutting windows."""
        ordered, count = self.in_order()
        return Steps.from_transitions(jax.tree.map(lambda x: x[None], ordered)).replace(count=count)

    def draw(self, key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
        """The ages and the environments of transitions drawn uniformly, for ``at``."""
        envs = self.shape[1]
        stored = jnp.maximum(self.filled * envs, 1).astype(jnp.uint32)
        return jnp.divmod((jax.random.bits(key, (count,), jnp.uint32) % stored).astype(int), envs)

    def at(self, ages: Array | np.ndarray, envs: Array | np.ndarray) -> Transition:
        """The transitions of these ages and environments. The latest row has the age zero."""
        rows = (self.written - 1 - ages) % self.shape[0]
        return jax.tree.map(lambda ring: jnp.asarray(ring)[rows, envs], self.transitions)
