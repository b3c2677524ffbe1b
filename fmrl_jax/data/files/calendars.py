"""The times that continue a clock."""

import numpy as np

_RECENT = 1000


def times_after(times: np.ndarray, steps: int) -> np.ndarray | None:
    """So many further times, by months or working days where the dates keep to those.

    >>> months = np.array(["2024-01-31", "2024-02-29"], "datetime64[ns]")
    >>> times_after(months, 2).astype("datetime64[D]").astype(str).tolist()
    ['2024-03-31', '2024-04-30']
    """
    times, ahead = np.unique(times[-_RECENT:]), np.arange(1, steps + 1)
    if len(times) < 2:
        return None
    step = np.sort(np.diff(times))[(len(times) - 2) // 2]
    if times.dtype.kind != "M":
        return times[-1] + float(f"{step:.9g}") * ahead
    day, days = np.timedelta64(1, "D"), times.astype("datetime64[D]")
    for turn in (0, 1) if step >= 28 * day else ():
        # Months begin or end on time, so their dates are counted from the one end or the other.
        months = times.astype("datetime64[M]") + turn
        if len(offsets := np.unique(times - months)) == 1:
            return months[-1] + np.diff(months).min() * ahead + offsets[0]
    if step == day and len(days) > 5 and np.is_busday(days).all():
        return np.busday_offset(days[-1], ahead) + (times[-1] - days[-1])
    return times[-1] + step * ahead
