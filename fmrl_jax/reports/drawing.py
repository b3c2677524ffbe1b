"""The look and the layouts that all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from fmrl_jax.data.trajectories import Schema
from fmrl_jax.metrics.calibration import LEVELS
from fmrl_jax.reports.units import name_and_unit

WIDTH = 10.0
MOST_DIMENSIONS = 6
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#888")
GUIDE: Any = {"ls": "--", "color": "#222", "lw": 0.8}
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "text.parse_math": False,  # A column's name may hold dollar signs.
}


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def short(name: str, most: int = 18) -> str:
    """The start and the end of a long name, which is where names differ."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def column_label(schema: Schema, place: int, most: int = 18) -> str:
    """A column's short name, over its unit if that is known. Actions follow observations."""
    name, unit = name_and_unit((schema.observations + schema.actions)[place], schema.units)
    return short(name, most) + (f"\n({short(unit, most)})" if unit else "")


def log_axis(axes: Any, which: str) -> None:
    """Its own labels would be TeX, which the house style does not parse."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(LogFormatter())


def pair() -> tuple[Figure, Any, Any]:
    """A figure, and its left and right axes."""
    figure = Figure((WIDTH, 3.3))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.15, top=0.96, wspace=0.22)
    left, right = figure.subplots(1, 2)
    return figure, left, right


def panels(rows: int, columns: int) -> tuple[Figure, Any]:
    """A figure, and a grid of low axes with room for titles above it."""
    height = 0.8 + 1.3 * rows
    figure = Figure((WIDTH, height))
    figure.subplots_adjust(0.09, 0.5 / height, 0.98, 1 - 0.3 / height, wspace=0.25, hspace=0.25)
    return figure, figure.subplots(rows, columns, sharex=True, squeeze=False)


def spread_over(ranked: np.ndarray) -> np.ndarray:
    """A few dimensions from the first rank to the last, in their own order."""
    places = np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_DIMENSIONS)).astype(int)
    return np.sort(ranked[places])


def by_step(axes: Any, values: Any, **line: Any) -> None:
    axes.plot(np.arange(1, len(values) + 1), values, marker="o" * (len(values) < 10), **line)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def reliability_diagram(axes: Any, curves: list[tuple[Any, dict[str, Any]]]) -> None:
    """Each curve is the share of truths below each level, and the style of its line."""
    axes.plot([0, 1], [0, 1], **GUIDE)
    for below, line in curves:
        axes.plot(LEVELS, below, **line)
    axes.set(xlabel="Quantile level", ylabel="Share of truths below it")


def forecast_band(axes: Any, times: Any, paths: Any, colour: str) -> None:
    mean, lower, upper = paths
    axes.fill_between(times, lower, upper, color=colour, alpha=0.22, lw=0)
    axes.plot(times, mean, color=colour, lw=1.6, marker="o" * (len(times) < 3), zorder=3)


def recording(axes: Any, times: Any, values: Any, now: float = 0) -> None:
    axes.axvline(now, color="#c5cad3", lw=0.8)
    axes.plot(times, values, color="#222", lw=0.8)
    axes.locator_params(nbins=4)
