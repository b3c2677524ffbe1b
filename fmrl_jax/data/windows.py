"""Windows of consecutive steps, cut on the device from one shared array of transitions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.interfaces import Transition


class Window(struct.PyTreeNode):
    """A context and what follows it. Masked rows repeat the nearest real one."""

    context: Float[Array, "history obs"]
    context_mask: Bool[Array, " history"]
    actions: Float[Array, "steps act"] | None
    """``history - 1 + horizon`` rows: row t is applied at observation t."""
    targets: Float[Array, "horizon obs"]
    rewards: Float[Array, " horizon"] | None
    mask: Bool[Array, " horizon"]


class Past(struct.PyTreeNode):
    """The latest steps of an episode under way. Masked rows lie before its start."""

    observations: Float[Array, "rows obs"]
    actions: Float[Array, "rows act"]
    mask: Bool[Array, " rows"]

    @classmethod
    def blank(cls, rows: int, observations: int, actions: int) -> "Past":
        return cls(
            jnp.zeros((rows, observations)), jnp.zeros((rows, actions)), jnp.zeros(rows, bool)
        )

    def context(self, observation: Array) -> tuple[Array, Array, Array]:
        """The observations up to this one, the actions between them, and their mask."""
        return (
            jnp.vstack([self.observations, observation]),
            self.actions,
            jnp.append(self.mask, True),
        )


def remember(past: Past | None, observation: Array, action: Array) -> Past | None:
    """The past one step later, if one is kept."""
    if past is None:
        return None
    rows: Any = (observation, action, jnp.array(True))
    return jax.tree.map(lambda old, new: jnp.concatenate([old[1:], new[None]]), past, Past(*rows))


class Steps(struct.PyTreeNode):
    """Transitions, each with the first and the last index of the unbroken stretch it lies in."""

    observations: Float[Array, "steps obs"]
    actions: Float[Array, "steps act"] | None
    rewards: Float[Array, " steps"] | None
    next_observations: Float[Array, "steps obs"]
    first: Int[Array, " steps"]
    last: Int[Array, " steps"]
    count: Int[Array, ""] | None = None
    """How many of the first rows are real, where the rest is room for more."""

    @classmethod
    def from_trajectories(cls, data: Trajectories) -> "Steps":
        """The transitions of recorded episodes, as NumPy arrays that keep their precision."""
        rows = np.delete(np.arange(len(data.observations)), data.bounds[1:] - 1)
        lengths = np.diff(data.bounds) - 1
        ends = np.cumsum(lengths, dtype=np.int32)
        fields: dict[str, Any] = {
            "observations": data.observations[rows],
            "actions": None if data.actions is None else data.actions[rows],
            "rewards": None if data.rewards is None else data.rewards[rows],
            "next_observations": data.observations[rows + 1],
            "first": np.repeat(ends - lengths, lengths).astype(np.int32),
            "last": np.repeat(ends - 1, lengths),
        }
        return cls(**fields)

    @classmethod
    def from_transitions(cls, transitions: Transition) -> "Steps":
        """The rollouts ``[envs, steps, ...]`` of a batch of tasks, inside a compiled program."""
        ends = (transitions.terminated | transitions.truncated).at[:, -1].set(True).ravel()
        index = jnp.arange(ends.size)
        flat = jax.tree.map(lambda x: x.reshape(ends.size, *x.shape[2:]), transitions)
        return cls(
            observations=flat.observation,
            actions=flat.action if flat.action.size else None,
            rewards=flat.reward,
            next_observations=flat.next_observation,
            first=jax.lax.cummax(jnp.where(jnp.roll(ends, 1), index, 0)),
            last=jax.lax.cummin(jnp.where(ends, index, ends.size), reverse=True),
        )

    def window(self, start: Any, history: int, horizon: int) -> Window:
        """The window whose context ends at transition ``start``, masked at its stretch's ends.

        An array of starts gives a batch of windows. NumPy starts keep NumPy steps on the host.
        """
        xp = np if isinstance(start, np.ndarray) else jnp
        start = xp.asarray(start)[..., None]
        steps = jax.tree.map(xp.asarray, self)
        wanted = start + np.arange(1 - history, horizon)
        rows = xp.clip(wanted, steps.first[start], steps.last[start])
        real = rows == wanted
        past, future = rows[..., :history], rows[..., history - 1 :]
        return Window(
            context=steps.observations[past],
            context_mask=real[..., :history],
            actions=None if steps.actions is None else steps.actions[rows],
            targets=steps.next_observations[future],
            rewards=None if steps.rewards is None else steps.rewards[future],
            mask=real[..., history - 1 :],
        )

    def whole_starts(self, history: int, horizon: int, limit: int) -> Int[np.ndarray, " windows"]:
        """The starts of windows that need no mask: all of them, or ``limit`` evenly spread."""
        first, last = np.asarray(self.first), np.asarray(self.last)
        index = np.arange(len(first), dtype=np.int32)
        starts = index[(index - first >= history - 1) & (last - index >= horizon - 1)]
        return starts[np.linspace(0, len(starts) - 1, min(limit, len(starts))).astype(int)]
