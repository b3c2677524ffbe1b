"""The time zone that explains a repeated autumn hour, or offsets from UTC that change."""

import datetime
import zoneinfo
from collections.abc import Iterator, Sequence

import numpy as np

_HOUR = np.timedelta64(1, "h")
_MOST_TRIED = 200


def zone_of_offsets(dates: np.ndarray, minutes: Sequence[int]) -> datetime.tzinfo:
    """A zone in which these dates of UTC have these offsets; failing that, the last offset."""
    last = datetime.timezone(datetime.timedelta(minutes=minutes[-1]))
    if len(set(minutes)) == 1:
        return last
    moments = [x.replace(tzinfo=datetime.UTC) for x in dates.astype("datetime64[s]").tolist()]
    pairs = [(x, datetime.timedelta(minutes=m)) for x, m in zip(moments, minutes, strict=True)]
    fitting = (z for z in _zones() if all(x.astimezone(z).utcoffset() == m for x, m in pairs))
    return next(fitting, last)


def local_times(dates: np.ndarray, zone: datetime.tzinfo) -> np.ndarray:
    """Dates of UTC as the clocks of a zone show them."""
    import pandas as pd

    return pd.DatetimeIndex(dates, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy()


def undo_daylight_saving(
    dates: np.ndarray, step: np.timedelta64
) -> tuple[np.ndarray, datetime.tzinfo] | None:
    """Local times in UTC, with their zone, if they repeat an hour just when some zone's clocks did.

    ``dates`` have no NaT and run forwards, usually by ``step``.
    """
    import pandas as pd

    if not len(backs := _rows_an_hour_back(dates, step)):
        return None
    skips = np.flatnonzero(abs(np.diff(dates) - _HOUR - step) < step / 2)
    repeated = dates[backs[:_MOST_TRIED]].astype("datetime64[s]").tolist()
    skipped = (dates[skips[:_MOST_TRIED]] + _HOUR).astype("datetime64[s]").tolist()

    def explained(zone: datetime.tzinfo) -> tuple[int, int]:
        autumns = sum(_change(zone, moment) == -3600 for moment in repeated)
        return autumns, autumns and sum(_change(zone, moment) == 3600 for moment in skipped)

    zone = max(_zones(), key=explained)
    local = pd.DatetimeIndex(dates)
    twice = local.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
    summer, ends = np.ones(len(dates), bool), np.append(np.flatnonzero(~twice), len(dates))
    for row in backs[twice[backs]]:
        summer[row : ends[np.searchsorted(ends, row)]] = False
    found = local.tz_localize(zone, ambiguous=summer, nonexistent="NaT")
    if summer.all() or found.hasnans:
        return None
    return found.tz_convert(None).to_numpy(), zone


def _rows_an_hour_back(dates: np.ndarray, step: np.timedelta64) -> np.ndarray:
    steps = np.diff(dates)
    if step < _HOUR:
        missed = steps + _HOUR
        return np.flatnonzero((steps < 0 * step) & (missed > 0 * step) & (missed <= 2 * step)) + 1
    if step > _HOUR:
        return np.zeros(0, int)
    # An hourly clock shows one time for twice as many rows as usual.
    firsts = np.flatnonzero(np.append(True, steps != 0 * step))
    counts = np.diff(firsts, append=len(dates))
    return (firsts + counts // 2)[counts == 2 * np.median(counts)]


def _change(zone: datetime.tzinfo, local: datetime.datetime) -> float:
    """By how many seconds clocks were set forward, if this local time was skipped or repeated."""
    before, after = (zone.utcoffset(local.replace(fold=fold)) for fold in (0, 1))
    return (after - before).total_seconds()  # type: ignore[operator]


def _zones() -> Iterator[datetime.tzinfo]:
    """Those of the most people come first, since zones that agree so far may part later."""
    names = sorted(zoneinfo.available_timezones())
    usual = ("Europe/Berlin", "Europe/London", "America/New_York", "America/Chicago")
    return map(zoneinfo.ZoneInfo, (*usual, "America/Denver", "America/Los_Angeles", *names))
