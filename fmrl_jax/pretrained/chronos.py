"""Chronos-Bolt and Chronos-2 (Ansari et al. 2024, 2025). The forecast is their median.

Their pipelines switch gradients off, so the models are called directly. They pad and mask a short
context themselves.
"""

import math
from pathlib import Path
from typing import Any

import torch
from chronos import Chronos2Model
from chronos.chronos_bolt import ChronosBoltModelForForecasting

from fmrl_jax.pretrained.text_models import no_loading_bar
from fmrl_jax.pretrained.torch_series import TorchSeries, scaled_features


def load(folder: Path, config: dict[str, Any]) -> TorchSeries:
    sizes = config["chronos_config"]
    bolt, median = "prediction_length" in sizes, sizes["quantiles"].index(0.5)
    with no_loading_bar():
        kind = ChronosBoltModelForForecasting if bolt else Chronos2Model
        model = kind.from_pretrained(folder, use_safetensors=True)
    return (_bolt if bolt else _second)(model, sizes, median)


def _bolt(model: Any, sizes: dict[str, Any], median: int) -> TorchSeries:
    head, shown = model.output_patch_embedding.output_layer, []
    head.register_forward_pre_hook(lambda _, inputs: shown.append(inputs[0]))

    def forward(series: Any, steps: int) -> tuple[Any, Any]:
        forecast = model(context=series).quantile_preds[:, median]
        return forecast, scaled_features(shown.pop().flatten(1), series)

    context, horizon = sizes["context_length"], sizes["prediction_length"]
    return TorchSeries(
        model, forward, context=context, horizon=horizon, features=head.in_features + 1
    )


def _second(model: Any, sizes: dict[str, Any], median: int) -> TorchSeries:
    patch = sizes["output_patch_size"]

    def forward(series: Any, steps: int) -> Any:
        found = model(context=series, num_output_patches=math.ceil(steps / patch))
        return found.quantile_preds[:, median]

    def joint(series: Any, covariates: Any, steps: int) -> Any:
        tables, columns, rows = series.shape
        # What is to be forecast is a covariate whose future is missing.
        targets = torch.nn.functional.pad(series, (0, steps), value=math.nan)
        whole = torch.cat([targets, covariates], dim=1)
        groups = torch.arange(tables, device=whole.device).repeat_interleave(whole.shape[1])
        found = model(
            context=whole[..., :rows].flatten(0, 1),
            future_covariates=whole[..., rows:].flatten(0, 1),
            group_ids=groups,
            num_output_patches=math.ceil(steps / patch),
        )
        return found.quantile_preds[:, median].unflatten(0, (tables, -1))[:, :columns]

    context, horizon = sizes["context_length"], patch * sizes["max_output_patches"]
    return TorchSeries(model, forward, context=context, horizon=horizon, joint=joint)
