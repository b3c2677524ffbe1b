"""Finding a time-series model's files, and the family that runs them."""

import functools
import importlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fmrl_jax.bridge import call_host
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.extras import located, model_file
from fmrl_jax.pretrained.loaded import forget_if_changed, load_once
from fmrl_jax.pretrained.series_model import Reading, SeriesModel
from fmrl_jax.pretrained.ttm import tiny_time_mixer

if TYPE_CHECKING:
    from fmrl_jax.pretrained.torch_series import TorchSeries

_INSTALL = {
    "chronos": 'In a checkout of fmrl-jax, run: pip install ".[pretrained]"',
    "timesfm": 'In a checkout of fmrl-jax, run: pip install ".[pretrained]"',
    "moment": "docs/forecasting.md says how to install momentfm beside fmrl-jax.",
    "moirai": "docs/forecasting.md says how to install uni2ts beside fmrl-jax.",
}


def load_series_model(name: str | os.PathLike[str]) -> SeriesModel:
    """Load a TTM, Chronos, TimesFM, MOMENT or Moirai model.

    TTM runs in JAX. The others run in torch behind the bridge, and have first derivatives only.

    Args:
        name: A name on Hugging Face, or a folder with ``config.json`` and ``model.safetensors``.

    Returns:
        The frozen model.
    """
    forget_if_changed(name := located(name))
    config = _config(name)
    if _family(name, config) == "ttm":
        from safetensors.numpy import load_file

        try:
            return jax.device_put(tiny_time_mixer(name, config, load_file(_weights(name))))
        except InputError:
            raise
        except Exception as error:  # A missing key, or the reader's own error.
            raise _refusal(name, error) from error
    host = _hosted(name)
    return SeriesModel(HostFamily(name), None, host.context, host.features, host.needs_head)


@dataclass(frozen=True)
class HostFamily:
    """A family in torch. Its weights load on first use, once for the process."""

    name: str

    def __call__(self, weights: None, series: jax.Array, horizon: int) -> Reading:
        host = _hosted(self.name)
        steps = min(horizon, host.horizon)
        result = tuple(jax.ShapeDtypeStruct((n,), np.float32) for n in (steps, host.features))
        forward, backward = (functools.partial(f, steps) for f in (host.read, host.gradient))
        chunk = host.series_at_once(series.shape[1])
        return jax.vmap(
            lambda one: call_host(forward, result, one, chunk=chunk, gradient=backward)
        )(series)

    @property
    def takes_covariates(self) -> bool:
        return _hosted(self.name).joint is not None

    def continue_jointly(self, series: jax.Array, covariates: jax.Array) -> jax.Array:
        """See ``JointFamily``."""
        host, steps = _hosted(self.name), covariates.shape[1] - series.shape[1]
        result = jax.ShapeDtypeStruct((len(series), steps), np.float32)
        chunk = max(host.series_at_once(series.shape[1]) // (len(series) + len(covariates)), 1)
        return call_host(host.read_tables, result, series, covariates, chunk=chunk)


@load_once
def _hosted(name: str) -> "TorchSeries":
    config = _config(name)
    family = _family(name, config)
    try:
        module = importlib.import_module(f"fmrl_jax.pretrained.{family}")
    except ImportError as error:
        raise InputError(f"{name} needs the package {error.name}. {_INSTALL[family]}") from error
    try:
        return module.load(_weights(name).parent, config)
    except InputError:
        raise
    except Exception as error:  # The makers' loaders share no type.
        raise _refusal(name, error) from error


def _family(name: str, config: dict[str, Any]) -> str:
    kind = (config.get("architectures") or [""])[0]
    signs = {
        "ttm": kind == "TinyTimeMixerForPrediction",
        "chronos": kind in ("ChronosBoltModelForForecasting", "Chronos2Model"),
        "timesfm": kind == "TimesFm2_5ModelForPrediction",
        "moment": "t5_config" in config and "patch_len" in config,
        "moirai": "distr_output" in config or "num_predict_token" in config,
    }
    for family, found in signs.items():
        if found:
            return family
    if "timesfm" in f"{config.get('model_type')}{name}".lower():
        raise InputError(f"{name} is another TimesFM. Use google/timesfm-2.5-200m-transformers.")
    raise InputError(
        f"{name} is of no known family. Choose a TTM, Chronos-Bolt, Chronos-2, TimesFM 2.5, MOMENT "
        "or Moirai model, or give a function of your own as MODULE:NAME."
    )


def _config(name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(model_file(name, "config.json").read_bytes()))
    except Exception as error:  # The hub's errors and those of a damaged file.
        raise _refusal(name, error) from error


def _weights(name: str) -> Path:
    """With this file there, no maker's loader falls back on a pickle."""
    return model_file(name, "model.safetensors").absolute()


def _refusal(name: str, error: Exception) -> InputError:
    reason = reason_of(error)
    return InputError(
        f"{name} could not be loaded ({reason}). Name a time-series model on Hugging Face, or a "
        "folder with its config.json and model.safetensors."
    )
