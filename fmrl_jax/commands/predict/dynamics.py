"""``fmrl predict`` with a model of dynamics."""

from pathlib import Path

import jax
import numpy as np

from fmrl_jax.commands.common.forecast_tables import forecast_csv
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
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.holes import complete_rows, fill_between
from fmrl_jax.data.limits import check_size
from fmrl_jax.data.queries import Query, read_query
from fmrl_jax.dynamics.drift import adapt_intervals
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.networks.protocols import training_rows
from fmrl_jax.dynamics.ranges import outside_range
from fmrl_jax.errors import InputError
from fmrl_jax.metrics.recent_errors import WIDEST
from fmrl_jax.transforms.scaling import never_negative

SAMPLES, FEWEST_SAMPLES = 1000, 100
SAMPLED_VALUES = 10**7
"""A longer forecast gets fewer samples."""
NOTED_WIDENING = 1.5


def predict_dynamics(config: PredictConfig, model: Ensemble) -> Prediction:
    """The forecast of one episode of the file, from its last rows and the actions that follow."""
    refuse_flags(config, "fit", "missing", "model")
    query = read_query(
        Path(config.file),
        model.schema,
        episode=config.episode_index,
        holes=run_holes(config),
        id=run_id(config),
        time_unit=config.time_unit,
        first_axis=run_settings(config).get("first_axis", "auto"),
    )
    scored = len(model.calibration.spread)
    rows, horizon, notes = _choose_rows(config, query, scored, model.history)
    size = len(model.schema.observations)
    check_size("The forecast", FEWEST_SAMPLES * horizon, size, "Lower --horizon.")

    first = max(rows - model.history, 0)
    stop = rows - 1 + horizon + model.coordinates.feedthrough
    actions = None if query.actions is None else query.actions[first:stop]
    context = _context(model, query, first, rows)
    warnings = [
        f"The input leaves the training range, so do not trust this forecast: {finding}."
        for finding in outside_range(model.coordinates, context, actions)
    ]
    recorded = np.where(query.observed, query.observations, np.nan)
    if not config.fixed_intervals:
        calibrated_model, model = model, adapt_intervals(model, recorded[:rows], query.actions)
        notes += _widening_notes(calibrated_model, model, horizon)
    columns = _forecast_columns(model, config, context, actions, horizon)
    if not warnings:
        warnings = [
            f"The forecast leaves the training range, and is a guess from there: {finding}."
            for finding in outside_range(model.coordinates, columns[""], None)
        ]
    if rows < (calibrated := training_rows(model.architecture)):
        warnings.append(
            f"The intervals were calibrated on {calibrated} rows of context; with {rows} "
            "they may be too narrow."
        )
    if horizon > scored:
        warnings.append(
            f"The intervals were calibrated for {scored} steps; past that they are too narrow."
        )
    if rows < len(query.observations):
        columns["_recorded"] = recorded[rows:][:horizon]

    times = query.times_after(rows, horizon, model.schema.dt)
    ends = last_values(model.schema, (columns[suffix] for suffix in ("", "_lower", "_upper")))
    return Prediction(
        csv=forecast_csv(model.schema, columns, times, query.clock),
        name="ensemble",
        verdict=forecast_verdict(config, rows, horizon, " of the episode") + ends,
        notes=[*query.notes, *notes],
        warnings=warnings,
        context=rows,
        horizon=horizon,
    )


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


def _widening_notes(calibrated: Ensemble, adapted: Ensemble, horizon: int) -> list[str]:
    """A note that names the columns whose intervals the recent errors widened by much."""
    before, after = (
        (model.calibration.spread + model.calibration.noise)[:horizon]
        for model in (calibrated, adapted)
    )
    factors = np.asarray(after / np.maximum(before, 1e-30)).max(axis=0)
    names = np.array(adapted.schema.observations)[factors > NOTED_WIDENING].tolist()
    capped = " That is the limit, so they may still be too narrow."
    note = (
        f"Recent errors in {listed(names)} are larger than on the validation rows, so the "
        f"intervals are up to {factors.max():.1f} times as wide as calibrated."
        f"{capped if np.isclose(factors.max(), WIDEST) else ''} `fixed_intervals` keeps the "
        "calibrated widths."
    )
    return [note] if names else []


def _context(model: Ensemble, query: Query, first: int, stop: int) -> np.ndarray:
    """These rows, with their empty cells filled from no later row.

    Cells after the last complete row have nothing to be interpolated to, so they are forecast.
    """
    angles, observed = model.coordinates.is_angle, query.observed[:stop]
    context = fill_between(query.observations[:stop], observed, None, angles)
    complete = np.flatnonzero(complete_rows(observed))[-1] + 1
    if complete < stop:
        start = max(complete - model.history, 0)
        actions = None if query.actions is None else query.actions[start : stop - 1]
        request = jax.random.key(0), context[start:complete], actions
        bridge = model.forecast(*request, horizon=stop - complete, num_samples=1).mean
        context[complete:] = np.where(observed[complete:], context[complete:], bridge)
    return context[first:]


def _forecast_columns(
    model: Ensemble,
    config: PredictConfig,
    context: np.ndarray,
    actions: np.ndarray | None,
    horizon: int,
) -> dict[str, np.ndarray]:
    """``[horizon, obs]`` values under the suffix of their column names."""
    key = jax.random.key(config.seed)
    samples = int(np.clip(SAMPLED_VALUES // (horizon * context.shape[1]), FEWEST_SAMPLES, SAMPLES))
    forecast = model.forecast(key, context, actions, horizon=horizon, num_samples=samples)
    lower, upper = model.coordinates.interval(forecast, config.level)
    mean = np.asarray(forecast.mean)
    # A column that has never been negative, such as a level or a count, gets no negative bound.
    unsigned = never_negative(model.coordinates.observations, context) & ~model.coordinates.is_angle
    lower = np.where(unsigned, np.maximum(lower, np.minimum(mean, 0)), lower)
    return {"": mean, "_lower": lower, "_upper": upper}
