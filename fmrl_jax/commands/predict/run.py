"""``fmrl predict``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.commands.common.forecast_tables import forecast_csv
from fmrl_jax.commands.common.messages import command
from fmrl_jax.commands.predict.config import PredictConfig
from fmrl_jax.commands.predict.series import predict_series
from fmrl_jax.commands.predict.table import predict_table
from fmrl_jax.data.limits import check_size
from fmrl_jax.data.queries import Query, read_query
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.ranges import outside_range
from fmrl_jax.errors import InputError
from fmrl_jax.runs.files import check_output, plain, write_text
from fmrl_jax.runs.folder import new_folder, require_command
from fmrl_jax.runs.models import load
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings

SAMPLES = 1000


@command
def predict(config: PredictConfig) -> dict[str, Any]:
    """Write the mean and the interval of a forecast, in the user's column names and units."""
    with Stopwatch() as stopwatch:
        check_settings(config)
        file = Path(config.file)
        if config.out is not None:
            check_output(Path(config.out), ".csv")
            if Path(config.out).exists() and file.exists() and file.samefile(config.out):
                raise InputError(f"--out would overwrite {file}. Name another file.")
        jobs = {"fit": _predict_dynamics, "forecast": predict_series, "reward": predict_table}
        found = jobs[command := require_command(Path(config.folder), list(jobs))](config)
        name = "predictions.csv" if command == "reward" else "forecast.csv"
        out = Path(config.out or new_folder("predict") / name)
        out.parent.mkdir(parents=True, exist_ok=True)
        write_text(out, found["text"])
        for line in (*found["notes"], *(f"Warning: {text}" for text in found["warnings"])):
            say(line)
        run = {"name": found["name"], "seed": config.seed, "hparams": {}, "status": "finished"}
        result = {
            "command": "predict",
            "config": asdict(config)
            | {"horizon": found.get("horizon"), "context": found.get("rows")},
            "verdict": found.get("verdict")
            or f"Forecast {found['horizon']:,} steps after row {found['rows']:,}"
            f"{' of the episode' * (command == 'fit')}, with {100 * config.level:g}% intervals.",
            "runs": [run | {"metrics": {}}],
            "baselines": {},
            "notes": found["notes"],
            "warnings": found["warnings"],
            "out": out,
            "timing": stopwatch.timing() | {"resumed_steps": 0},
        }
        return plain(result)


def _predict_dynamics(config: PredictConfig) -> dict[str, Any]:
    if config.missing or config.model:
        raise InputError("--missing and --model apply to a run of forecast. Leave them out.")
    model = load(config.folder, config.run)
    query = read_query(Path(config.file), model.schema, episode=config.episode_index)
    scored = len(model.calibration.spread)
    rows, horizon, notes = _choose_rows(config, query, scored, model.history)
    size = len(model.schema.observations)
    check_size("The forecast", SAMPLES * horizon, size, "Lower --horizon.")

    first = max(rows - model.history, 0)
    context = query.observations[first:rows]
    actions = None if query.actions is None else query.actions[first : rows - 1 + horizon]
    warnings = [
        f"The input leaves the training range, so do not trust this forecast: {finding}."
        for finding in outside_range(model.coordinates, context, actions)
    ]
    columns = _forecast_columns(model, config, context, actions, horizon)
    if not warnings:
        warnings = [
            f"The forecast leaves the training range, and is a guess from there: {finding}."
            for finding in outside_range(model.coordinates, columns[""], None)
        ]
    if rows < model.history:
        warnings.append(
            f"The intervals were calibrated on {model.history} rows of context; with {rows} "
            "they may be too narrow."
        )
    if horizon > scored:
        warnings.append(
            f"The intervals were calibrated for {scored} steps; past that they are too narrow."
        )
    if rows < len(query.observations):
        columns["_recorded"] = query.observations[rows : rows + horizon]

    times = _times(model.schema.dt, query, rows, horizon)
    return {
        "text": forecast_csv(model.schema, columns, times, query.utc),
        "name": "ensemble",
        "rows": rows,
        "horizon": horizon,
        "notes": [*query.notes, *notes],
        "warnings": warnings,
    }


def _choose_rows(
    config: PredictConfig, query: Query, scored: int, history: int
) -> tuple[int, int, list[str]]:
    """How many rows are the context, how many steps follow, and what the user should know."""
    observed = len(query.observations)
    notes: list[str] = []
    rows = config.context or observed
    if rows > observed:
        raise InputError(
            f"--context is {rows:,}, but {config.file} has {observed:,} unbroken rows. Lower it."
        )
    if query.actions is None:
        return rows, config.horizon or scored, notes
    if config.context is None and not query.planned and observed > 1:
        rows = max(
            observed - (config.horizon or min(scored, observed - min(history, observed // 2))), 1
        )
        notes.append(
            f"{config.file} plans no actions past its end, so its last rows are forecast from "
            "those before them. To look ahead, add rows with actions and blank observations."
        )
    known = (len(query.actions) if query.planned or rows == observed else observed - 1) - (rows - 1)
    horizon = config.horizon or (known if query.planned else min(known, scored))
    if not 1 <= horizon <= known:
        raise InputError(
            f"{config.file} has actions for {known:,} steps after row {rows:,}, and the forecast "
            f"needs {max(horizon, 1):,}. Lower --horizon, or add rows with actions and blank "
            "observations."
        )
    return rows, horizon, notes


def _forecast_columns(
    model: FittedModel, config: PredictConfig, context: np.ndarray, actions: Any, horizon: int
) -> dict[str, np.ndarray]:
    """``[horizon, obs]`` values under the suffix of their column names."""
    key = jax.random.key(config.seed)
    forecast = model.forecast(key, context, actions, horizon=horizon, num_samples=SAMPLES)
    lower, upper = model.coordinates.interval(forecast, config.level)
    return {"": np.asarray(forecast.mean), "_lower": lower, "_upper": upper}


def _times(dt: float | None, query: Query, rows: int, horizon: int) -> np.ndarray | None:
    if not dt or query.times is None:
        return None
    recorded = query.times[rows - 1 : rows + horizon]
    times = np.append(recorded[1:], recorded[-1] + dt * np.arange(1, horizon + 2 - len(recorded)))
    if query.origin is None:
        return times
    return query.origin + np.round(times * 1e9).astype("timedelta64[ns]")
