"""The data's own units, in labels and in sentences."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fmrl_jax.data.files.calendars import DATES
from fmrl_jax.data.files.units import SECONDS, split_unit
from fmrl_jax.data.trajectories import Schema

MOST_COLUMNS = 3
_WORDS = {
    "d": "Days",
    "h": "Hours",
    "min": "Minutes",
    "s": "Seconds",
    "ms": "Milliseconds",
    "us": "Microseconds",
    "ns": "Nanoseconds",
}


def shown_unit(dt: float, time_unit: str | None) -> str:
    """The unit in which to show times: the clock's own, or for dates the longest within a step."""
    if time_unit == DATES:
        return next((unit for unit in ("d", "h", "min") if dt >= SECONDS[unit]), "s")
    # A clock may count far finer than its steps, as nanoseconds since 1970 do.
    return time_unit if time_unit and dt < 1000 * SECONDS[time_unit] else "s"


def duration(steps: int, dt: float, time_unit: str | None) -> str:
    """How long so many steps take.

    >>> duration(96, 900.0, "date"), duration(100, 0.01, "ms"), duration(100, 0.01, "ns")
    ('1,440 min', '1,000 ms', '1 s')
    """
    unit = shown_unit(dt, time_unit)
    return f"{float(f'{steps * dt / SECONDS[unit]:.3g}'):,.10g} {unit}"


def time_axis(schema: Schema) -> tuple[float, str]:
    """The length of a step on an axis of time ahead, and that axis's label."""
    if not schema.dt:
        return 1, "Steps ahead"
    unit = shown_unit(schema.dt, schema.time_unit)
    return schema.dt / SECONDS[unit], f"{_WORDS[unit]} ahead"


def name_and_unit(name: str, units: Iterable[Sequence[str]]) -> tuple[str, str]:
    """A column's name without its unit, and the unit, which may be empty."""
    unit = next((unit for column, unit in units if column == name), "")
    return split_unit(name)[0] if split_unit(name)[1] == unit else name, unit


def error_text(data: Mapping[str, Any], runs: Sequence[Mapping[str, Any]], whose: str) -> str:
    """A sentence with the runs' mean RMSE in the first observations whose unit is known, if any.

    ``data`` and ``runs`` are from a result.
    """
    parts = []
    for place, column in enumerate(data["observations"]):
        name, unit = name_and_unit(column, data.get("units", ()))
        errors = [run["rmse_by_dimension"][place] for run in runs if unit]
        if errors and None not in errors:
            parts.append(f"{sum(errors) / len(errors):.3g} {unit} in {name}")
    return f" {whose} RMSE is {joined(parts)}." if parts else ""


def joined(parts: Sequence[str]) -> str:
    """The first few, for a sentence."""
    *others, last = parts[:MOST_COLUMNS]
    return f"{', '.join(others)} and {last}" if others else last
