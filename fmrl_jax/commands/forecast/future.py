"""The forecast past the end of a table of series, for ``forecast`` and ``predict``."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Float

from fmrl_jax.adapters import SeriesForecaster
from fmrl_jax.adapters.drift import adapt_each
from fmrl_jax.adapters.plan import INTERVAL_SAMPLES
from fmrl_jax.adapters.rows import fit_scaler
from fmrl_jax.commands.common.forecast_tables import forecast_cells
from fmrl_jax.data import Series
from fmrl_jax.data.files.calendars import Clock
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.holes import complete_rows, hold
from fmrl_jax.data.limits import check_size
from fmrl_jax.dynamics.ranges import outside_scaler
from fmrl_jax.errors import InputError
from fmrl_jax.runs.files import csv_text

UNCALIBRATED_SAMPLES = 200
"""Fewer, because each of these may run the whole model."""


@dataclass(frozen=True)
class FutureRows:
    """The forecast of the rows that follow a series, in the user's units."""

    series: Series
    paths: Float[np.ndarray, "3 horizon obs"]
    """The mean, and the interval's lower and upper end."""
    warnings: list[str]
    recorded: Series | None = None
    """What really followed the series, if that is to be shown."""

    def cells(self) -> list[tuple[str, list[object]]]:
        """The name and the cells of each column of its table."""
        series, steps, recorded = self.series, self.paths.shape[1], self.recorded
        columns = dict(zip(("", "_lower", "_upper"), self.paths, strict=True))
        if recorded is not None:
            columns["_recorded"] = recorded.values[:steps]
        times, clock = series.times, series.clock or Clock(utc=series.utc)
        if times is not None:
            if recorded is not None and recorded.times is not None:
                times = np.append(times, recorded.times[:steps])
            if (later := clock.after(times, steps)) is not None:
                times = np.append(times, later)
            times = times[len(series.values) :][:steps]
        known = times is not None and len(times) > 0
        table = forecast_cells(series.schema, columns, times if known else None, clock)
        return [(str(series.schema.episode), list[object]([x] * steps)) for x in series.ids] + table


def futures_csv(futures: Sequence[FutureRows]) -> str:
    """One series' rows after another's. One may lack columns, such as recorded values."""
    tables = [future.cells() for future in futures]
    names = [name for name, _ in max(tables, key=len)]
    rows: list[Sequence[object]] = []
    for table in tables:
        blank = [""] * len(table[0][1])
        whole = (
            table if len(table) == len(names) else [(x, dict(table).get(x, blank)) for x in names]
        )
        rows += zip(*(cells for _, cells in whole), strict=True)
    return csv_text(names, rows)


def forecast_futures(
    model: SeriesForecaster,
    parts: Iterable[Series],
    horizon: int,
    level: float,
    seed: int,
    fixed_intervals: bool,
) -> tuple[list[FutureRows], list[str]]:
    """The forecast of each of a table's ``parts``, and the warnings, with like ones merged."""
    futures, kinds = [], defaultdict[str, list[tuple[str, tuple[str, ...]]]](list)
    parts = list(parts)
    usable = [part for part in parts if part.reach.any()]
    models = iter([model] * len(usable)) if fixed_intervals else _adapted(model, usable)
    for part in parts:
        warnings = ["No row has a value in every column, so there is no forecast."]
        if part.reach.any():
            futures.append(_forecast_after(next(models), part, horizon, level, seed))
            warnings = futures[-1].warnings
        for warning in warnings:
            kinds[re.sub(r"[\d,]+", "", warning)].append((warning, part.ids))
    if not futures:
        raise InputError("No row has a value for every series. Fill some in.")
    merged = []
    for (warning, ids), *others in kinds.values():
        likewise = f" Likewise {listed([name for _, (name,) in others], 5)}." if others else ""
        merged.append("".join(f"{name}: " for name in ids) + warning + likewise)
    return futures, merged


def _adapted(model: SeriesForecaster, parts: Sequence[Series]) -> Iterator[SeriesForecaster]:
    return adapt_each(model, [_for_series(model, x).scaler.transform(_last_rows(x)) for x in parts])


def _for_series(model: SeriesForecaster, series: Series) -> SeriesForecaster:
    """A long table's forecaster, with the scale of all this series' rows. Any other as it is."""
    if model.schema.episode is None:
        return model
    scaler = fit_scaler(series, 0, len(series.values))
    return model.replace(scaler=scaler, schema=replace(model.schema, episode=None))


def _last_rows(series: Series) -> np.ndarray:
    """The last unbroken stretch. Its first row is filled, as a forecast sees no earlier one."""
    stop = int(np.flatnonzero(series.reach)[-1]) + 1
    first = stop - series.reach[stop - 1]
    return np.vstack([hold(series.values, series.follows)[first], series.values[first + 1 : stop]])


def _forecast_after(
    model: SeriesForecaster, series: Series, horizon: int, level: float, seed: int
) -> FutureRows:
    """Forecast from the last unbroken rows, and over any that cannot be filled after them."""
    model, unbroken, warnings = _for_series(model, series), series.reach, []
    last = int(np.flatnonzero(unbroken)[-1])
    rows, skipped = min(int(unbroken[last]), model.context), len(unbroken) - 1 - last
    if skipped:
        warnings.append(
            f"The last {skipped:,} row(s) lack values. The forecast starts before them, and "
            "its steps count from the last of them."
        )
    observed = np.isfinite(stretch := _last_rows(series))
    if not complete_rows(observed)[-1]:
        lacking = np.array(series.schema.observations)[~observed[-1]].tolist()
        warnings.append(
            f"The latest rows lack values of {listed(lacking)}, so the forecast starts from the "
            "last ones recorded."
        )
    if rows < (calibrated := model.least or model.context):
        warnings.append(
            f"The forecast starts from {rows:,} unbroken row(s), and its intervals were calibrated "
            f"on {calibrated:,}. They may be too narrow."
        )
    steps = skipped + horizon
    count = INTERVAL_SAMPLES if model.calibration else UNCALIBRATED_SAMPLES
    if steps > model.horizon:
        warnings.append(
            f"The intervals are calibrated for {model.horizon:,} steps, and a guess past that."
        )
    check_size("The forecast", count * steps, series.values.shape[1], "Lower --horizon.")
    context = hold(stretch, np.arange(len(stretch)) > 0)[-rows:]
    found = model.forecast(jax.random.key(seed), stretch, horizon=steps, num_samples=count)
    mean = np.asarray(found.mean)
    lower, upper = np.quantile(
        np.asarray(found.samples), [(1 - level) / 2, (1 + level) / 2], axis=0
    )
    paths = np.stack([mean, np.minimum(lower, mean), np.maximum(upper, mean)])
    was_constant = np.asarray(model.scaler.scale) == 0
    moved = was_constant & ~np.isclose(context, mean[0], 1e-12, 0).all(0)
    if moved.any():
        paths = np.where(moved, context[-1], paths)
        warnings.append(
            f"{listed(list(np.array(series.schema.observations)[moved]))} never changed in the "
            "training rows, and has since. Its last value is repeated, with no interval."
        )
    # A long table's series is scaled by all its own rows, so it cannot leave their range.
    if findings := outside_scaler(model.scaler, context, series.schema.observations):
        others = f", and so do {len(findings) - 1:,} more" * (len(findings) > 1)
        warnings.append(
            "The context leaves the training range, where the intervals are untested: "
            f"{findings[0]}{others}."
        )
    return FutureRows(series, paths[:, skipped:], warnings)
