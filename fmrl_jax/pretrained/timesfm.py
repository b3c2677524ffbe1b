"""TimesFM 2.5 (Das et al. 2024), through transformers. The forecast is its median."""

import math
from pathlib import Path
from typing import Any

from transformers import TimesFm2_5ModelForPrediction

from fmrl_jax.pretrained.text_models import no_loading_bar
from fmrl_jax.pretrained.torch_series import TorchSeries


def load(folder: Path, config: dict[str, Any]) -> TorchSeries:
    with no_loading_bar():
        model = TimesFm2_5ModelForPrediction.from_pretrained(folder, use_safetensors=True)
    patch = config["patch_length"]

    def forward(series: Any, steps: int) -> Any:
        # Left alone it pads to 16,384 rows, and cuts off at zero if the whole batch is positive.
        rows = patch * math.ceil(series.shape[1] / patch)
        found = model(list(series), forecast_context_len=rows, truncate_negative=False)
        return found.mean_predictions

    context, horizon = config["context_length"], config["horizon_length"]
    return TorchSeries(model, forward, context=context, horizon=horizon)
