"""``fmrl predict`` with a forecaster of series."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fmrl_jax.adapters import Adapted, SeriesForecaster
from fmrl_jax.commands.forecast.future import forecast_future
from fmrl_jax.commands.predict.config import PredictConfig
from fmrl_jax.commands.predict.prediction import (
    Prediction,
    forecast_verdict,
    refuse_flags,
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
        time_unit=time_unit_as_run(schema),
        missing=(*settings.get("missing", ()), *config.missing),
        gaps=settings.get("gaps", "cut"),
    )
    theirs = series.schema.dt
    monthly = schema.dt and theirs and theirs > 27 * 86400 and abs(theirs / schema.dt - 1) < MONTHS
    if clocks_differ(schema.dt, theirs) and not monthly:
        raise InputError(
            f"{config.file} has a row every {theirs:.6g} s, and the model was made for "
            f"{schema.dt:.6g} s. Run forecast on this file."
        )
    if (rows := config.context or len(series.values)) > len(series.values):
        raise InputError(
            f"--context is {rows:,}, but {config.file} has {len(series.values):,} rows. Lower it."
        )
    horizon = config.horizon or model.horizon
    future = forecast_future(model, _rows(series, slice(rows)), horizon, config.level, config.seed)
    stop = rows + np.argmin(np.append(series.follows[rows:], False))
    kind = model.predictor.adapter.design.kind if isinstance(model.predictor, Adapted) else "own"
    return Prediction(
        csv=future.as_csv(_rows(series, slice(rows, stop)) if rows < stop else None),
        name=kind,
        verdict=forecast_verdict(config, rows, horizon),
        notes=[
            *series.notes,
            *unit_notes(str(config.file), series.schema, schema),
            *_better_run(Path(config.folder), config.run),
        ],
        warnings=[*series.warnings, *future.warnings],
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


def _rows(series: Series, rows: slice) -> Series:
    times = None if series.times is None else series.times[rows]
    return replace(series, values=series.values[rows], follows=series.follows[rows], times=times)
