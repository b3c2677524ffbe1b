"""Recorded episodes, as every reader returns them."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int


@dataclass(frozen=True, kw_only=True)
class Schema:
    """What the columns of a data set mean. Names are spelled as in the source."""

    observations: tuple[str, ...]
    actions: tuple[str, ...] = ()
    rewards: str | None = None
    angles: tuple[str, ...] = ()
    """The observations that wrap at 2π."""
    num_actions: int | None = None
    """How many values a discrete action takes; None where actions are continuous or absent."""
    dt: float | None = None
    """Seconds for each step, where there is a clock."""
    time: str | None = None
    episode: str | None = None
    episode_start: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Trajectories:
    """Episodes, one row for each observation, in float64 and in the user's units.

    Rows come in *segments*: unbroken stretches of two rows or more. An episode is one segment,
    unless a missing value or a gap in the clock cuts it. The action and the reward in row t belong
    to the step from row t to row t + 1, so both are zero in a segment's last row.
    """

    observations: Float[np.ndarray, "rows obs"]
    actions: Float[np.ndarray, "rows act"] | None
    rewards: Float[np.ndarray, " rows"] | None
    bounds: Int[np.ndarray, " edges"]
    """Segment i is the rows from ``bounds[i]`` up to ``bounds[i + 1]``."""
    episodes: Int[np.ndarray, " segments"]
    """Each segment's episode: 0, 1, 2, ... in order."""
    terminated: Bool[np.ndarray, " segments"]
    """Whether a segment ends in a terminal state, as opposed to a time limit or a cut."""
    schema: Schema
    dropped_rows: int = 0
    notes: tuple[str, ...] = field(default=())
    """What the reader assumed or left out, in sentences for the user."""

    @property
    def num_episodes(self) -> int:
        return int(self.episodes[-1]) + 1

    @property
    def num_transitions(self) -> int:
        return len(self.observations) - len(self.episodes)
