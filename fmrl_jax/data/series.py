"""Several related series on one clock, or the separate series of a long table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

from fmrl_jax.data.files.calendars import Clock
from fmrl_jax.data.files.clocks import Timeline, read_timeline
from fmrl_jax.data.files.numeric_clocks import AS_RELEASED
from fmrl_jax.data.files.sources import Source, open_source
from fmrl_jax.data.files.tables import Table, fold, listed
from fmrl_jax.data.files.times import GAP, holds_dates, named_clock, other_half
from fmrl_jax.data.holes import FEWEST_INTERVALS, Holes, check_holes, usable_cells
from fmrl_jax.data.ids import find_id, with_ids
from fmrl_jax.data.rates import CommonClock, hole_notes
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError
from fmrl_jax.pytrees import MOST_NAMES

CLOCKS = ("date", "datetime", "date time", "date_time", "timestamp", "time", "ds")
"""The usual names of a clock, best first."""
_AMOUNT = re.compile(r"[($€£+-]* ?\d[\d.,]*\D{0,6}")
_MARKER = re.compile(r"-?9{2,}(\.9+|\.0)?")


@dataclass(frozen=True, kw_only=True, eq=False)
class Series:
    """Rows in the order of time, in float64 and in the user's units.

    The series of a long table lie one after another, and ``schema.episode`` is the ids' column.
    """

    values: Float[np.ndarray, "rows obs"]
    """``[rows, obs]``, with NaN where a value is missing."""
    follows: Bool[np.ndarray, " rows"]
    """Whether a row comes one step after the row before it."""
    schema: Schema
    """The names of the series and of the clock, and its step."""
    times: np.ndarray | None = None
    """The clock's numbers, or its dates as ``datetime64``."""
    utc: bool = False
    """Whether the dates named a time zone, and so were turned into UTC."""
    notes: tuple[str, ...] = ()
    """What the reader assumed or left out, in sentences for the user."""
    warnings: tuple[str, ...] = ()
    """What looks wrong in the data."""
    clock: Clock | None = None
    """How the source writes its times, so that later ones can be written alike."""
    ids: tuple[str, ...] = ()
    """The names of a long table's series."""
    starts: tuple[int, ...] = (0,)
    """The first row of each of them."""
    holes: Holes = "mask"
    """Whether a short run of missing values is masked, or each one cuts."""

    def __repr__(self) -> str:
        names = listed(self.schema.observations, MOST_NAMES)
        return f"<Series: {len(self.values):,} row(s) of {names}>"

    @property
    def unbroken(self) -> Int[np.ndarray, " rows"]:
        """For each row, how many complete rows end there, with no gap in the clock among them."""
        return self._run_lengths(np.isfinite(self.values))

    @cached_property
    def reach(self) -> Int[np.ndarray, " rows"]:
        """As ``unbroken``, but a row counts as complete if its missing values can be masked."""
        observed = np.isfinite(self.values)
        masks = self.holes == "mask" and not observed.all()
        return self._run_lengths(usable_cells(observed, self.follows) if masks else observed)

    @property
    def limits(self) -> Int[np.ndarray, " edges"]:
        """The first row of each series, and the row after the last."""
        return np.array([*self.starts, len(self.values)])

    def parts(self) -> Iterator["Series"]:
        """Take a long table apart.

        Returns:
            Each of its series by itself. Any other table is one part.
        """
        for index, (first, stop) in enumerate(pairwise(self.limits)):
            yield replace(self.take(slice(first, stop)), ids=self.ids[index : index + 1])

    def take(self, rows: slice) -> "Series":
        """These rows, which lie within one series."""
        times = None if self.times is None else self.times[rows]
        values, follows = self.values[rows], self.follows[rows]
        return replace(self, values=values, follows=follows, times=times, starts=(0,))

    def _run_lengths(self, present: Bool[np.ndarray, "rows obs"]) -> Int[np.ndarray, " rows"]:
        rows = np.arange(len(self.values))
        firsts = np.where(present.all(axis=1), np.where(self.follows, 0, rows), rows + 1)
        return rows + 1 - np.maximum.accumulate(firsts)


def load_series(
    path: Source,
    *,
    observations: Sequence[str] | None = None,
    time: str | None = None,
    time_unit: str | None = None,
    id: str | None = None,
    missing: Sequence[float] = (),
    gaps: Literal["cut", "ignore"] = "cut",
    holes: Holes = "mask",
) -> Series:
    """Read a table's file, a DataFrame or a mapping of columns, with a column for each series.

    Args:
        path: The file or the columns.
        observations: The columns to read. By default all the numeric ones but the clock.
        time: The clock. By default a column with its usual name, or else the first with dates.
        time_unit: What a numeric clock counts: d, h, min, s, ms, us or ns.
        id: The column that names the series of a long table, or ``"none"``. By default it is
            ``unique_id``, or one that plainly does.
        missing: Values that stand for a missing one, such as -9999.
        gaps: Whether a gap in the clock breaks the series, or all rows count as successive.
        holes: Whether a short run of missing values is masked, or each one cuts.

    Returns:
        The rows in the order of time.

    Examples:
        >>> series = load_series({"date": ["2024-01-02", "2024-01-01"], "x": [2.0, 1.0]})
        >>> series.values.tolist(), series.schema.dt
        ([[1.0], [2.0]], 86400.0)
    """
    check_holes(holes)
    names = (observations,) if isinstance(observations, str) else tuple(observations or ())
    opened = open_source(path, Schema(observations=names, time=time))
    table = opened.table
    if opened.declared is not None:
        raise InputError(f"{table.source} holds episodes. Give a table with a column per series.")
    schema, notes = _roles(table, names, time, time_unit)
    id, doubts = find_id(table, id, Schema(observations=names, time=time), schema)
    ids: tuple[str, ...] = ()
    if id is not None:
        opened, ids = with_ids(opened, id)
        schema, notes = _roles(opened.table, names, time, time_unit, opened.ids)
        schema, notes, doubts = replace(schema, episode=id), [*notes, *doubts, *opened.notes], []
    columns = [
        np.where(np.isin(x, missing), np.nan, x) for x in map(table.numbers, schema.observations)
    ]
    timeline = read_timeline(opened, replace(schema, episode=None), columns, in_episodes=False)
    values = np.column_stack(columns).astype(np.float64)[timeline.rows]
    values[~np.isfinite(values)] = np.nan
    if timeline.times is not None and np.isnan(timeline.times).any():
        row = timeline.rows[np.isnan(timeline.times).argmax()]
        raise table.refusal(row, str(schema.time), "the time is missing. Fill it in.")
    if holes == "mask" and (common := CommonClock.find(np.isfinite(values), timeline)):
        values = common.observations(values)
        timeline = common.timeline(timeline, table.source, schema.observations)
    timeline = _with_own_steps(table.source, timeline)
    same_series = np.diff(timeline.episodes, prepend=-1) == 0
    notes += [note for note in timeline.notes if gaps == "cut" or " is cut at " not in note]
    series = Series(
        values=values,
        follows=timeline.follows if gaps == "cut" else same_series,
        schema=timeline.describe(schema),
        times=None if timeline.times is None else timeline.clock.stamps(timeline.times),
        utc=timeline.clock.utc,
        clock=timeline.clock,
        warnings=(*doubts, *_markers(schema.observations, values)),
        ids=ids,
        starts=tuple(np.flatnonzero(~same_series).tolist()),
        holes=holes,
    )
    return replace(series, notes=(*notes, *_missing_notes(table, timeline, series)))


def _with_own_steps(source: str, timeline: Timeline) -> Timeline:
    """A series of a long table may have a slower or a faster clock than the others."""
    if timeline.times is None or timeline.step is None or not timeline.episodes[-1]:
        return timeline
    follows, own_steps = timeline.follows.copy(), set[float]()
    for rows in np.split(np.arange(len(follows)), np.flatnonzero(np.diff(timeline.episodes)) + 1):
        steps = np.diff(timeline.times[rows])
        usual = float(np.median(steps)) if len(steps) >= FEWEST_INTERVALS else timeline.step
        if usual and not 1 / GAP < usual / timeline.step < GAP:
            follows[rows[1:]] = (steps > 0) & (steps <= GAP * usual)
            own_steps.add(usual)
    if not own_steps:
        return timeline
    gaps = np.sum(~follows) - timeline.episodes[-1] - 1
    low, *_, high = sorted({timeline.step, *own_steps})
    note = f"The series of {source} keep their different time steps, of {low:.4g} to {high:.4g} s."
    cuts = [f"{source} is cut at {gaps:,} gap(s) in those clocks."] * bool(gaps)
    kept = (other for other in timeline.notes if " is cut at " not in other)
    return replace(timeline, follows=follows, notes=(*kept, note, *cuts))


def _missing_notes(table: Table, timeline: Timeline, series: Series) -> list[str]:
    names, observed, usable = (
        series.schema.observations,
        np.isfinite(series.values),
        series.reach > 0,
    )
    notes = hole_notes(table.source, names, observed[usable], series.reach[usable] > 1)
    if len(broken := np.flatnonzero(~usable)):
        lacking = np.array(names)[~observed[broken].all(axis=0)].tolist()
        notes.append(
            f"{len(broken):,} row(s) of {table.source} lack a value in {listed(lacking)} that "
            f"cannot be filled, first at {table.name_row(int(timeline.rows[broken[0]]))}. No "
            "window crosses one."
        )
    return notes


def _roles(
    table: Table,
    names: Sequence[str],
    time: str | None,
    time_unit: str | None,
    ids: np.ndarray | None = None,
) -> tuple[Schema, list[str]]:
    asked, assumed = tuple(map(table.find, names)), []
    clock = None if time is None else table.find(time)
    if twice := [name for name in asked if name == clock or asked.count(name) > 1]:
        raise InputError(f"{table.source}: column '{twice[0]}' is named twice. Give it one role.")
    free = [name for name in table.names if name and name != clock and name not in asked]
    if clock is None:
        clock = _find_clock(table, free, time_unit == AS_RELEASED, ids)
        free = [name for name in free if name != clock]
        assumed.append(f"{clock} is the clock" if clock else "the rows are evenly spaced in time")
    if clock and time_unit != AS_RELEASED and (half := other_half(table, clock)) in free:
        free.remove(half)
    if not asked:
        asked = tuple(
            name for name in free if table.is_numeric(name) or _holds_amounts(table, name)
        )
        if not asked:
            raise InputError(
                f"{table.source} has no column of numbers to forecast. Its columns are: "
                f"{listed(table.names)}."
            )
        assumed.append(f"the series are {listed(asked)}")
        if unused := [name for name in free if name not in asked]:
            assumed.append(f"columns that are not numbers are left out ({listed(unused)})")
    notes = [f"Assumed for {table.source}: {'; '.join(assumed)}."] if assumed else []
    units = table.units_of([*asked, clock])
    return Schema(observations=asked, time=clock, time_unit=time_unit, units=units), notes


def _holds_amounts(table: Table, name: str) -> bool:
    """Cells such as $5, 3% or 4 kW are meant as numbers, so they are never just left out."""
    first = [text for text in table.texts(name) if text][:20]
    return bool(first) and all(map(_AMOUNT.fullmatch, first))


def _find_clock(
    table: Table, free: list[str], as_released: bool, ids: np.ndarray | None
) -> str | None:
    """A column with a clock's name, or else with dates, or else the first if it counts the rows."""
    if named := [name for usual in CLOCKS for name in free if fold(name) == usual]:
        return named[0]
    for name in sorted(free, key=table.is_numeric):
        if not (as_released and table.is_numeric(name)) and holds_dates(table, name):
            return name
    if not as_released and (clock := named_clock(table, free)):
        return clock
    first = table.names[0] if ids is None else next(filter(None, table.names), "")
    if first not in free or len(table.names) < 2 or not table.is_numeric(first):
        return None
    ids = np.zeros(len(table), int) if ids is None else ids
    rows = np.argsort(ids, kind="stable")
    steps = np.diff(table.numbers(first)[rows])[np.diff(ids[rows]) == 0]
    even = len(steps) > 1 and steps[0] and np.allclose(steps, steps[0], rtol=1e-6, atol=0)
    return first if even else None


def _markers(names: Sequence[str], values: np.ndarray) -> list[str]:
    """Warn of a value such as -9999, if the rest of its column spans less than the gap to it."""
    found: dict[float, list[str]] = {}
    for name, column in zip(names, values.T, strict=True):
        known = np.unique(column[~np.isnan(column)])
        for end, rest in ((known[:1], known[1:]), (known[-1:], known[:-1])) * (len(known) > 2):
            if _MARKER.fullmatch(str(end[0])) and abs(end - rest).min() > np.ptp(rest):
                found.setdefault(float(end[0]), []).append(name)
    return [
        f"{np.sum(values == marker):,} value(s) of {marker:.12g} in {listed(columns)} look like a "
        f"marker for missing data, and were read as numbers. If so, give `missing={marker:.12g}`."
        for marker, columns in found.items()
    ]
