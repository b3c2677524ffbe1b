"""Sensors that are read at different rates, put on one clock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from fmrl_jax.data.files.clocks import Timeline
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.holes import (
    FEWEST_INTERVALS,
    LONGEST_HOLE,
    hold,
    latest_readings,
    reading_intervals,
    usual_interval,
)

JITTER, REGULAR_SHARE = 0.25, 0.85
"""A rate is steady if this share of its intervals miss the usual one by no more than the jitter."""
_ROUNDING = 1e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class CommonClock:
    """The ticks of the fastest observation, for a table that has further rows between them."""

    places: Float[np.ndarray, " rows"]
    """Each of the table's rows, counted in ticks."""
    ticks: Int[np.ndarray, " ticks"]
    """Those that a row leads up to. The first of an episode is not next to the one before it."""
    rows: Int[np.ndarray, " ticks"]
    """The last row up to each tick."""
    episodes: Int[np.ndarray, " rows"]
    times: Float[np.ndarray, " ticks"]
    step: float
    lead: int
    """The observation whose ticks these are."""

    @classmethod
    def find(
        cls, observed: Bool[np.ndarray, "rows obs"], timeline: Timeline
    ) -> "CommonClock | None":
        """None if the rows are ticks already, whatever cells they lack."""
        episodes = timeline.episodes
        times = np.arange(len(episodes), dtype=float) if timeline.times is None else timeline.times
        lead = int(observed.sum(axis=0).argmax())
        read = np.flatnonzero(observed[:, lead])
        if len(read) == len(times) or np.isnan(times).any():
            return None
        joined = np.diff(episodes[read]) == 0
        intervals, crowded = np.diff(times[read])[joined], np.diff(read)[joined] > 1
        if crowded.sum() < FEWEST_INTERVALS or not (step := float(np.median(intervals))):
            return None
        if not _is_steady(intervals, 0) or np.median(intervals[crowded]) > 1.5 * step:
            return None

        # Between two readings the ticks are evenly spaced, and past the last they keep the step.
        same_episode = np.diff(episodes, prepend=-1) == 0
        anchors = np.flatnonzero(observed[:, lead] | ~same_episode)
        of_row = np.searchsorted(anchors, np.arange(len(times)), "right") - 1
        ends = np.append(anchors[1:], len(times)) - 1
        closed = np.append(same_episode[anchors[1:]], False)
        spans = times[ends + closed] - times[anchors]
        counts = np.where(closed, np.maximum(np.round(spans / step), 1), np.ceil(spans / step) + 2)
        widths = np.where(closed & observed[anchors, lead] & (spans > 0), spans / counts, step)
        # Rows before an episode's first reading count back from it.
        origins = np.where(
            closed & ~observed[anchors, lead], times[ends + closed] - counts * step, times[anchors]
        )
        firsts = np.cumsum(counts) - counts
        places = firsts[of_row] + (times - origins[of_row]) / widths[of_row]
        numbers = np.ceil(places - _ROUNDING).astype(np.int64)
        rows = np.flatnonzero(np.diff(numbers, append=numbers[-1] + 1))
        tick_times = times[rows] + (numbers[rows] - places[rows]) * widths[of_row[rows]]
        return cls(
            places=places,
            ticks=numbers[rows],
            rows=rows,
            episodes=episodes,
            times=np.where(observed[rows, lead], times[rows], tick_times),
            step=float(f"{step:.9g}"),
            lead=lead,
        )

    def observations(self, values: Float[np.ndarray, "rows obs"]) -> Float[np.ndarray, "ticks obs"]:
        """Each column's last reading since the tick before, or NaN."""
        same_tick = np.ones(len(values), bool)
        same_tick[np.append(0, self.rows[:-1] + 1)] = False
        return hold(values, same_tick)[self.rows]

    def actions(
        self, values: Float[np.ndarray, "rows act"], discrete: bool
    ) -> Float[np.ndarray, "ticks act"]:
        """Each action's mean over the step, or the choice in force halfway through it.

        An action lasts until the next is logged, and is missing once that is overdue.
        """
        found = np.full((len(self.ticks), values.shape[1]), np.nan)
        for index, column in enumerate(values.T):
            if not len(read := np.flatnonzero(np.isfinite(column))):
                continue
            places, middles = self.places[read], self.ticks + 0.5 - _ROUNDING
            latest = np.searchsorted(places, middles) - 1
            usual = max(np.median(np.diff(places)), 1) if len(read) > 1 else 1
            known = (latest >= 0) & (middles - places[latest] < (1 + JITTER) * usual)
            known &= self.episodes[read[latest]] == self.episodes[self.rows]
            applied = column[read][latest]
            if not discrete:
                # Each change within a step counts for the share of the step on its far side.
                steps = np.floor(places[1:] + _ROUNDING).astype(np.int64)
                into = places[1:] - steps
                shares = np.where(places[1:] < steps + 0.5 - _ROUNDING, -into, 1 - into)
                within = (into > _ROUNDING) & (np.diff(self.episodes[read]) == 0)
                applied = applied + self._sums(steps, np.diff(column[read]) * shares * within)
            found[:, index] = np.where(known, applied, np.nan)
        return found

    def rewards(self, values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " ticks"]:
        """The sum of those logged in each step, or NaN if there is none."""
        steps = np.floor(self.places + _ROUNDING).astype(np.int64)
        known = np.isfinite(values)
        sums = self._sums(steps[known], values[known])
        return np.where(np.isin(self.ticks, steps[known]), sums, np.nan)

    def timeline(self, of_rows: Timeline, source: str, names: Sequence[str]) -> Timeline:
        """That of the ticks, whose notes have their gaps in place of those between the rows."""
        episodes, timed = self.episodes[self.rows], of_rows.times is not None
        follows = np.append(False, (np.diff(self.ticks) == 1) & (np.diff(episodes) == 0))
        notes = [note for note in of_rows.notes if " is cut at " not in note]
        notes.append(
            f"The columns of {source} are logged at different times or rates, and were aligned to "
            f"the clock of {names[self.lead]}, with steps of {self.step:.4g} "
            f"{'s' if timed else 'rows'}."
        )
        if gaps := np.sum(~follows) - episodes[-1] - 1:
            notes.append(f"{source} is cut at {gaps:,} gap(s) in that clock.")
        return replace(
            of_rows,
            rows=of_rows.rows[self.rows],
            episodes=episodes,
            follows=follows,
            times=self.times if timed else None,
            step=self.step if timed else None,
            notes=tuple(notes),
        )

    def _sums(self, steps: np.ndarray, values: np.ndarray) -> np.ndarray:
        kept = np.isin(steps, self.ticks)
        return np.bincount(np.searchsorted(self.ticks, steps[kept]), values[kept], len(self.ticks))


def hold_slow_actions(
    actions: Float[np.ndarray, "rows act"], follows: Bool[np.ndarray, " rows"]
) -> Float[np.ndarray, "rows act"]:
    """An action that is logged at a steady, slower rate lasts until the next one is due."""
    held, rows = actions.copy(), np.arange(len(actions))
    for index, observed in enumerate(np.isfinite(actions).T):
        usual = 1 if observed.all() else usual_interval(observed, follows)
        if usual > 1 and _is_steady(reading_intervals(observed, follows), 1):
            latest = latest_readings(observed, follows)
            lasts = (latest >= 0) & (rows - latest <= (1 + JITTER) * usual)
            held[lasts, index] = actions[latest[lasts], index]
    return held


def hole_notes(
    source: str,
    names: Sequence[str],
    observed: Bool[np.ndarray, "rows obs"],
    follows: Bool[np.ndarray, " rows"],
) -> list[str]:
    """What becomes of the empty cells that are masked, and of the columns of slow sensors."""
    lacking = {name: x for name, x in zip(names, observed.T, strict=True) if not x.all()}
    slow = {name: n for name, x in lacking.items() if (n := usual_interval(x, follows)) > 1}
    notes = []
    if slow:
        rates = [f"{name} every {interval:,} rows" for name, interval in slow.items()]
        notes.append(
            f"{source} has sensors at different rates ({listed(rates)}). They are aligned to the "
            "fastest: a value is held until the next, and only readings count in losses and scores."
        )
    if scattered := [name for name in lacking if name not in slow]:
        count = sum(np.count_nonzero(~lacking[name]) for name in scattered)
        notes.append(
            f"{count:,} missing value(s) of {source} (in {listed(scattered)}) are masked: they "
            "count in no loss or score, and a context fills them from its own rows. More than "
            f"{LONGEST_HOLE} in a row cut."
        )
    return notes


def _is_steady(intervals: np.ndarray, resolution: float) -> bool:
    """On a clock that counts in a ``resolution``, a steady rate takes turns between two values."""
    usual = np.median(intervals)
    reach = max(JITTER * usual, resolution / 2)
    shares = (np.mean(abs(intervals - usual - side * resolution / 2) <= reach) for side in (-1, 1))
    return bool(max(shares) >= REGULAR_SHARE)
