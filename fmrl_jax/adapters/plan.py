"""What is worked out, and what is refused, before any adapter trains."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from fmrl_jax.adapters.adapter import UNTRAINED, VARIATIONAL, Adapter
from fmrl_jax.adapters.baselines import linear_model
from fmrl_jax.adapters.forecaster import Adapted, Predictor, SeriesForecaster
from fmrl_jax.adapters.scoring import calibrate
from fmrl_jax.adapters.settings import ForecastSettings
from fmrl_jax.adapters.training_data import SeriesData
from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.data.limits import check_size
from fmrl_jax.data.series import Series
from fmrl_jax.data.series_windows import SeriesSplit, split_series
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.pretrained.series_loading import load_series_model
from fmrl_jax.pretrained.series_model import SeriesModel
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.settings import refuse_idle
from fmrl_jax.transforms.scaling import Scaler

OwnModel: TypeAlias = SeriesModel | Callable[[jax.Array], jax.Array]
CONTEXT, HORIZON = 512, 96
MOST_CONTEXT = 16_384
FOLDS, FEW_HORIZONS = 3, 10
"""Validation rows that hold fewer horizons than this are too few to choose on."""
INTERVAL_SAMPLES = 2000
"""The sample paths behind an interval, which must fit in memory."""


@dataclass(frozen=True)
class Plan:
    """A series that is split and scaled, with the frozen model and the runs to train on it."""

    settings: ForecastSettings
    runs: list[Run]
    series: Series
    split: SeriesSplit
    scaler: Scaler
    values: Float[np.ndarray, "rows obs"]
    """Standardised, and zero where they are missing."""
    data: SeriesData
    demand: Demand

    def adapted(self, adapter: Adapter) -> Adapted:
        """The frozen model inside this adapter."""
        return Adapted(self.data.model, adapter, self.split.horizon)

    def forecaster(self, adapters: Sequence[Adapter]) -> SeriesForecaster:
        """That of a run's adapters, one for each fold, calibrated as the settings ask."""
        predictors = list(map(self.adapted, adapters))
        if self.settings.calibration == "none":
            return self._uncalibrated(predictors[0])
        return self.calibrated(predictors)

    def calibrated(self, predictors: Sequence[Predictor]) -> SeriesForecaster:
        """The first fold's predictor, with the errors of each on its own validation windows."""
        folds = list(zip(predictors, self.split.folds(), strict=False))
        errors = calibrate(folds, self.values, self.split.context)
        return self._uncalibrated(predictors[0]).replace(calibration=errors)

    def _uncalibrated(self, predictor: Predictor) -> SeriesForecaster:
        return SeriesForecaster(self.series.schema, self.scaler, predictor, self.split.context)


def make_plan(
    settings: ForecastSettings,
    series: Series,
    model: str | os.PathLike[str] | OwnModel,
    runs: list[Run],
    source: str = "The data",
) -> Plan:
    """``model`` is as ``fit_forecaster`` takes it, and ``source`` names the series in refusals."""
    pretrained = _open_model(model)
    split = _split(settings, series, source, pretrained)
    scaler = _scaler(series, split, source)
    values = np.nan_to_num(scaler.transform(series.values))
    few = split.edges[2] - split.edges[1] < FEW_HORIZONS * split.horizon
    # The linear model is fitted to the rows that earlier folds would validate on.
    folds = FOLDS if few and settings.adapter == "auto" and pretrained is not None else 1
    _check_adapter(settings, values.shape[1])
    demand = _check_memory(settings, pretrained, split, values.shape[1], len(runs) * folds)
    frozen = linear_model(values, split) if pretrained is None else pretrained
    _check_model(settings, frozen, values, split)
    data = SeriesData.of(frozen, values, split, folds, settings.revin == "on")
    return Plan(settings, runs, series, split, scaler, values, data, demand)


def probes(rows: int) -> Float[np.ndarray, "2 rows"]:
    """Two fixed series to try a model on."""
    return np.sin(np.arange(rows) * np.array([[0.3], [1.1]]) + 1).astype(np.float32)


def _open_model(model: str | os.PathLike[str] | OwnModel) -> SeriesModel | None:
    """None stands for ``linear``, which is fitted once the split is known."""
    if isinstance(model, str | os.PathLike):
        return None if str(model).strip().lower() == "linear" else load_series_model(model)
    if isinstance(model, SeriesModel):
        return model
    if not callable(model):
        raise InputError(f"The model is a {type(model).__name__}. Give a function of one series.")
    return SeriesModel.of(model, MOST_CONTEXT)


def _split(
    settings: ForecastSettings, series: Series, source: str, model: SeriesModel | None
) -> SeriesSplit:
    most = MOST_CONTEXT if model is None else min(model.context, MOST_CONTEXT)
    if not 2 <= (context := settings.context or min(CONTEXT, most)) <= most:
        raise InputError(f"`context` is {context:,}. This model reads from 2 to {most:,} rows.")
    horizon = settings.horizon or int(np.clip(len(series.values) // 40, 1, HORIZON))
    return split_series(series, source, settings.split, horizon, context, settings.context is None)


def _scaler(series: Series, split: SeriesSplit, source: str) -> Scaler:
    rows = split.edges[1]
    scaler = Scaler.fit(series.values[:rows][series.unbroken[:rows] > 0])
    if not (np.asarray(scaler.scale) > 0).any():
        raise InputError(f"No column of {source} changes in its {rows:,} training rows.")
    return scaler


def _check_adapter(settings: ForecastSettings, channels: int) -> None:
    kind = settings.adapter
    unused = {
        "components": kind in ("identity", "closed-form"),
        "pca": kind in ("identity", "closed-form"),
        "halves": kind in (*UNTRAINED, "flow"),
        "training": kind in UNTRAINED,
        "learn_sigma": kind not in ("auto", *VARIATIONAL),
    }
    refuse_idle(settings, ForecastSettings, {kind: [name for name in unused if unused[name]]})
    if kind == "pca" and (settings.components or 0) > channels:
        raise InputError(f"`components` is {settings.components}, and pca has at most {channels}.")


def _check_memory(
    settings: ForecastSettings,
    model: SeriesModel | None,
    split: SeriesSplit,
    channels: int,
    runs: int,
) -> Demand:
    check_size("The forecast", INTERVAL_SAMPLES * split.horizon, channels, "Lower `horizon`.")
    # A window's activations in training, a head with its copies, and a batch of sample paths.
    window = (settings.components or channels) * 2**18 + 4 * split.context * sum(settings.hidden)
    head = 8 * (model.features if model else 0) * split.horizon
    fixed = 4096 * split.horizon * channels + 64 * split.context * (split.context + 32 * channels)
    return check_memory(
        "fewer runs, or a smaller `batch_size` or `horizon`",
        shared=4 * fixed,
        runs=runs,
        working=4 * (settings.batch_size * window + head),
        kept=4 * head,
    )


def _check_model(
    settings: ForecastSettings, model: SeriesModel, values: np.ndarray, split: SeriesSplit
) -> None:
    if settings.head not in ("auto", "frozen") and not model.features:
        raise InputError(
            f"`head` is {settings.head}, but this model has no head to tune. TTM, Chronos-Bolt and "
            "MOMENT have one."
        )
    if settings.head == "frozen" and model.needs_head:
        raise InputError(
            'This model comes without a head for forecasting. Leave out `head="frozen"`.'
        )
    if not model.pads:
        start = split.windows("training")[0]
        _check_function(settings, model, values[start - split.context : start].T, split.horizon)
    if settings.adapter == "closed-form":
        x, y = probes(split.context)
        of_x, of_y, of_sum, of_zero = model(np.stack([x, y, x + y, 0 * x]), split.horizon)
        if not np.allclose(of_x + of_y, of_sum + of_zero, atol=1e-3):
            raise InputError(
                'closed-form needs a linear model. Give `model="linear"`, or another adapter.'
            )


def _check_function(
    settings: ForecastSettings, model: SeriesModel, rows: np.ndarray, horizon: int
) -> None:
    try:
        finite = np.isfinite(model(rows, horizon)).all()
        if settings.adapter not in UNTRAINED and settings.halves != "decoder":
            jax.eval_shape(jax.grad(lambda x: model(x, horizon).sum()), rows)
    except InputError:
        raise
    except Exception as error:  # The user's function may raise anything.
        reason = reason_of(error, with_type=True)
        raise InputError(
            f"The model fails on {rows.shape[1]} rows ({reason}). Give a function that JAX can "
            'trace and differentiate. `halves="decoder"` needs no gradient.'
        ) from error
    if not finite:
        raise InputError(
            "The model's forecast is not finite. It is shown standardised values, so it must take "
            "negative ones."
        )
