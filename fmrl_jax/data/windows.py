"""Windows of consecutive steps, cut on the device from one shared array of transitions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.interfaces import Transition
from fmrl_jax.pytrees import Node


class Window(Node):
    """A context and what follows it. Masked rows repeat the nearest real one.

    Attributes:
        context: The observations that a model is shown, ``[history, obs]``.
        context_mask: False for those before the start of the segment, ``[history]``.
        actions: ``[history - 1 + horizon, act]``, row t applied at observation t, or None.
        targets: The observations that follow, ``[horizon, obs]``.
        rewards: Those of the steps to the targets, ``[horizon]``, or None.
        mask: False for targets after the end of the segment, ``[horizon]``.
    """

    context: Float[Array, "history obs"]
    context_mask: Bool[Array, " history"]
    actions: Float[Array, "steps act"] | None
    targets: Float[Array, "horizon obs"]
    rewards: Float[Array, " horizon"] | None
    mask: Bool[Array, " horizon"]


class Past(Node):
    """The latest steps of an episode under way, oldest first.

    Attributes:
        observations: Those before the present one, ``[rows, obs]``.
        actions: The action applied at each, ``[rows, act]``.
        mask: False for rows before the start of the episode, ``[rows]``.
    """

    observations: Float[Array, "rows obs"]
    actions: Float[Array, "rows act"]
    mask: Bool[Array, " rows"]

    @classmethod
    def blank(cls, rows: int, observations: int, actions: int) -> "Past":
        """The past at the start of an episode, for observations and actions of these sizes."""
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


class Steps(Node):
    """Transitions end to end, from which windows are cut by their index.

    Attributes:
        observations: ``[steps, obs]``.
        actions: ``[steps, act]``, or None.
        rewards: ``[steps]``, or None.
        next_observations: ``[steps, obs]``.
        first: The index of the first transition of each one's unbroken segment, ``[steps]``.
        last: That of the last one, ``[steps]``.
        count: How many of the first transitions are real, if the rest is room for more.
    """

    observations: Float[Array, "steps obs"]
    actions: Float[Array, "steps act"] | None
    rewards: Float[Array, " steps"] | None
    next_observations: Float[Array, "steps obs"]
    first: Int[Array, " steps"]
    last: Int[Array, " steps"]
    count: Int[Array, ""] | None = None

    @classmethod
    def from_trajectories(cls, data: Trajectories) -> "Steps":
        """List the transitions of recorded episodes.

        Args:
            data: The episodes.

        Returns:
            Their transitions, as NumPy arrays that keep their precision.
        """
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
        """List the transitions of a batch of rollouts. This works inside a compiled program.

        Args:
            transitions: ``[envs, steps, ...]``.

        Returns:
            The ``envs * steps`` transitions. A segment ends with each episode and each rollout.
        """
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

    def window(self, start: Int[ArrayLike, "*batch"], history: int, horizon: int) -> Window:
        """Cut one window, or a batch of them.

        Args:
            start: The transition whose observation ends the context, or an array of them. NumPy
                starts keep NumPy steps on the host.
            history: How many observations the context has.
            horizon: How many follow it.

        Returns:
            The window, masked beyond its segment's ends, with the axes of ``start`` in front.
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
