"""A column as seconds: which column is the clock, and what its numbers or dates mean."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fmrl_jax.data.files.calendars import DATES, TIME_OF_DAY, Clock
from fmrl_jax.data.files.cells import Kind
from fmrl_jax.data.files.dates import (
    DAY,
    SECOND,
    is_time_of_day,
    parse_dates,
    period_pattern,
    utc_offset,
)
from fmrl_jax.data.files.numeric_clocks import AS_RELEASED, as_dates, read_numbers, stated_unit
from fmrl_jax.data.files.tables import Table, fold, listed
from fmrl_jax.data.files.units import SECONDS, split_unit
from fmrl_jax.data.files.zones import undo_daylight_saving, zone_of_offsets
from fmrl_jax.errors import InputError

GAP = 1.9
"""A step longer than this many median steps cuts a segment."""
_SAMPLE = 1000
_CLOCK_NAME = re.compile(r"(?i:#? ?(elapsed|(elapsed|date)?[ _/]?time[ _]?(stamp)?))|t")
_DAY_NAME = re.compile(r"date|ds|day|week|month|quarter")
_PART_NAME = re.compile(r"date|day|time|hour")


def read_clock(
    table: Table, name: str | None, unit: str | None, notes: list[str]
) -> tuple[np.ndarray | None, Clock]:
    """Seconds for each row, with NaN where it has no time. ``unit`` is that of plain numbers."""
    if unit not in (*SECONDS, None, DATES, AS_RELEASED):
        raise InputError(f"`time_unit` is {unit!r}. Choose from {listed(list(SECONDS))}.")
    if name is None:
        if unit in SECONDS:
            raise InputError(f"{table.source} has no clock for `time_unit`. Name one with `time`.")
        return None, Clock()
    partner = None if unit == AS_RELEASED else other_half(table, name)
    if partner is None and (table.is_numeric(name) or not table.holds_text(name)):
        if (found := as_dates(table, name, unit, notes)) is None:
            return read_numbers(table, name, unit, notes)
        dates, clock = found
    else:
        dates, clock = _read_dates(table, name, partner, notes)
    known = np.flatnonzero(~np.isnat(dates))
    if unit != AS_RELEASED and len(known) > 1:
        steps = np.diff(dates[known]) / SECOND
        forwards = known[:: -1 if np.sum(steps < 0) > np.sum(steps > 0) else 1]
        dates[forwards], clock = _unfold(table.source, dates[forwards], clock, notes)
    # Subtract as integers: a float64 cannot hold today's date to the nanosecond.
    return (dates - dates[known[0]]) / SECOND, replace(clock, origin=dates[known[0]])


def named_clock(table: Table, names: Sequence[str]) -> str | None:
    """The first column with a name such as ``Time (s)``, ``t_ms`` or ``datetime`` that runs on.

    A temperature may be called ``t_min``, so the name alone is not enough. Nor is ``date``, which
    may label the day of a recording, or count working days that a gap at each weekend would cut.
    """
    names = [name for name in names if table.names.count(name) == 1]
    for name in names:
        if table.is_numeric(name):
            bare, unit = stated_unit(table, name)
            # A column of "hours" counts them, and one of "hour" tells the time of day.
            named = _CLOCK_NAME.fullmatch(bare) if bare else fold(name).endswith("s")
            if unit and named and _runs_on(table, name):
                return name
        elif _CLOCK_NAME.fullmatch(split_unit(name)[0]) and holds_dates(table, name):
            return name
    return next((x for x in names if _DAY_NAME.fullmatch(fold(x)) and _is_even(table, x)), None)


def holds_dates(table: Table, name: str) -> bool:
    """Whether a column begins with dates, or is all numbers that stand for some, as 202312 does."""
    if table.is_numeric(name):
        return _runs_on(table, name) and bool(as_dates(table, name, None, []))
    first = _first_texts(table, name, 20)
    return bool(first) and any(not np.isnat(reading).any() for reading in parse_dates(first))


def other_half(table: Table, name: str) -> str | None:
    """The column of dates for one of times of day, or that of times for dates that repeat."""
    place = table.names.index(name)
    near = [*table.names[max(place - 1, 0) : place + 2], *filter(_is_part_name, table.names)]
    others = [x for x in dict.fromkeys(near) if x and x != name and table.names.count(x) == 1]
    if not any(map(table.holds_text, [name, *others])) or not others:
        return None
    if _holds_times_of_day(table, name):
        return next((other for other in others if _holds_days(table, other)), None)
    found = next((other for other in others if _holds_times_of_day(table, other)), None)
    if found and _holds_days(table, name) and len(set(table.texts(name))) < len(table):
        return found
    return None


def _is_part_name(name: str) -> bool:
    return bool(_PART_NAME.fullmatch(fold(split_unit(name)[0])))


def _first_texts(table: Table, name: str, count: int) -> list[str]:
    return [text for text in table.texts(name) if text][:count]


def _holds_times_of_day(table: Table, name: str) -> bool:
    if not table.holds_text(name) or table.is_numeric(name):
        return False
    return is_time_of_day(_first_texts(table, name, 1)[0])


def _holds_days(table: Table, name: str) -> bool:
    if table.is_numeric(name):
        found = as_dates(table, name, None, []) if _is_part_name(name) else None
        dates = found[0] if found else np.zeros(0, "datetime64[ns]")
    else:
        dates = min(parse_dates(_first_texts(table, name, _SAMPLE)), key=_count_unread)
    return len(dates) > 0 and bool((dates == dates.astype("datetime64[D]")).all())


def _is_even(table: Table, name: str) -> bool:
    """Whether a column holds dates, nearly all of them one step after the last."""
    if not holds_dates(table, name):
        return False
    try:
        steps = np.diff(np.asarray(read_clock(table, name, None, [])[0]))
    except InputError:
        return False
    usual = np.nanmedian(steps) if np.isfinite(steps).any() else 0
    return bool(usual and np.mean((steps / usual > 0) & (steps / usual <= GAP)) > 0.9)


def _runs_on(table: Table, name: str) -> bool:
    numbers = table.values[table.names.index(name)]
    steps = np.diff(numbers[np.isfinite(numbers)])
    forwards, backwards = np.sum(steps > 0), np.sum(steps < 0)
    return bool(max(forwards, backwards) > 0.8 * len(steps))


def _count_unread(dates: np.ndarray) -> int:
    return int(np.isnat(dates).sum())


def _read_dates(
    table: Table, name: str, partner: str | None, notes: list[str]
) -> tuple[np.ndarray, Clock]:
    times = None
    if partner is not None:
        name, partner = (partner, name) if _holds_times_of_day(table, name) else (name, partner)
        times = _readings(table, partner)[0] - np.datetime64(0, "ns")
        notes.append(f"The clock of {table.source} is '{name}' and '{partner}' together.")
    readings = [dates if times is None else dates + times for dates in _readings(table, name)]
    dates = readings[0] if len(readings) == 1 else _likelier(table, name, readings, notes)
    texts = table.texts(partner or name)
    recent = np.flatnonzero(~np.isnat(dates))
    if not len(recent):
        raise table.refusal(0, name, "no row has both a date and a time. Fill them in.")
    recent = recent[np.argsort(dates[recent], kind="stable")[-_SAMPLE:]]
    last = texts[recent[-1]]
    pattern = TIME_OF_DAY if is_time_of_day(last) and not partner else period_pattern(last)
    if utc_offset(last) is None:
        return dates, Clock(unit=DATES, pattern=pattern)
    zone = zone_of_offsets(dates[recent], [utc_offset(texts[row]) or 0 for row in recent])
    return dates, Clock(unit=DATES, zone=zone, utc=True, pattern=pattern)


def _readings(table: Table, name: str) -> list[np.ndarray]:
    """A column's dates; twice, if they may have the day first or the month."""
    if table.is_numeric(name) and (found := as_dates(table, name, None, [])):
        return [found[0]]
    day_first, month_first = parse_dates(table.texts(name))
    dates = min(day_first, month_first, key=_count_unread)
    table.refuse_any(
        np.isnat(dates) & (table.kinds[table.names.index(name)] != Kind.MISSING),
        name,
        "is not a time. Write seconds, or dates such as 2024-01-31 12:00:00.",
    )
    if _count_unread(day_first) != _count_unread(month_first):
        return [dates]
    return [dates] if np.array_equal(day_first, month_first, True) else [day_first, month_first]


def _likelier(table: Table, name: str, readings: list[np.ndarray], notes: list[str]) -> np.ndarray:
    """The reading that leaves no gap, if the other does. One day has the same steps in both."""
    steps = [np.diff(np.unique(dates[~np.isnat(dates)])) / SECOND for dates in readings]
    even = [not len(one) or one.max() <= GAP * np.median(one) for one in steps]
    same = np.array_equal(steps[0], steps[1])
    if even[0] == even[1] and not same:
        table.refuse_any(
            (readings[0] != readings[1]) & ~np.isnat(readings[0]),
            name,
            "could have the day or the month first. Write dates as 2024-01-31.",
        )
    choice = 0 if same else even.index(True)
    notes.append(
        f"The dates in '{name}' of {table.source} are read with the {('day', 'month')[choice]} "
        f"first, {'and have the same steps either way' if same else 'which alone leaves no gap'}. "
        "If that is wrong, write them as 2024-01-31."
    )
    return readings[choice]


def _unfold(
    source: str, dates: np.ndarray, clock: Clock, notes: list[str]
) -> tuple[np.ndarray, Clock]:
    """Make a clock run on past midnight, or through the hour that autumn repeats."""
    steps = np.diff(dates)
    if not len(forward := np.sort(steps[steps > 0 * SECOND])):
        return dates, clock
    step = forward[(len(forward) - 1) // 2]
    if clock.pattern == TIME_OF_DAY:
        # A log that begins anew at the same time of day, after a pause, begins an episode.
        anew = (dates[1:] == dates[0]) & (steps + DAY > GAP * step)
        if (midnights := (steps / DAY < -0.5) & (steps / DAY > -1) & ~anew).any():
            notes.append(f"The clock of {source} passes midnight {midnights.sum():,} time(s).")
        return dates + np.append(0, np.cumsum(midnights)) * DAY, clock
    if clock.utc or (found := undo_daylight_saving(dates, step)) is None:
        return dates, clock
    notes.append(
        f"The clock of {source} repeats an hour where daylight saving time ends. Its rows are "
        "taken in their order, with no gap there or in spring."
    )
    return found[0], replace(clock, zone=found[1])
