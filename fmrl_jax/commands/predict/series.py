"""``fmrl predict`` with a forecaster of series."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fmrl_jax.adapters import Adapted, SeriesForecaster
from fmrl_jax.commands.forecast.future import forecast_futures, futures_csv
from fmrl_jax.commands.predict.config import PredictConfig
from fmrl_jax.commands.predict.prediction import (
    Prediction,
    forecast_verdict,
    last_values,
    refuse_flags,
    run_holes,
    run_id,
    run_settings,
)
from fmrl_jax.data import Series, load_series
from fmrl_jax.data.files.clocks import time_unit_as_run
from fmrl_jax.data.segments import clocks_differ, unit_notes
from fmrl_jax.errors import InputError
from fmrl_jax.runs.folder import read_config, read_result

MONTHS = 0.11
"""Steps of a calendar month differ by up to this share."""


def predict_series(config: PredictConfig, model: SeriesForecaster) -> Prediction:
    """The forecast past the file's end, or past the rows of the context."""
    refuse_flags(config, "forecast", "episode_index", "network")
    schema, settings = model.schema, run_settings(config)
    series = load_series(
        config.file,
        observations=schema.observations,
        time=schema.time,
        time_unit=config.time_unit or time_unit_as_run(schema),
        id=run_id(config) or schema.episode,
        missing=(*settings.get("missing", ()), *config.missing),
        gaps=settings.get("gaps", "cut"),
        holes=run_holes(config),
    )
    theirs = series.schema.dt
    monthly = schema.dt and theirs and theirs > 27 * 86400 and abs(theirs / schema.dt - 1) < MONTHS
    if clocks_differ(schema.dt, theirs) and not monthly:
        raise InputError(
            f"{config.file} has a row every {theirs:.6g} s, and the model was made for "
            f"{schema.dt:.6g} s. Run forecast on this file."
        )
    parts = {part.ids: part for part in series.parts()}
    longest = max(len(part.values) for part in parts.values())
    if (rows := config.context or longest) > longest:
        raise InputError(
            f"--context is {rows:,}, but {config.file} has {longest:,} rows. Lower it."
        )
    horizon = config.horizon or settings.get("horizon") or model.horizon
    shown = (part.take(slice(rows)) for part in parts.values())
    futures, warnings = forecast_futures(
        model, shown, horizon, config.level, config.seed, config.fixed_intervals
    )
    futures = [replace(one, recorded=_after(parts[one.series.ids], rows)) for one in futures]
    verdict = forecast_verdict(config, rows, horizon) + last_values(schema, futures[0].paths)
    if series.ids:
        verdict = forecast_verdict(config, config.context, horizon, f" of {len(futures):,} series")
    kind = model.predictor.adapter.design.kind if isinstance(model.predictor, Adapted) else "own"
    return Prediction(
        csv=futures_csv(futures),
        name=kind,
        verdict=verdict,
        notes=[
            *series.notes,
            *unit_notes(str(config.file), series.schema, schema),
            *_better_run(Path(config.folder), config.run),
        ],
        warnings=[*series.warnings, *warnings],
        context=rows,
        horizon=horizon,
    )


def _better_run(folder: Path, run: int) -> list[str]:
    """A note if another of the folder's runs did better."""
    if read_config(folder)["command"] != "forecast":
        return []
    best = read_result(folder, ["forecast"])["forecast_run"]
    note = f"This is run {run}. --run {best} did best on validation rows."
    return [] if best in (None, run) else [note]


def _after(series: Series, rows: int) -> Series | None:
    """The rows that follow the first so many without a gap, if there are any."""
    stop = rows + np.argmin(np.append(series.follows[rows:], False))
    return series.take(slice(rows, stop)) if rows < stop else None
