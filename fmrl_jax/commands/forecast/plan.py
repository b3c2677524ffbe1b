"""What ``forecast`` works out, and refuses, before it trains."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.adapters import SeriesData
from fmrl_jax.adapters.adapter import UNTRAINED
from fmrl_jax.adapters.baselines import linear_model
from fmrl_jax.backend.memory import Demand, check_memory
from fmrl_jax.commands.forecast.config import ForecastConfig
from fmrl_jax.commands.forecast.future import SAMPLES
from fmrl_jax.commands.sweeps.points import plan_grid
from fmrl_jax.data import Series
from fmrl_jax.data.limits import check_size
from fmrl_jax.data.series_windows import SeriesSplit, split_series
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.pretrained import SeriesModel, load_series_model
from fmrl_jax.registry import import_named
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.transforms import Scaler

OwnModel = SeriesModel | Callable[[jax.Array], jax.Array]
CONTEXT, HORIZON = 512, 96
MOST_CONTEXT = 16_384
FOLDS, FEW_HORIZONS = 3, 10
"""Validation rows that hold fewer horizons than this are too few to choose on."""
RATES = ("learning_rate", "dropout", "kl_weight", "sigma")


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    split: SeriesSplit
    scaler: Scaler
    values: np.ndarray
    """Standardised, and zero where they are missing."""
    data: SeriesData
    demand: Demand


def make_plan(config: ForecastConfig, series: Series, source: str, own: OwnModel | None) -> Plan:
    runs, model = _runs(config), _open_model(config, own)
    split = _split(config, series, source, model)
    scaler = _scaler(series, split, source)
    values = np.nan_to_num(scaler.transform(series.values))
    model, demand = _complete_model(config, model, values, split)
    data = SeriesData.of(model, values, split, _count_folds(config, split), config.revin == "on")
    return Plan(runs, split, scaler, values, data, demand)


def _runs(config: ForecastConfig) -> list[Run]:
    hparams = {name: float(getattr(config, name)) for name in RATES}
    return plan_grid(config, hparams, RATES)


def _open_model(config: ForecastConfig, own: OwnModel | None) -> SeriesModel | None:
    """None stands for ``linear``, which is fitted once the split is known."""
    name = str(config.model)
    if own is None and _is_linear(config):
        return None
    if own is None and (":" not in name or Path(name).exists()):
        return load_series_model(name)
    own = import_named("model", name) if own is None else own
    if isinstance(own, SeriesModel):
        return own
    if not callable(own):
        raise InputError(f"The model is a {type(own).__name__}. Give a function of one series.")
    return SeriesModel.of(own, MOST_CONTEXT)


def _split(
    config: ForecastConfig, series: Series, source: str, model: SeriesModel | None
) -> SeriesSplit:
    most = MOST_CONTEXT if model is None else min(model.context, MOST_CONTEXT)
    if not 2 <= (context := config.context or min(CONTEXT, most)) <= most:
        raise InputError(f"--context is {context:,}. This model reads from 2 to {most:,} rows.")
    horizon = config.horizon or int(np.clip(len(series.values) // 40, 1, HORIZON))
    return split_series(series, source, config.split, horizon, context, config.context is None)


def _scaler(series: Series, split: SeriesSplit, source: str) -> Scaler:
    rows = split.edges[1]
    scaler = Scaler.fit(series.values[:rows][series.unbroken[:rows] > 0])
    if not (np.asarray(scaler.scale) > 0).any():
        raise InputError(f"No column of {source} changes in its {rows:,} training rows.")
    return scaler


def _count_folds(config: ForecastConfig, split: SeriesSplit) -> int:
    few = split.edges[2] - split.edges[1] < FEW_HORIZONS * split.horizon
    # The linear model is fitted to the rows that earlier folds would validate on.
    return FOLDS if few and config.adapter == "auto" and not _is_linear(config) else 1


def _is_linear(config: ForecastConfig) -> bool:
    return str(config.model).strip().lower() == "linear"


def _complete_model(
    config: ForecastConfig, model: SeriesModel | None, values: np.ndarray, split: SeriesSplit
) -> tuple[SeriesModel, Demand]:
    """The model, once the settings are known to suit it."""
    channels = values.shape[1]
    _check_adapter(config, channels)
    check_size("The forecast", SAMPLES * split.horizon, channels, "Lower --horizon.")
    sizes = len(_runs(config)) * _count_folds(config, split), config.components or channels
    # A series' activations in training, a head with its copies, and a batch of sample paths.
    each = config.batch_size * (sizes[1] * 2**18 + 4 * split.context * sum(config.hidden))
    head = 8 * (model.features if model else 0) * split.horizon
    fixed = 4096 * split.horizon * channels + 64 * split.context * (split.context + 32 * channels)
    demand = check_memory(
        "fewer runs, or a smaller --batch-size or --horizon",
        shared=4 * fixed,
        runs=sizes[0],
        working=4 * (each + head),
        kept=4 * head,
    )
    model = linear_model(values, split) if model is None else model
    if config.head not in ("auto", "frozen") and not model.features:
        raise InputError(
            f"--head is {config.head}, but this model has no head to tune. TTM, Chronos-Bolt and "
            "MOMENT have one."
        )
    if config.head == "frozen" and model.needs_head:
        raise InputError(
            "This model comes without a head for forecasting. Leave out --head frozen."
        )
    if not model.pads:
        start = split.windows("training")[0]
        _check_function(config, model, values[start - split.context : start].T, split.horizon)
    if config.adapter == "closed-form":
        first, second = probes(split.context)
        a, b, both, zero = model(
            np.stack([first, second, first + second, 0 * first]), split.horizon
        )
        if not np.allclose(a + b, both + zero, atol=1e-3):
            raise InputError(
                "closed-form needs a linear model. Give --model linear, or another adapter."
            )
    return model, demand


def _check_function(config: ForecastConfig, model: SeriesModel, rows: Any, horizon: int) -> None:
    try:
        finite = np.isfinite(model(rows, horizon)).all()
        if config.adapter not in UNTRAINED and config.halves != "decoder":
            jax.eval_shape(jax.grad(lambda x: model(x, horizon).sum()), rows)
    except InputError:
        raise
    except Exception as error:  # The user's function may raise anything.
        reason = reason_of(error, with_type=True)
        raise InputError(
            f"The model fails on {rows.shape[1]} rows ({reason}). Give a function that JAX can "
            "trace and differentiate. --halves decoder needs no gradient."
        ) from error
    if not finite:
        raise InputError(
            "The model's forecast is not finite. It is shown standardised values, so it must take "
            "negative ones."
        )


def probes(rows: int) -> np.ndarray:
    return np.sin(np.arange(rows) * np.array([[0.3], [1.1]]) + 1).astype(np.float32)


def _check_adapter(config: ForecastConfig, channels: int) -> None:
    kind = config.adapter
    idle: dict[str, Any] = {
        "components": kind in ("identity", "closed-form"),
        "pca": kind in ("identity", "closed-form"),
        "halves": kind in (*UNTRAINED, "flow"),
        "training": kind in UNTRAINED,
        "learn_sigma": kind not in ("auto", "linear-vae", "vae"),
    }
    for name, unused in idle.items():
        if unused and getattr(config, name) != getattr(ForecastConfig, name):
            raise InputError(f"`{name}` does not apply to {kind}. Leave it out.")
    if kind == "pca" and (config.components or 0) > channels:
        raise InputError(f"--components is {config.components}, and pca has at most {channels}.")
