"""Numbers as people read them."""

from collections.abc import Mapping
from typing import Any


def number(value: float | None, decimals: int = 3) -> str:
    """A score, which is usually near one."""
    if value is None:
        return "n/a"
    return f"{value:.{decimals}f}" if 0.01 <= abs(value) < 1000 or not value else f"{value:.2g}"


def amount(value: float | None) -> str:
    """A quantity in the user's units, to five digits or to its last whole one."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:,.5g}"


def interval_text(interval: list[float] | None, decimals: int = 3) -> str:
    return " to ".join(f"{end:.{decimals}f}" for end in interval or ()) or "n/a"


def value_text(value: Any) -> str:
    """A setting's value, as ``--sweep`` takes it."""
    if isinstance(value, list | tuple):
        return ("+" if value and isinstance(value[0], str) else "x").join(map(value_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def settings_text(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value_text(value)}" for name, value in settings.items())


def metric_words(metric: str) -> str:
    return {"r2_mean": "mean R²", "mse": "MSE"}.get(metric, metric.replace("_", " "))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
