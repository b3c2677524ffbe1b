"""The figures of a free run: the simulation over the recording, and what its errors still hold."""

import numpy as np
from matplotlib.figure import Figure

from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.dynamics.free_runs import FreeRun
from fmrl_jax.reports import drawing
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.units import time_axis

COLOURS = {
    "ensemble": "#0072b2",
    "one-step": "#d55e00",
    "linear": "#009e73",
    "persistence": "#888",
    "scratch": "#cc79a7",
}
MOST_LAGS = 100
MOST_POINTS = 2000


def free_run_figures(
    test: Trajectories, runs: dict[str, FreeRun], ranked: np.ndarray
) -> list[Plot]:
    """``runs`` are under each model's name, and ``ranked`` has the hardest observation first."""
    longest = int(np.diff(test.bounds).argmax())
    rows = slice(test.bounds[longest], test.bounds[longest + 1])
    with drawing.house_style():
        return [
            _simulation(test, runs, rows, ranked),
            _residuals(test, runs["ensemble"], ranked[0]),
        ]


def _simulation(
    test: Trajectories, runs: dict[str, FreeRun], rows: slice, ranked: np.ndarray
) -> Plot:
    schema, shown = test.schema, drawing.spread_over(ranked)
    figure, grid = drawing.panels(len(shown), 2) if len(shown) > 1 else _two_panels()
    places = np.arange(rows.start, rows.stop)[:: -(-(rows.stop - rows.start) // MOST_POINTS)]
    step, ahead = time_axis(schema)
    times = (places - rows.start) * step
    for (left, right), dimension in zip(grid, shown, strict=True):
        recorded = test.observations[places, dimension]
        left.plot(times, recorded, color="#222", lw=0.8, label="recording", zorder=3)
        for name in ("linear", "ensemble"):
            errors = runs[name].errors[places, dimension]
            known, style = ~np.isnan(errors), {"color": COLOURS[name], "lw": 1.1, "label": name}
            left.plot(times[known], (recorded - errors)[known], **style)
            right.plot(times[known], errors[known], **style)
        # A linear model that runs away must not flatten everything else.
        reach, (low, high) = 2 * np.ptp(recorded) or 1.0, left.get_ylim()
        left.set_ylim(max(low, recorded.min() - reach), min(high, recorded.max() + reach))
        right.set_ylim(max(right.get_ylim()[0], -reach), min(right.get_ylim()[1], reach))
        left.set_ylabel(drawing.column_label(schema, dimension))
    for top, bottom, title in zip(grid[0], grid[-1], ("Free run", "Error"), strict=True):
        top.set_title(title)
        bottom.set_xlabel(ahead.removesuffix(" ahead"))
    caption = (
        "One forecast through the longest test stretch, from its first rows and the recorded "
        "actions alone: the recording in black, the ensemble in blue and the linear model in green."
    )
    return Plot.of(figure, "Free run", caption)


def _two_panels() -> tuple[Figure, np.ndarray]:
    figure, *axes = drawing.pair()
    figure.subplots_adjust(top=0.9)
    return figure, np.array([axes])


def _residuals(test: Trajectories, run: FreeRun, dimension: int) -> Plot:
    figure, left, right = drawing.pair()
    errors, schema = run.errors[:, dimension], test.schema
    segments = np.repeat(np.arange(len(test.bounds) - 1), np.diff(test.bounds))
    lags = np.arange(min(MOST_LAGS, np.diff(test.bounds).max() // 4) + 1)
    left.plot(lags, correlations(errors, errors, segments, lags), color=COLOURS["ensemble"])
    left.set(xlabel="Lag in steps", ylabel="Correlation with itself")
    right.set(xlabel="Steps since the action", ylabel="Correlation with the action")
    if test.actions is not None:
        applied = test.actions.astype(float)
        applied[test.bounds[1:] - 1] = np.nan
        for name, column, colour in zip(schema.actions, applied.T, drawing.PALETTE, strict=False):
            found = correlations(errors, column, segments, lags)
            right.plot(lags, found, color=colour, label=drawing.short(name))
        right.legend()
    for axes in (left, right):
        chance = 1.96 / np.sqrt(max(np.isfinite(errors).sum(), 1))
        axes.axhspan(-chance, chance, color="#c5cad3", alpha=0.5, lw=0)
    caption = (
        f"The free run's errors in {schema.observations[dimension]}. White noise would stay in the "
        "grey band. A correlation with themselves means a lasting disturbance or missed dynamics, "
        "and one with an action means that its effect is not yet right."
    )
    return Plot.of(figure, "Residuals", caption)


def correlations(
    later: np.ndarray, earlier: np.ndarray, segments: np.ndarray, lags: np.ndarray
) -> np.ndarray:
    """Of ``later[t]`` with ``earlier[t - lag]``, within each segment and without the NaNs."""

    def standard(values: np.ndarray) -> np.ndarray:
        known = np.ma.masked_invalid(values)
        return ((known - known.mean()) / known.std()).filled(np.nan)

    later, earlier, found = standard(later), standard(earlier), np.zeros(len(lags))
    for place, lag in enumerate(lags):
        end = len(later) - lag
        products = (later[lag:] * earlier[:end])[segments[lag:] == segments[:end]]
        found[place] = np.nansum(products) / max(np.isfinite(products).sum(), 1)
    return found
