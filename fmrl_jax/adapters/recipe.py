"""The whole method of ``fmrl forecast``, as functions of arrays."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from fmrl_jax.adapters.forecaster import SeriesForecaster
from fmrl_jax.adapters.plan import OwnModel, make_plan
from fmrl_jax.adapters.rows import SeriesRows, standardise
from fmrl_jax.adapters.scoring import score
from fmrl_jax.adapters.selection import select
from fmrl_jax.adapters.settings import DEFAULT_MODEL, ForecastSettings
from fmrl_jax.adapters.training import AdapterTraining
from fmrl_jax.data.files.sources import Source
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.series import Series, load_series
from fmrl_jax.data.series_windows import SeriesSplit
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import DivergedError, InputError
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer
from fmrl_jax.settings import make_settings

SeriesLike: TypeAlias = Series | Source | Float[ArrayLike, "rows columns"]


def fit_forecaster(
    series: SeriesLike,
    model: str | os.PathLike[str] | OwnModel = DEFAULT_MODEL,
    *,
    horizon: int | None = None,
    seed: int = 0,
    trainer: Trainer | None = None,
    **settings: object,
) -> SeriesForecaster:
    """Adapt a frozen model of single series to several related ones, and calibrate it.

    The rows are split in order of time. Adapters train on the first part, and the second selects
    and calibrates. The last is left for ``score_forecaster``.

    Args:
        series: A ``[rows, columns]`` array in order of time, with NaN for a missing value; named
            columns, which may be a long table; or a ``Series`` from ``data.load_series``, which
            has options for reading them.
        model: A pretrained model's name on Hugging Face or its folder; ``"linear"``, which is
            fitted to the training rows; a ``SeriesModel``; or a JAX function from one series'
            ``[rows]`` to its next ``[steps]``.
        horizon: Steps to predict: 96, or fewer if the series is short.
        seed: The seed of training.
        trainer: One with a folder adds checkpoints, a log and progress.
        **settings: Any other fields of ``ForecastSettings``.

    Returns:
        The forecaster that ``fmrl forecast`` stores for the same settings.

    Raises:
        DivergedError: If the adapter's training diverged.
    """
    given = make_settings(ForecastSettings, {**settings, "horizon": horizon, "seed": seed})
    plan = make_plan(given, _as_series(series), model, [Run(seed, given.hparams)])
    (choice,), _ = select(AdapterTraining(plan, trainer or Trainer()))
    if choice.chosen.diverged:
        raise DivergedError("Training diverged, so there is no forecaster. Lower `learning_rate`.")
    return plan.forecaster(choice.chosen.adapters)


def score_forecaster(
    forecaster: SeriesForecaster,
    series: SeriesLike,
    *,
    start: int = 0,
    fixed_intervals: bool = False,
) -> dict[str, float]:
    """Score a forecaster on every window of a series, at its own context and horizon.

    Args:
        forecaster: From ``fit_forecaster`` or ``fmrl_jax.load``.
        series: As ``fit_forecaster`` takes it, with the forecaster's columns.
        start: The first row to forecast, such as the first that training and selection did not
            see. Earlier rows serve as context. A negative one counts from the end. In a long table
            it counts within each series, which is scaled by its rows before it.
        fixed_intervals: Whether to keep the intervals as they were calibrated. Otherwise each
            window's are those that ``adapt_intervals`` gives for the rows before it.

    Returns:
        ``mse``, ``mae`` and ``crps``, in deviations of the training rows; ``coverage_90``, also
        for the first and last quarter of the steps (``_early``, ``_late``); ``ks`` and ``ece``.
    """
    series = _as_series(series, forecaster.schema)
    if series.schema.observations != forecaster.schema.observations:
        raise InputError(
            f"`series` has the columns {listed(series.schema.observations)}. Give the "
            f"forecaster's, in their order: {listed(forecaster.schema.observations)}."
        )
    begin, end = series.limits[:-1], series.limits[1:]
    first = np.clip((end if start < 0 else begin) + start, begin, end)
    edges = tuple(np.column_stack([begin, first, first, end]).ravel().tolist())
    sizes = forecaster.context, forecaster.horizon, forecaster.least
    split = SeriesSplit(series.reach, edges, *sizes)
    if not len(windows := split.windows("test")):
        raise InputError(
            f"`series` has no {split.horizon:,} unbroken rows from row {first[0]:,} on that follow "
            f"{split.recorded:,} others. Give more rows, or an earlier `start`."
        )
    stops = None if forecaster.schema.episode is None else np.where(first > begin + 1, first, end)
    rows = SeriesRows.of(standardise(series, forecaster.scaler, stops), split)
    scores = score(forecaster, rows, windows, fixed_intervals=fixed_intervals)
    return {name: float(x) for name, x in scores["metrics"].items()}


def _as_series(series: SeriesLike, schema: Schema | None = None) -> Series:
    """A schema picks the named columns, and names those of an array that has as many."""
    schema = schema or Schema(observations=())
    if isinstance(series, Series):
        return series
    if isinstance(series, str) or not isinstance(series, np.ndarray | jax.Array | Sequence):
        return load_series(series, observations=schema.observations, time=schema.time)  # type: ignore[arg-type]
    remedy = "Give numbers as [rows, columns], or named columns."
    try:
        values = np.array(series, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`series` is no array of numbers. {remedy}") from error
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"`series` has the shape {values.shape}. {remedy}")
    values = np.where(np.isfinite(values), values, np.nan).reshape(len(values), -1)
    if len(names := schema.observations) != values.shape[1]:
        names = tuple(f"column_{index}" for index in range(values.shape[1]))
    follows = np.arange(len(values)) > 0
    return Series(values=values, follows=follows, schema=Schema(observations=names))
