"""MOMENT (Goswami et al. 2024), through momentfm. It comes without a head for forecasting."""

from pathlib import Path
from typing import Any

import torch
from momentfm import MOMENTPipeline

from fmrl_jax.pretrained.torch_series import TorchSeries, deviation, scaled_features

ANY_HORIZON = 10**9


def load(folder: Path, config: dict[str, Any]) -> TorchSeries:
    model = MOMENTPipeline.from_pretrained(folder, strict=True, model_kwargs={})
    model.head, context = torch.nn.Flatten(-2), config["seq_len"]

    def forward(series: Any, steps: int) -> tuple[Any, Any]:
        # Its own scaling passes no gradient, so it is left nothing to do.
        mean, padding = series.mean(dim=1, keepdim=True), (context - series.shape[1], 0)
        values, mask = (
            torch.nn.functional.pad(x, padding)
            for x in ((series - mean) / deviation(series), torch.ones_like(series))
        )
        features = model.forecast(x_enc=values[:, None], input_mask=mask).forecast[:, 0]
        return mean.expand(-1, steps), scaled_features(features, series)

    patches = (context - config["patch_len"]) // config["patch_stride_len"] + 1
    features = patches * model.config.d_model + 1
    return TorchSeries(
        model, forward, context=context, horizon=ANY_HORIZON, features=features, needs_head=True
    )
