"""How a column counts time, and the times that continue it."""

import datetime
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmrl_jax.data.files.dates import DAY, SECOND
from fmrl_jax.data.files.units import SECONDS
from fmrl_jax.data.files.zones import local_times

DATES = "date"
"""The unit of a clock that is made of dates."""
TIME_OF_DAY = "time of day"
"""The pattern of a clock that has no date."""
_RECENT = 1000
DAILY = 22 * 3600
"""A step of more seconds than these is one of whole days."""
_ON_CALENDAR = 0.85
"""The share of dates that must keep to a calendar, since holidays move some."""


@dataclass(frozen=True, kw_only=True)
class Clock:
    """What it takes to write a number of seconds as the column would."""

    unit: str = "s"
    """A key of ``SECONDS``, or ``DATES``."""
    origin: np.datetime64 | int | float = 0
    """The date in UTC, or the number, at which the seconds are 0."""
    zone: datetime.tzinfo | None = None
    """That of the dates, where they name one or a repeated hour betrays it."""
    utc: bool = False
    """Whether the dates name their zone."""
    pattern: str | None = None
    """``TIME_OF_DAY``, or a format of ``year`` with ``month`` or ``quarter``."""

    def stamps(self, seconds: np.ndarray) -> np.ndarray:
        """The column's own numbers, or its dates: in UTC if they name a zone, else as written."""
        if isinstance(self.origin, np.datetime64):
            # Over months, a float holds no nanoseconds.
            unit, count = ("ns", 1e9) if np.abs(seconds).max(initial=0) < 1e6 else ("us", 1e6)
            dates = self.origin + np.round(seconds * count).astype(f"timedelta64[{unit}]")
            return local_times(dates, self.zone) if self.zone and not self.utc else dates
        if self.unit == "s":
            return seconds
        counts = np.round(seconds / SECONDS[self.unit], 9)
        if isinstance(self.origin, int) and np.allclose(counts, np.round(counts), 1e-15, 1e-6):
            return self.origin + np.round(counts).astype(np.int64)
        return self.origin + counts

    def after(self, stamps: np.ndarray, steps: int) -> np.ndarray | None:
        """So many further stamps, or None if there are too few to tell the step."""
        if not self._keeps_local_days(stamps):
            return times_after(stamps, steps)
        import pandas as pd

        later = pd.DatetimeIndex(times_after(local_times(stamps[-_RECENT:], self._zone), steps))
        zoned = later.tz_localize(self.zone, np.ones(steps, bool), "shift_forward")
        return zoned.tz_convert(None).to_numpy()

    def cells(self, stamps: np.ndarray, dt: float | None) -> Sequence[object]:
        """Stamps as a table's cells. Daily ones keep their zone, or the day would shift."""
        if stamps.dtype.kind != "M":
            return stamps.tolist()
        if self.pattern and self.pattern != TIME_OF_DAY:
            return [
                self.pattern.format(year=day.year, month=day.month, quarter=(day.month + 2) // 3)
                for day in stamps.astype("datetime64[D]").tolist()
            ]
        if self.utc and (dt or 0) > DAILY and self._zone != datetime.UTC:
            moments = (x.replace(tzinfo=datetime.UTC) for x in stamps.astype("M8[us]").tolist())
            return [moment.astimezone(self.zone).isoformat() for moment in moments]
        if not (self.utc or self.pattern) and (stamps == stamps.astype("datetime64[D]")).all():
            return stamps.astype("datetime64[D]").astype(str).tolist()
        texts = (stamps + np.timedelta64(0, "ms")).astype(str)
        cells = [text.rstrip("0").rstrip(".") + "Z" * self.utc for text in texts]
        return [cell.partition("T")[2] for cell in cells] if self.pattern else cells

    @property
    def _zone(self) -> datetime.tzinfo:
        return self.zone or datetime.UTC

    def _keeps_local_days(self, stamps: np.ndarray) -> bool:
        return self.utc and len(known := _recent(stamps)) > 1 and _step(known) / SECOND > DAILY


def times_after(times: np.ndarray, steps: int) -> np.ndarray | None:
    """So many further times, by months or working days where the dates keep to those.

    >>> months = np.array(["2024-01-31", "2024-02-29"], "datetime64[ns]")
    >>> times_after(months, 2).astype("datetime64[D]").astype(str).tolist()
    ['2024-03-31', '2024-04-30']
    """
    times, ahead = _recent(times), np.arange(1, steps + 1)
    if len(times) < 2:
        return None
    step = _step(times)
    if times.dtype.kind == "f":
        return times[-1] + float(f"{step:.9g}") * ahead
    if times.dtype.kind != "M" or step < np.timedelta64(1, "h"):
        return times[-1] + step * ahead
    import pandas as pd

    # Nanoseconds would end in the year 2262.
    dates = pd.DatetimeIndex(times.astype("datetime64[us]"))
    # pandas warns that it will return an offset in place of its name. Either serves.
    with warnings.catch_warnings(action="ignore"):
        inferred = pd.infer_freq(dates) if len(dates) > 2 else None
    offset = _calendar(dates, step / DAY) or inferred
    offset = pd.tseries.frequencies.to_offset(offset or pd.Timedelta(step).as_unit("us"))
    last = dates[-1]
    if not offset.is_on_offset(last):
        # A holiday moved it, and it stands for the nearest date of the calendar.
        last = min(offset.rollback(last), offset.rollforward(last), key=lambda x: abs(x - last))
    return pd.date_range(last, periods=steps + 1, freq=offset, unit="us")[1:].to_numpy()


def _recent(times: np.ndarray) -> np.ndarray:
    return np.unique(times[-_RECENT:])


def _step(times: np.ndarray) -> Any:
    return np.sort(np.diff(times))[(len(times) - 2) // 2]


def _calendar(dates: Any, days: float) -> Any:
    """The offset that most of the dates keep to. ``infer_freq`` needs all, and no hole."""
    from pandas import offsets

    if days == 1:
        return offsets.BDay() if len(dates) > 5 and (dates.day_of_week < 5).all() else None
    if days < 13:
        return None
    months = round(days / 30.44)
    kinds = (offsets.MonthBegin, offsets.MonthEnd, offsets.BMonthBegin, offsets.BMonthEnd)
    if months:
        choices = [kind(months) for kind in kinds]
    else:
        choices = [offsets.SemiMonthBegin(), offsets.SemiMonthEnd()]
    shares = [np.mean([one.is_on_offset(date) for date in dates]) for one in choices]
    if max(shares) >= _ON_CALENDAR:
        return choices[np.argmax(shares)]
    # One day of each month, or the last of a month that is too short for it.
    day = int(dates.day.max())
    if months and ((dates.day == day) | dates.is_month_end).all():
        return offsets.DateOffset(months=months, day=day)
    return None
