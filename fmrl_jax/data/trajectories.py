"""Recorded episodes, as every reader returns them."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from fmrl_jax.data.choices import Choices, as_choices
from fmrl_jax.data.files.tables import listed
from fmrl_jax.pytrees import MOST_NAMES
from fmrl_jax.settings import freeze


@dataclass(frozen=True, kw_only=True)
class Schema:
    """What the columns of a data set mean. Names are spelled as in the source."""

    observations: tuple[str, ...]
    """The columns that a model predicts."""
    actions: tuple[str, ...] = ()
    """The columns that are applied at each row's observation. The measured inputs come last."""
    rewards: str | None = None
    """The column of rewards."""
    angles: tuple[str, ...] = ()
    """The observations that wrap at 2π."""
    num_actions: Choices = None
    """How many values a discrete action takes, as a tuple if there are several columns of them;
    None where actions are continuous or absent."""
    dt: float | None = None
    """Seconds for each step, where there is a clock."""
    time: str | None = None
    """The column of the clock."""
    episode: str | None = None
    """The column of episode ids."""
    episode_start: str | None = None
    """The column that is 1 in each episode's first row."""
    time_unit: str | None = None
    """What the clock counted: d, h, min, s, ms, us or ns, or ``"date"``."""
    units: tuple[tuple[str, str], ...] = ()
    """Each column whose unit the source states, with that unit. They are labels, and convert
    nothing."""
    inputs: tuple[str, ...] = ()
    """The last of the ``actions``, which are measured and cannot be chosen, like the weather."""

    @property
    def controls(self) -> tuple[str, ...]:
        """The actions that a controller chooses: all but the measured inputs."""
        return tuple(name for name in self.actions if name not in self.inputs)

    def __post_init__(self) -> None:
        freeze(self, "observations", "actions", "angles", "inputs")
        object.__setattr__(self, "units", tuple(map(tuple, self.units)))
        object.__setattr__(self, "num_actions", as_choices(self.num_actions))


@dataclass(frozen=True, kw_only=True, eq=False)
class Trajectories:
    """Episodes, one row for each observation, in float64 and in the user's units.

    Rows come in *segments*: unbroken stretches of two rows or more. An episode is one segment,
    unless a missing action, a long run of missing observations or a gap in the clock cuts it. The
    action and the reward in row t belong to the step from row t to row t + 1, so both are zero in a
    segment's last row.
    """

    observations: Float[np.ndarray, "rows obs"]
    """``[rows, obs]``. A value that was not ``observed`` repeats the last one before it."""
    actions: Float[np.ndarray, "rows act"] | None
    """``[rows, act]``, or None for a system that runs by itself."""
    rewards: Float[np.ndarray, " rows"] | None
    """``[rows]``, or None if none were recorded."""
    bounds: Int[np.ndarray, " edges"]
    """Segment i is the rows from ``bounds[i]`` up to ``bounds[i + 1]``."""
    episodes: Int[np.ndarray, " segments"]
    """Each segment's episode: 0, 1, 2, ... in order."""
    terminated: Bool[np.ndarray, " segments"]
    """Whether a segment ends in a terminal state, as opposed to a time limit or a cut."""
    schema: Schema
    """The names of the columns."""
    dropped_rows: int = 0
    """How many rows of the source are in no transition, or were saved twice."""
    notes: tuple[str, ...] = ()
    """What the reader assumed or left out, in sentences for the user."""
    observed: Bool[np.ndarray, "rows obs"] | None = None
    """``[rows, obs]``: false where an observation's cell was empty. None if none was."""

    @property
    def num_episodes(self) -> int:
        """How many episodes there are. A cut does not start another."""
        return int(self.episodes[-1]) + 1

    @property
    def num_transitions(self) -> int:
        """How many steps lead from one row to the next."""
        return len(self.observations) - len(self.episodes)

    def __repr__(self) -> str:
        episodes = self.num_episodes if self.num_transitions else 0
        return (
            f"<Trajectories: {episodes:,} episode(s), {self.num_transitions:,} transition(s); "
            f"observations {listed(self.schema.observations, MOST_NAMES)}; "
            f"actions {listed(self.schema.actions, MOST_NAMES)}>"
        )
