"""The text of a cell as a date, by pandas, which is imported only here and now."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

DAY, SECOND = np.timedelta64(1, "D"), np.timedelta64(1, "s")
_PARTS = re.compile(
    r"^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?(?P<day>.*?)[ T,_]*"
    r"(?:(?<![\d:])(?P<hour>\d+)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d))?"
    r"(?:[.,](?P<fraction>\d+))?|(?= ?[AaPp]\.?[Mm]\b))(?: ?(?P<half>[AaPp])\.?[Mm]\.?)?"
    r" ?(?P<zone>Z|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?|UTC|GMT)?)?$"
)
_QUARTER = re.compile(r"(?P<y1>\d{4})[-/ ]?Q(?P<q1>[1-4])|Q(?P<q2>[1-4])[-/ ]?(?P<y2>\d{4})")
_ONE_WAY = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%Y-%b-%d"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%G-W%V-%u"),
    *("%Y-%m", "%Y/%m", "%m/%Y", "%YM%m", "%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%b-%y"),
)
_DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
_MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")


def parse_dates(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Nanosecond dates (NaT where there is none), read with the day first and the month first.

    Those with a time zone are turned into UTC. A time of day alone falls on 1 January 1970.

    >>> [str(x[0].astype("datetime64[m]")) for x in parse_dates(["1/2/2024 12:30 AM"])]
    ['2024-02-01T00:30', '2024-01-02T00:30']
    """
    import pandas as pd

    cells = np.array(texts, object)
    day_first = np.full(len(cells), "NaT", "datetime64[ns]")
    if re.match(r"\d{4}\D", next(filter(None, texts), "")):
        day_first = to_dates(cells, "ISO8601")
    month_first = day_first.copy()
    if len(left := np.flatnonzero(np.isnat(day_first) & (cells != ""))):
        spaced = (" ".join(cell.split()) for cell in cells[left])
        parts = pd.DataFrame(
            list(map(_split, spaced)), columns=list(_PARTS.groupindex), dtype=object
        )
        # A long log has few days, so each is parsed once.
        places, days = pd.factorize(parts["day"])
        days, clock = np.array(list(map(_first_day, days)), object), _time_of_day(parts)
        either = _first_reading(days, _ONE_WAY)
        for dates, forms in ((day_first, _DAY_FIRST), (month_first, _MONTH_FIRST)):
            found = np.where(np.isnat(either), _first_reading(days, forms), either)
            dates[left] = found[places] + clock
    return day_first, month_first


def to_dates(cells: Any, form: str) -> np.ndarray:
    """Texts or whole numbers in one format as nanosecond dates, and NaT where they are not."""
    import pandas as pd

    found = pd.to_datetime(cells, format=form, errors="coerce", utc=True).tz_localize(None)
    # pandas reads these two words in any format.
    known = (found > "1678") & (found < "2262") & ~pd.Index(cells).isin(["now", "today"])
    return found.where(known).as_unit("ns").to_numpy(copy=True)


def is_time_of_day(text: str) -> bool:
    """Whether a cell has a time and no date."""
    day, hour, *_ = _split(text)
    return not day and hour is not None


def utc_offset(text: str) -> int | None:
    """The minutes by which a date says that it is ahead of UTC, or None if it names no zone."""
    zone = _split(text.strip())[-1]
    return None if zone is None else _minutes(zone)


def period_pattern(text: str) -> str | None:
    """How a quarter is written, as a format of ``year`` and ``quarter``; None for other texts."""
    if not _QUARTER.fullmatch(text):
        return None
    return re.sub(r"\d{4}", "{year}", re.sub(r"Q\d", "Q{quarter}", text))


def _split(text: str) -> tuple[Any, ...]:
    found = _PARTS.match(text)
    return found.groups() if found else (text, *[None] * (_PARTS.groups - 1))


def _first_day(day: str) -> str:
    """The date on which a quarter or a week begins, and any other date as it is."""
    if found := _QUARTER.fullmatch(day):
        return f"{found['y1'] or found['y2']}-{3 * int(found['q1'] or found['q2']) - 2}-1"
    return f"{day}-1" if re.fullmatch(r"\d{4}-W\d\d", day) else day or "1970-01-01"


def _first_reading(days: np.ndarray, forms: Sequence[str]) -> np.ndarray:
    dates = np.full(len(days), "NaT", "datetime64[ns]")
    for form in forms:
        if (left := np.isnat(dates)).any():
            dates[left] = to_dates(days[left], form)
    return dates


def _time_of_day(parts: Any) -> np.ndarray:
    """The time since midnight in UTC. Hours may pass 24, as those of a stopwatch do."""
    hour, minute, second = (
        np.array([float(x or 0) for x in parts[name]]) for name in ("hour", "minute", "second")
    )
    halves = parts["half"].notna().to_numpy()
    wrong = (halves & (hour > 12)) | (hour > 1e6) | (parts["hour"].isna() & (parts["day"] == ""))
    hour = np.where(halves, hour % 12 + 12 * parts["half"].isin(["P", "p"]), hour)
    seconds = 3600 * hour + 60 * minute + second
    # A spreadsheet shows a time with fractions as minutes and seconds: 05:07.5.
    seconds[parts["fraction"].notna() & parts["second"].isna()] /= 60
    offsets = {zone: _minutes(zone) for zone in parts["zone"].dropna().unique()}
    seconds -= 60 * np.array([offsets.get(zone, 0) for zone in parts["zone"]])
    nanoseconds = [int(x[:9].ljust(9, "0")) if x else 0 for x in parts["fraction"]]
    whole = np.where(wrong, np.nan, np.round(seconds)).astype("timedelta64[s]")
    return whole + np.array(nanoseconds, "timedelta64[ns]")


def _minutes(zone: str) -> int:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-1 if "-" in zone else 1) * (60 * int(digits[:2]) + int(digits[2:]))
