"""Moirai 1 and 2 (Woo et al. 2024, Liu et al. 2025), through uni2ts.

The forecast is the first's mean and the second's median.
"""

import json
import re
from pathlib import Path
from typing import Any

import torch
from uni2ts.model import moirai, moirai2

from fmrl_jax.errors import InputError
from fmrl_jax.pretrained.torch_series import TorchSeries, deviation

PATCH = 32
_ONE_SERIES = {"target_dim": 1, "feat_dynamic_real_dim": 0, "past_feat_dynamic_real_dim": 0}
_DISTRIBUTION = re.compile(r"uni2ts\.distribution\.[a-z_]+\.\w+Output")


def load(folder: Path, config: dict[str, Any]) -> TorchSeries:
    if "distr_output" not in config:
        return _second(moirai2.Moirai2Module.from_pretrained(folder, strict=True))
    # Its loader calls whatever the file names under these keys.
    for target in re.findall(r'"_target_": ([^,}]*)', json.dumps(config)):
        if not _DISTRIBUTION.fullmatch(target.strip('"')):
            raise InputError(f"{folder} names the code {target}, which is not run. Choose another.")
    return _first(moirai.MoiraiModule.from_pretrained(folder, strict=True))


def _first(module: Any) -> TorchSeries:
    patch = min(module.patch_sizes, key=lambda size: abs(size - PATCH))

    def forward(series: Any, steps: int) -> Any:
        model = moirai.MoiraiForecast(**_sizes(series, steps), module=module, patch_size=patch)
        mean = model._get_distr(patch, *_inputs(series)).mean
        return model._format_preds(patch, mean[None], 1)[:, 0]

    def joint(series: Any, covariates: Any, steps: int) -> Any:
        targets, known = series.mT, covariates.mT if covariates.shape[1] else None
        sizes = _sizes(targets, steps) | {
            "target_dim": series.shape[1],
            "feat_dynamic_real_dim": covariates.shape[1],
        }
        model = moirai.MoiraiForecast(**sizes, module=module, patch_size=patch)
        seen = torch.ones_like(targets, dtype=torch.bool)
        given = () if known is None else (known, torch.ones_like(known, dtype=torch.bool))
        mean = model._get_distr(patch, targets, seen, ~seen[..., 0], *given).mean
        found = model._format_preds(patch, mean[None], series.shape[1])
        return found.reshape(len(series), steps, -1).mT

    half, single = module.max_seq_len // 2 * patch, _scaled_outside(module, forward)
    return TorchSeries(module, single, context=half, horizon=half, joint=joint)


def _second(module: Any) -> TorchSeries:
    median = list(module.quantile_levels).index(0.5)

    def forward(series: Any, steps: int) -> Any:
        model = moirai2.Moirai2Forecast(**_sizes(series, steps), module=module)
        return model(*_inputs(series))[:, median]

    horizon = module.num_predict_token * module.patch_size
    context = module.max_seq_len * module.patch_size - horizon
    return TorchSeries(module, _scaled_outside(module, forward), context=context, horizon=horizon)


def _scaled_outside(module: Any, forward: Any) -> Any:
    """Its scaler writes in place, which breaks a gradient. So it is left nothing to do."""
    module.scaler.register_forward_hook(lambda _, inputs, found: tuple(x.detach() for x in found))

    def scaled(series: Any, steps: int) -> Any:
        mean, scale = series.mean(dim=1, keepdim=True), deviation(series)
        return forward((series - mean) / scale, steps) * scale + mean

    return scaled


def _sizes(series: Any, steps: int) -> dict[str, int]:
    return _ONE_SERIES | {"context_length": series.shape[1], "prediction_length": steps}


def _inputs(series: Any) -> tuple[Any, Any, Any]:
    observed = torch.ones_like(series, dtype=torch.bool)
    return series[..., None], observed[..., None], ~observed
