"""Windows of consecutive steps, cut on the device from one shared array of transitions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from fmrl_jax.data.holes import complete_rows
from fmrl_jax.data.segments import filled_rows
from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.interfaces import Transition
from fmrl_jax.pytrees import Node


class Window(Node):
    """A context and what follows it. Masked rows repeat the nearest real one.

    An empty cell of the context is filled from the context's own rows, and never from a target.

    Attributes:
        context: The observations that a model is shown, ``[history, obs]``.
        context_mask: False for those before the start of the segment, ``[history]``.
        actions: ``[history - 1 + horizon, act]``, row t applied at observation t, or None.
        targets: The observations that follow, ``[horizon, obs]``.
        rewards: Those of the steps to the targets, ``[horizon]``, or None.
        mask: False for targets after the end of the segment, ``[horizon]``.
        observed: False for targets that no loss or score may count, because their cell was empty,
            ``[horizon, obs]``. They hold finite values. None if the data has no empty cells.
    """

    context: Float[Array, "history obs"]
    context_mask: Bool[Array, " history"]
    actions: Float[Array, "steps act"] | None
    targets: Float[Array, "horizon obs"]
    rewards: Float[Array, " horizon"] | None
    mask: Bool[Array, " horizon"]
    observed: Bool[Array, "horizon obs"] | None = None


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
        observed: False where an observation's cell was empty, and repeats the last value before it,
            ``[steps, obs]``. This and the next two are None if there is no such cell.
        next_observed: The same for the next observations, whose empty cells are interpolated.
        origins: For each transition, the nearest from it on that starts at a complete row.
        open_ended: Whether each segment's last observation is no target, because it depends on an
            action that was not recorded.
    """

    observations: Float[Array, "steps obs"]
    actions: Float[Array, "steps act"] | None
    rewards: Float[Array, " steps"] | None
    next_observations: Float[Array, "steps obs"]
    first: Int[Array, " steps"]
    last: Int[Array, " steps"]
    count: Int[Array, ""] | None = None
    observed: Bool[Array, "steps obs"] | None = None
    next_observed: Bool[Array, "steps obs"] | None = None
    origins: Int[Array, " steps"] | None = None
    open_ended: bool = struct.field(pytree_node=False, default=False)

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
            "next_observations": filled_rows(data)[rows + 1],
            "first": np.repeat(ends - lengths, lengths).astype(np.int32),
            "last": np.repeat(ends - 1, lengths),
        }
        if data.observed is not None:
            complete = np.flatnonzero(complete_rows(data.observed[rows])).astype(np.int32)
            later = np.searchsorted(complete, np.arange(len(rows)))
            fields["origins"] = complete[np.minimum(later, len(complete) - 1)]
            fields |= {"observed": data.observed[rows], "next_observed": data.observed[rows + 1]}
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
        context = steps.observations[past]
        if steps.observed is not None:
            # A cell is interpolated only if the value that it leads to lies in the context too.
            seen = steps.observed[past]
            closed = xp.cumsum(seen[..., ::-1, :], axis=-2)[..., ::-1, :] > 0
            between = ~seen & closed & (past > steps.first[start])[..., None]
            context = xp.where(between, steps.next_observations[past - 1], context)
        targets = steps.next_observations[future]
        observed = None if steps.next_observed is None else steps.next_observed[future]
        if self.open_ended:
            known = xp.broadcast_to((future < steps.last[start])[..., None], targets.shape)
            observed = known if observed is None else observed & known
        return Window(
            context=context,
            context_mask=real[..., :history],
            actions=None if steps.actions is None else steps.actions[rows],
            targets=targets,
            rewards=None if steps.rewards is None else steps.rewards[future],
            mask=real[..., history - 1 :],
            observed=observed,
        )

    def training_window(
        self, start: Int[ArrayLike, "*batch"], history: int, horizon: int
    ) -> Window:
        """As ``window``, but a start at an incomplete row moves on to a complete one.

        Where it still starts from a held value, as a slow sensor's, that column's targets do not
        count: they would teach the change of several steps as that of one.
        """
        if self.origins is None:
            return self.window(start, history, horizon)
        xp = np if isinstance(start, np.ndarray) else jnp
        start = xp.asarray(self.origins)[start]
        window = self.window(start, history, horizon)
        fresh = xp.asarray(self.observed)[start][..., None, :]
        return window.replace(observed=window.observed & fresh)

    def whole_starts(self, history: int, horizon: int, limit: int) -> Int[np.ndarray, " windows"]:
        """The starts of windows inside one segment: all of them, or ``limit`` evenly spread.

        They are complete rows, if any such window starts at one.
        """
        first, last = np.asarray(self.first), np.asarray(self.last)
        index = np.arange(len(first), dtype=np.int32)
        starts = index[(index - first >= history - 1) & (last - index >= horizon - 1)]
        if self.origins is not None and (complete := self.origins[starts] == starts).any():
            starts = starts[complete]
        return starts[np.linspace(0, len(starts) - 1, min(limit, len(starts))).astype(int)]


def interpolated_observations(steps: Steps) -> Float[np.ndarray, "steps obs"]:
    """Those of steps on the host, with an empty cell on the line between its column's readings."""
    index = np.arange(len(steps.first))
    inside = (index > np.asarray(steps.first))[:, None]
    return np.where(inside, np.asarray(steps.next_observations)[index - 1], steps.observations)
