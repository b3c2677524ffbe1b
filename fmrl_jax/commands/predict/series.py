"""``fmrl predict`` with a run of ``forecast``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.commands.forecast.future import look_ahead
from fmrl_jax.commands.predict.config import PredictConfig
from fmrl_jax.data import Series, load_series
from fmrl_jax.data.segments import clocks_differ
from fmrl_jax.errors import InputError
from fmrl_jax.registry import import_named
from fmrl_jax.runs.folder import locate, read_config, read_result
from fmrl_jax.runs.models import load

MONTHS = 0.11
"""Steps of a calendar month differ by up to this share."""


def predict_series(config: PredictConfig) -> dict[str, Any]:
    """The CSV ``text``, and what the result says of it."""
    if config.episode_index is not None:
        raise InputError("--episode-index does not apply to a run of forecast. Leave it out.")
    settings = read_config(locate(Path(config.folder), config.run)[0])["config"]
    model = load(config.folder, config.run, model=import_named("model", config.model))
    schema, missing = model.schema, (*settings["missing"], *config.missing)
    series = load_series(
        config.file,
        observations=schema.observations,
        time=schema.time,
        missing=missing,
        gaps=settings["gaps"],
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
    outlook = look_ahead(model, _rows(series, slice(rows)), horizon, config.level, config.seed)
    stop = rows + np.argmin(np.append(series.follows[rows:], False))
    following = _rows(series, slice(rows, stop)) if rows < stop else None
    notes, best = list(series.notes), read_result(Path(config.folder), ["forecast"])["forecast_run"]
    if best not in (None, config.run):
        notes.append(f"This is run {config.run}. --run {best} did best on validation rows.")
    return {
        "text": outlook.as_csv(following),
        "name": model.predictor.adapter.design.kind,
        "rows": rows,
        "horizon": horizon,
        "notes": notes,
        "warnings": [*series.warnings, *outlook.warnings],
    }


def _rows(series: Series, rows: slice) -> Series:
    times = None if series.times is None else series.times[rows]
    return replace(series, values=series.values[rows], follows=series.follows[rows], times=times)
