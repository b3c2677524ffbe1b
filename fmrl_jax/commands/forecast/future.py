"""The forecast past the end of a table of series, for ``forecast`` and ``predict``."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float

from fmrl_jax.adapters import SeriesForecaster
from fmrl_jax.adapters.plan import INTERVAL_SAMPLES
from fmrl_jax.commands.common.forecast_tables import forecast_csv
from fmrl_jax.data import Series
from fmrl_jax.data.files.calendars import Clock
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError

UNCALIBRATED_SAMPLES = 200
"""Fewer, because each of these may run the whole model."""


@dataclass(frozen=True)
class FutureRows:
    """The forecast of the rows that follow a series, in the user's units."""

    series: Series
    paths: Float[np.ndarray, "3 horizon obs"]
    """The mean, and the interval's lower and upper end."""
    warnings: list[str]

    def as_csv(self, recorded: Series | None = None) -> str:
        """``recorded`` is what really followed the series, if that is known."""
        series, steps = self.series, self.paths.shape[1]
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
        return forecast_csv(series.schema, columns, times if known else None, clock)


def forecast_future(
    model: SeriesForecaster, series: Series, horizon: int, level: float, seed: int
) -> FutureRows:
    """Forecast from the last unbroken rows, and over any incomplete ones after them."""
    unbroken, warnings = series.unbroken, []
    if not unbroken.any():
        raise InputError("No row has a value for every series. Fill some in.")
    last = int(np.flatnonzero(unbroken)[-1])
    rows, skipped = min(int(unbroken[last]), model.context), len(unbroken) - 1 - last
    if skipped:
        warnings.append(
            f"The last {skipped:,} row(s) lack values. The forecast starts before them, and "
            "its steps count from the last of them."
        )
    if rows < model.context:
        warnings.append(
            f"The forecast starts from {rows:,} unbroken row(s), and its intervals were calibrated "
            f"on {model.context:,}. They may be too narrow."
        )
    steps = skipped + horizon
    count = INTERVAL_SAMPLES if model.calibration else UNCALIBRATED_SAMPLES
    if steps > model.horizon:
        warnings.append(
            f"The intervals are calibrated for {model.horizon:,} steps, and a guess past that."
        )
    check_size("The forecast", count * steps, series.values.shape[1], "Lower --horizon.")
    context = series.values[last + 1 - rows : last + 1]
    found = model.forecast(jax.random.key(seed), context, horizon=steps, num_samples=count)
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
    return FutureRows(series, paths[:, skipped:], warnings)
