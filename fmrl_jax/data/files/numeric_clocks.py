"""What the numbers of a clock count: some unit of time, or dates as 202312 and 45292 are."""

import re

import numpy as np

from fmrl_jax.data.files.calendars import DATES, Clock
from fmrl_jax.data.files.dates import to_dates
from fmrl_jax.data.files.tables import Table, fold
from fmrl_jax.data.files.units import SECONDS, split_unit, time_unit_of

AS_RELEASED = "released"
"""In place of a unit, for a run from before there were any: the clock is found and read as the
first release did, for which all numbers were seconds. Arrays are then read as it read them, too."""

_PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SINCE_1970 = (6e8, 2.5e9)
"""The seconds to the years 1989 and 2049."""
_SERIALS = (18_000, 73_000)
"""A spreadsheet's days to the years 1949 and 2099."""
_LOGGING_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_DATE_NAME = re.compile(r"\b(date|datum|fecha)(time)?(\b|_)|_date$|^(day|week|month|quarter|ds)$")


def stated_unit(table: Table, name: str) -> tuple[str, str | None]:
    """A name without the unit of time that it or the row under it states, and that unit."""
    if stated := table.unit(name):
        return split_unit(name)[0], time_unit_of(stated)
    if len(name) > 2 and (unit := time_unit_of(name)):
        return "", unit
    found = re.fullmatch(r"(.+)[_ /]([^\W\d_]+)|(.*[a-z])([A-Z][A-Za-z]*)", name)
    if found and (unit := time_unit_of(found[2] or found[4])):
        return found[1] or found[3], unit
    return name, None


def read_numbers(
    table: Table, name: str, asked: str | None, notes: list[str]
) -> tuple[np.ndarray, Clock]:
    """Seconds from numbers, whose unit is the one asked for, the one stated, or told by size."""
    numbers = table.numbers(name).astype(np.float64)
    known = np.flatnonzero(np.isfinite(numbers))
    if asked == AS_RELEASED or not len(known):
        return numbers, Clock()
    size = float(np.median(numbers[known]))
    sizes = (u for u in ("s", "ms", "us", "ns") if _within(size * SECONDS[u], _SINCE_1970))
    if unit := stated_unit(table, name)[1]:
        reason = "as its header says"
    elif unit := next(sizes, None):
        reason = "counted from 1970, by its size. `time_unit` sets another unit"
    else:
        unit, reason = "s", "since nothing names a unit. `time_unit` sets another"
    if asked in SECONDS and asked != unit:
        unit, reason = asked, f"as `time_unit` or the model's run sets it, and not in {unit}"
    notes.append(f"The clock '{name}' of {table.source} is in {unit}, {reason}.")
    if unit == "s":
        return numbers, Clock()
    origin = int(numbers[known[0]])
    counts = numbers - origin
    if size >= 2**53:
        # A float64 rounds today's nanoseconds to 256.
        texts = np.array(table.texts(name), object)[known]
        if all(map(str.isdecimal, texts)):
            origin = int(texts[0])
            counts[known] = [int(text) - origin for text in texts]
    seconds = counts * SECONDS[unit] if SECONDS[unit] > 1 else counts / round(1 / SECONDS[unit])
    return seconds, Clock(unit=unit, origin=origin)


def as_dates(
    table: Table, name: str, asked: str | None, notes: list[str]
) -> tuple[np.ndarray, Clock] | None:
    """The dates that a column's numbers stand for, or None if they are amounts of time."""
    numbers = table.numbers(name, words=True).astype(np.float64)
    known = np.isfinite(numbers)
    unit = asked if asked in SECONDS else stated_unit(table, name)[1]
    if not known.any() or table.holds_text(name) or unit not in (None, "d"):
        return None
    numbers, pattern = numbers[known], None
    named = bool(unit or asked == DATES or _DATE_NAME.search(fold(name)))
    if asked == AS_RELEASED and not ("date" in fold(name) and _within(numbers, (17e6, 22e6))):
        return None
    if (found := _packed_dates(numbers, named)) is not None:
        kind, pattern = "dates", "{year}{month:02}" if numbers[0] < 1e6 else None
    elif (found := _serial_dates(numbers, named)) is not None:
        kind = "a spreadsheet's serial dates"
    else:
        return None
    notes.append(
        f"The clock '{name}' of {table.source} is read as {kind}: {numbers[0]:.15g} is "
        f"{found[0].astype('datetime64[D]')}. `time_unit` makes it an amount of time."
    )
    dates = np.full(len(known), "NaT", "datetime64[ns]")
    dates[known] = found
    return dates, Clock(unit=DATES, pattern=pattern)


def _packed_dates(numbers: np.ndarray, named: bool) -> np.ndarray | None:
    """202312, 20231231 and so on to the second. ``named`` says that the column is one of dates."""
    digits = len(str(int(numbers[0])))
    # Seconds since 1970 have ten digits too.
    if digits not in _PACKED or (digits == 10 and not named) or (numbers % 1).any():
        return None
    if not _within(numbers / 10 ** (digits - 4), (1700, 2200)):
        return None
    texts = numbers.astype(np.int64).astype(str)
    dates = to_dates(texts, _PACKED[digits])
    return None if np.isnat(dates).any() else dates


def _serial_dates(numbers: np.ndarray, named: bool) -> np.ndarray | None:
    """Days since 1899. Under any other name than a date's, they must have a logger's usual step."""
    if not _within(numbers, _SERIALS):
        return None
    steps = np.sort(np.abs(np.diff(numbers))) * 86400 if len(numbers) > 1 else np.array([86400])
    # Five decimals of a day are right to the second, and no better.
    step = steps[abs(steps - steps[len(steps) // 2]) < 1].mean()
    if not (named or np.isclose(step, _LOGGING_STEPS, 0.001, 0.02).any()):
        return None
    ticks, tick = (86_400_000, "ms") if step < 0.9 else (86_400, "s")
    return np.datetime64("1899-12-30") + np.round(numbers * ticks).astype(f"timedelta64[{tick}]")


def _within(numbers: np.ndarray | float, limits: tuple[float, float]) -> bool:
    return bool(np.all((limits[0] <= numbers) & (numbers < limits[1])))
