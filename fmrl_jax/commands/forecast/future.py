"""The forecast past the end of a table of series, for ``forecast`` and ``predict``."""

from dataclasses import dataclass

import jax
import numpy as np

from fmrl_jax.adapters import SeriesForecaster
from fmrl_jax.commands.common.forecast_tables import forecast_csv
from fmrl_jax.data import Series
from fmrl_jax.data.files.calendars import times_after
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError

SAMPLES, UNCALIBRATED_SAMPLES = 2000, 200


@dataclass(frozen=True)
class Outlook:
    series: Series
    paths: tuple[np.ndarray, np.ndarray, np.ndarray]
    """The mean, and the interval's lower and upper end."""
    warnings: list[str]

    def as_csv(self, following: Series | None = None) -> str:
        """``following`` is what was recorded after the series."""
        series, steps = self.series, len(self.paths[0])
        columns = dict(zip(("", "_lower", "_upper"), self.paths, strict=True))
        times = None if series.times is None else times_after(series.times, steps)
        if following is not None:
            columns["_recorded"] = following.values[:steps]
            if series.times is not None and following.times is not None:
                known = np.append(series.times, following.times[:steps])
                later = times_after(known, steps)
                times = (known if later is None else np.append(known, later))[len(series.times) :][
                    :steps
                ]
        return forecast_csv(series.schema, columns, times, series.utc)


def look_ahead(
    model: SeriesForecaster, series: Series, horizon: int, level: float, seed: int
) -> Outlook:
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
    steps, count = skipped + horizon, SAMPLES if model.calibration else UNCALIBRATED_SAMPLES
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
    paths = mean, np.minimum(lower, mean), np.maximum(upper, mean)
    woken = (np.asarray(model.scaler.scale) == 0) & ~np.isclose(context, mean[0], 1e-12, 0).all(0)
    if woken.any():
        paths = tuple(np.where(woken, context[-1], path) for path in paths)  # type: ignore[assignment]
        warnings.append(
            f"{listed(list(np.array(series.schema.observations)[woken]))} never changed in the "
            "training rows, and has since. Its last value is repeated, with no interval."
        )
    return Outlook(series, tuple(path[skipped:] for path in paths), warnings)  # type: ignore[arg-type]
