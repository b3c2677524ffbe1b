"""Put a table's rows in order, and find where episodes start and where the clock breaks."""

from dataclasses import dataclass, replace

import numpy as np

from fmrl_jax.data.files.calendars import DATES, Clock
from fmrl_jax.data.files.numeric_clocks import AS_RELEASED
from fmrl_jax.data.files.roles import END_FLAGS, flagged_rows
from fmrl_jax.data.files.sources import OpenedSource
from fmrl_jax.data.files.tables import Table
from fmrl_jax.data.files.times import GAP, read_clock
from fmrl_jax.data.trajectories import Schema

_MOST_REPEATS = 0.1


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline:
    """The order of a table's rows, their episodes, and their clock in seconds."""

    rows: np.ndarray
    """The table's rows, in the order of time. The other arrays follow this order."""
    episodes: np.ndarray
    follows: np.ndarray
    """Whether a row comes one step after the row before it, in the same episode."""
    times: np.ndarray | None
    clock: Clock
    """How the table writes those seconds."""
    step: float | None
    duplicates: int
    """How many rows were left out because they were saved twice."""
    notes: tuple[str, ...]

    def describe(self, schema: Schema) -> Schema:
        """The schema with the step, and the unit in which to read the clock of further files."""
        stated = schema.time is not None and schema.time_unit != AS_RELEASED
        return replace(schema, dt=self.step, time_unit=self.clock.unit if stated else None)


def read_timeline(
    opened: OpenedSource, schema: Schema, columns: list[np.ndarray], *, in_episodes: bool = True
) -> Timeline:
    """``columns`` are the values in use, which tell a row saved twice from a clock that stalls.

    A table that is not ``in_episodes`` is one series, whose rows may come in any order.
    """
    table, rows = opened.table, np.arange(len(opened.table))
    notes = list(table.notes)
    times, clock = read_clock(table, schema.time, schema.time_unit, notes)
    if times is not None:
        times = np.where(np.isfinite(times), times, np.nan)
    ids = np.zeros(len(rows), int) if opened.ids is None else opened.ids
    if opened.starts is not None:
        starts = opened.starts.copy()
    elif not in_episodes:
        rows = _order_series(table, times, ids, notes)
        starts = np.diff(ids[rows], prepend=-1) != 0
    else:
        rows, starts = _order_episodes(table, schema, times, ids, notes)
    cuts = np.zeros(len(rows), bool) if opened.cuts is None else opened.cuts
    step = schema.dt
    if times is not None:
        starts |= _restarts(table, schema, rows, times[rows], starts, notes)
        remedy = "name the episodes with `episode`, or " * in_episodes + "name the series with `id`"
        kept = ~_duplicates(table, schema, rows, times[rows], starts, columns, notes, remedy)
        rows, starts, cuts = rows[kept], starts[kept], cuts[kept]
        times = times[rows]
        steps = _steps(times, starts)
        step = _median_step(steps)
        if step is not None:
            gaps = steps > GAP * step
            cuts = cuts | gaps | (steps == 0)
            if gaps.any():
                notes.append(
                    f"{table.source} is cut at {gaps.sum():,} gap(s) in the clock, of over {GAP} "
                    f"times the usual {step:.4g} s. The longest is {np.nanmax(steps):.4g} s."
                )
            if clock.unit == DATES and step < 1e-6:
                notes.append(
                    f"The dates in '{schema.time}' are {step:.3g} s apart, which looks like a "
                    "count of rows. Times in seconds may mean nothing."
                )
    episodes = np.cumsum(starts) - 1
    if times is None and step is not None:
        times = (np.arange(len(rows)) - np.flatnonzero(starts)[episodes]) * step
    return Timeline(
        rows=rows,
        episodes=episodes,
        follows=~(starts | cuts),
        times=times,
        clock=clock,
        step=step,
        duplicates=len(table) - len(rows),
        notes=tuple(notes),
    )


def time_unit_as_run(schema: Schema) -> str:
    """The unit in which to read a file for a model. One of the first release recorded none."""
    return schema.time_unit or AS_RELEASED


def _fill_forward(values: np.ndarray) -> np.ndarray:
    known = ~np.isnan(values)
    return values[np.maximum.accumulate(np.where(known, np.arange(len(values)), known.argmax()))]


def _steps(times: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each row's distance from the one before it; NaN at the start of an episode."""
    return np.where(starts, np.nan, np.diff(times, prepend=np.nan))


def _median_step(steps: np.ndarray) -> float | None:
    forward = steps[steps > 0]
    # Rounding takes away the error of the subtraction: 0.3 - 0.2 is not 0.1.
    return float(f"{np.median(forward):.9g}") if len(forward) else None


def _order_series(
    table: Table, times: np.ndarray | None, ids: np.ndarray, notes: list[str]
) -> np.ndarray:
    rows = np.argsort(ids, kind="stable")
    if times is None:
        return rows

    def steps(rows: np.ndarray) -> np.ndarray:
        return np.diff(times[rows])[np.diff(ids[rows]) == 0]

    if not (back := np.sum(steps(rows) < 0)):
        return rows
    if back > np.sum(steps(rows) > 0):
        rows = rows[::-1]
        notes.append(f"{table.source} has its latest row first, and was read in reverse.")
    if back := np.sum(steps(rows) < 0):
        notes.append(f"The clock of {table.source} goes back {back:,} time(s), so it was sorted.")
    return rows[np.lexsort((times[rows], ids[rows]))]


def _order_episodes(
    table: Table, schema: Schema, times: np.ndarray | None, ids: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    rows, labels = np.arange(len(table)), np.zeros(len(table))
    if schema.episode:
        labels = table.labels(schema.episode)
        if missing := np.isnan(labels).sum():
            notes.append(
                f"{missing:,} row(s) of {table.source} have no '{schema.episode}', "
                "and are taken to continue the episode above them."
            )
            labels = np.nan_to_num(_fill_forward(labels))
        _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
        runs = np.count_nonzero(np.diff(codes)) + 1
        if runs > max(len(first), len(rows) / 2):
            rows = np.argsort(first[codes], kind="stable")
            notes.append(f"The episodes of {table.source} are interleaved, and were sorted apart.")
        elif runs > len(first):
            notes.append(
                f"Values of '{schema.episode}' come back later in {table.source}. "
                "Each unbroken run of one value is taken as an episode."
            )
    if ids.any():
        rows = rows[np.argsort(ids[rows], kind="stable")]
        labels = np.unique(labels, return_inverse=True)[1] * (ids.max() + 1) + ids
    if times is not None:
        steps = np.diff(times[rows])[np.diff(labels[rows]) == 0]
        if np.sum(steps < 0) > 4 * np.sum(steps > 0):
            rows = rows[::-1]
            notes.append(f"{table.source} has its latest row first, and was read in reverse.")
    starts = np.append(True, np.diff(labels[rows]) != 0)
    if schema.episode_start:
        flags = np.nan_to_num(table.numbers(schema.episode_start))
        if (wrong := (flags != 0) & (flags != 1)).any():
            raise table.refusal(
                int(wrong.argmax()),
                schema.episode_start,
                f"{flags[wrong][0]:g} is neither 0 nor 1. Mark each episode's first row with 1, "
                "or name a column of episode ids with `episode`.",
            )
        starts |= flags[rows] == 1
    elif not schema.episode:
        starts[1:] |= flagged_rows(table, schema, END_FLAGS)[rows[:-1]]
    return rows, starts


def _restarts(
    table: Table,
    schema: Schema,
    rows: np.ndarray,
    times: np.ndarray,
    starts: np.ndarray,
    notes: list[str],
) -> np.ndarray:
    """Rows at which the clock returns to its first value. Any other step back is refused."""
    known = np.flatnonzero(~np.isnan(times))
    restarts = np.zeros(len(rows), bool)
    if not len(known):
        return restarts
    steps = _steps(times[known], np.diff(np.cumsum(starts)[known], prepend=0) != 0)
    back = known[steps < 0]
    if not (schema.episode or schema.episode_start):
        restarts[back] = np.abs(times[back] - times[known[0]]) <= (_median_step(steps) or 0) / 2
    if len(wrong := back[~restarts[back]]):
        raise table.refusal(
            rows[wrong[0]],
            str(schema.time),
            "the clock goes backwards. Sort the rows by time, or name the episodes with `episode` "
            "or the series with `id`. If this column is no clock, name it in `observations`.",
        )
    if len(back):
        notes.append(
            f"The clock of {table.source} starts again {len(back):,} time(s), "
            "and each is taken as a new episode."
        )
    return restarts


def _duplicates(
    table: Table,
    schema: Schema,
    rows: np.ndarray,
    times: np.ndarray,
    starts: np.ndarray,
    columns: list[np.ndarray],
    notes: list[str],
    remedy: str,
) -> np.ndarray:
    """Rows that repeat the time and the values of the row before them."""
    repeats = np.flatnonzero(_steps(times, starts) == 0)
    same, clash = np.ones(len(repeats), bool), np.zeros(len(repeats), bool)
    for column in columns:
        now, before = column[rows[repeats]], column[rows[repeats - 1]]
        same &= (now == before) | (np.isnan(now) & np.isnan(before))
        clash |= np.abs(now - before) > 0
    if len(stalls := repeats[~same]):
        # Sensors that log rows of their own share times, and are merged later.
        if clash.sum() > _MOST_REPEATS * len(rows):
            raise table.refusal(
                rows[stalls[0]],
                str(schema.time),
                f"the time repeats with other values, as in {len(stalls):,} of {len(rows):,} rows. "
                f"Save the clock with more digits, or {remedy}.",
            )
        notes.append(
            f"{table.source} is cut at {len(stalls):,} row(s) whose time repeats with other "
            f"values, first at {table.name_row(int(rows[stalls[0]]))}."
        )
    if same.any():
        notes.append(f"Left out {same.sum():,} row(s) of {table.source} that were saved twice.")
    duplicates = np.zeros(len(rows), bool)
    duplicates[repeats[same]] = True
    return duplicates
