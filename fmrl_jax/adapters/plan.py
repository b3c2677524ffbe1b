"""What is worked out, and what is refused, before any adapter trains."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from fmrl_jax.adapters.adapter import UNTRAINED, VARIATIONAL, Adapter
from fmrl_jax.adapters.baselines import linear_model
from fmrl_jax.adapters.forecaster import Adapted, Predictor, SeriesForecaster
from fmrl_jax.adapters.learner import AdapterLearner
from fmrl_jax.adapters.rows import SeriesRows, fit_scaler, standardise
from fmrl_jax.adapters.scoring import CALIBRATION_WINDOWS, calibrate
from fmrl_jax.adapters.settings import BATCH_SIZE, ForecastSettings
from fmrl_jax.adapters.training_data import SeriesData
from fmrl_jax.backend.default_sizes import scaled_batch
from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.data.limits import check_size
from fmrl_jax.data.series import Series
from fmrl_jax.data.series_windows import SeriesSplit, split_series
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.pretrained.series_loading import HostFamily, load_series_model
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
MANY_CHANNELS = 256
"""With more series than this, and more than training rows, ``auto`` trains nothing: an adapter has
a weight for each pair of series, and one candidate would outlast any usual budget."""


@dataclass(frozen=True)
class Plan:
    """A series that is split and scaled, with the frozen model and the runs to train on it."""

    settings: ForecastSettings
    runs: list[Run]
    series: Series
    split: SeriesSplit
    scaler: Scaler
    values: Float[np.ndarray, "rows obs"]
    """Standardised, and NaN where they are missing."""
    rows: SeriesRows
    data: SeriesData
    demand: Demand
    adapts: bool
    """Whether anything but the bare model is tried."""

    def adapted(self, adapter: Adapter) -> Adapted:
        """The frozen model inside this adapter."""
        return Adapted(self.data.model, adapter, self.split.horizon)

    def forecaster(self, adapters: Sequence[Adapter]) -> SeriesForecaster:
        """That of a run's adapters, one for each fold, calibrated as the settings ask."""
        predictors, split = list(map(self.adapted, adapters)), self.split
        model = SeriesForecaster(
            self.series.schema, self.scaler, predictors[0], split.context, least=split.least
        )
        return model if self.settings.calibration == "none" else self._calibrated(model, predictors)

    def baseline(self, predictor: Predictor) -> SeriesForecaster:
        """The calibrated forecaster of a baseline, which reads only recorded rows."""
        model = SeriesForecaster(self.series.schema, self.scaler, predictor, self.split.recorded)
        return self._calibrated(model, [predictor])

    def _calibrated(
        self, model: SeriesForecaster, predictors: Sequence[Predictor]
    ) -> SeriesForecaster:
        """The model with the errors of each fold's predictor on its own validation windows."""
        folds = list(zip(predictors, self.split.folds(), strict=False))
        errors = calibrate(folds, self.rows, model.context, self.split.recorded)
        return model.replace(calibration=errors)


def make_plan(
    settings: ForecastSettings,
    series: Series,
    model: str | os.PathLike[str] | OwnModel,
    runs: list[Run],
    source: str = "The data",
    as_released: bool = False,
) -> Plan:
    """``model`` is as ``fit_forecaster`` takes it, and ``source`` names the series in refusals.

    A folder of the first release is planned ``as_released``: a short series' context shrinks, and
    a wide table is searched like any other.
    """
    settings = replace(settings, batch_size=settings.batch_size or scaled_batch(BATCH_SIZE))
    pretrained, channels = _open_model(model), series.values.shape[1]
    split = _split(settings, series, source, pretrained, as_released)
    scaler = fit_scaler(series, *split.limits("training"))
    values = standardise(series, scaler, split.limits("training")[1] if series.ids else None)
    rows = SeriesRows.of(values, split)
    _check_changes(source, scaler, rows, split)
    _check_adapter(settings, channels)
    wide = channels > max(MANY_CHANNELS, split.size("training")) and not as_released
    plain = settings.head in ("auto", "frozen") and settings.components is None
    adapts = not (
        plain and (settings.adapter == "identity" or (settings.adapter == "auto" and wide))
    )
    few = split.size("validation") < FEW_HORIZONS * split.horizon
    # The linear model is fitted to the rows that earlier folds would validate on.
    folds = FOLDS if few and adapts and settings.adapter == "auto" and pretrained is not None else 1
    demand = _check_memory(settings, pretrained, split, channels, len(runs) * folds, adapts)
    frozen = linear_model(values, split) if pretrained is None else pretrained
    _check_model(settings, frozen, rows, split)
    data = SeriesData.of(frozen, values, split, folds, settings.revin == "on", axes=adapts)
    return Plan(settings, runs, series, split, scaler, values, rows, data, demand, adapts)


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
    settings: ForecastSettings,
    series: Series,
    source: str,
    model: SeriesModel | None,
    as_released: bool,
) -> SeriesSplit:
    most = MOST_CONTEXT if model is None else min(model.context, MOST_CONTEXT)
    if not 2 <= (context := settings.context or min(CONTEXT, most)) <= most:
        raise InputError(f"`context` is {context:,}. This model reads from 2 to {most:,} rows.")
    horizon = settings.horizon or int(np.clip(np.median(np.diff(series.limits)) // 40, 1, HORIZON))
    shrink = settings.context is None
    # A fitted model or a function does as well on a shorter context. A pretrained one does not.
    pretrained = model is not None and model.pads and settings.adapter != "closed-form"
    extend = shrink and pretrained and not as_released
    split = split_series(series, source, settings.split, horizon, context, shrink, extend)
    return replace(split, least=split.recorded) if series.ids else split


def _check_changes(source: str, scaler: Scaler, rows: SeriesRows, split: SeriesSplit) -> None:
    varying = np.asarray(scaler.scale) > 0
    if not varying.any() or not rows.values.any():
        raise InputError(
            f"No column of {source} changes in its {split.size('training'):,} training rows."
        )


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
    adapts: bool,
) -> Demand:
    check_size("The forecast", INTERVAL_SAMPLES * split.horizon, channels, "Lower `horizon`.")
    # A window's activations in training, a head with its copies, and a batch of sample paths.
    window = (settings.components or channels) * 2**18 + 4 * split.context * sum(settings.hidden)
    head = 8 * (model.features if model else 0) * split.horizon
    calibrated = min(CALIBRATION_WINDOWS, FOLDS * len(split.windows("validation"))) * split.recorded
    fixed = (4096 * split.horizon + 4 * calibrated) * channels + 64 * split.recorded**2
    # A CPU takes the parts of a batch in turn. With nothing to train, it keeps no activation.
    in_turn = on_cpu() and not (model and isinstance(model.family, HostFamily))
    batch = settings.batch_size or BATCH_SIZE
    parts = np.gcd(batch, AdapterLearner.batch_parts) if in_turn else 1
    working = batch // parts * window if adapts else window // 4
    return check_memory(
        "fewer runs, or a smaller `batch_size` or `horizon`",
        shared=4 * fixed,
        runs=runs,
        working=4 * (int(working) + head),
        kept=4 * head,
    )


def _check_model(
    settings: ForecastSettings, model: SeriesModel, rows: SeriesRows, split: SeriesSplit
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
        (context,) = rows.cut(split.windows("training")[:1], -split.context, 0)
        _check_function(settings, model, context.T, split.horizon)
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
