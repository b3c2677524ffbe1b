"""How unlike two pictures look to a pretrained ResNet."""

import functools
import os
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from fmrl_jax.bridge import call_host
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.extras import located, model_file, require_extra
from fmrl_jax.pretrained.loaded import load_once

SMALLEST, PICTURES_AT_ONCE = 64, 16
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@jax.tree_util.register_static
@dataclass(frozen=True)
class FeatureDistance:
    """The formula of LPIPS (Zhang et al. 2018) with all its weights at one, so it is not LPIPS.

    ``name`` is a ResNet-18 or ResNet-34 in timm's format, on Hugging Face or in a folder.
    """

    name: str | os.PathLike[str] = "timm/resnet18.a1_in1k"

    def __call__(
        self, first: Float[ArrayLike, "3 height width"], second: Float[ArrayLike, "3 height width"]
    ) -> Float[Array, ""]:
        """Of colours from 0 to 1. Over the stem and the four stages, it sums the mean squared
        distance between the two pictures' features, each scaled to length one."""
        measure = functools.partial(_distances, load_resnet(located(self.name)))
        result = jax.ShapeDtypeStruct((), np.float32)
        return call_host(measure, result, first, second, chunk=PICTURES_AT_ONCE)


def _distances(weights: dict[str, Any], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    import torch

    pictures = (np.concatenate([first, second]) - _MEAN) / _DEVIATION
    times = -(-SMALLEST // min(pictures.shape[2:]))
    with torch.inference_mode():
        large = torch.tensor(pictures.repeat(times, 2).repeat(times, 3), dtype=torch.float32)
        pairs = (torch.nn.functional.normalize(x).chunk(2) for x in stages(weights, large))
        return sum(((a - b) ** 2).sum(dim=1).mean(dim=(1, 2)) for a, b in pairs).numpy()  # type: ignore[union-attr]


def stages(weights: dict[str, Any], x: Any) -> list[Any]:
    """The activations after the stem and after each stage. timm itself would bring torchvision."""
    from torch.nn import functional

    def layer(x: Any, convolution: str, norm: str, stride: int) -> Any:
        kernel = weights[f"{convolution}.weight"]
        parts = (weights[f"{norm}.{x}"] for x in ("running_mean", "running_var", "weight", "bias"))
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(x, *parts)

    found = [layer(x, "conv1", "bn1", 2).relu()]
    x = functional.max_pool2d(found[0], 3, 2, 1)
    for stage in range(1, 5):
        block = 0
        while f"{(at := f'layer{stage}.{block}')}.conv1.weight" in weights:
            halves, skip = stage > 1 and block == 0, x
            if halves:
                skip = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", 2)
            x = layer(x, f"{at}.conv1", f"{at}.bn1", 1 + halves).relu()
            x, block = (layer(x, f"{at}.conv2", f"{at}.bn2", 1) + skip).relu(), block + 1
        found.append(x)
    return found


@load_once
def load_resnet(name: str) -> dict[str, Any]:
    require_extra("pretrained", "Distances between pictures")
    from safetensors.torch import load_file

    remedy = f"Name a ResNet-18 or ResNet-34 of timm, such as {FeatureDistance.name}."
    try:
        weights = load_file(model_file(name, "model.safetensors"))
    except Exception as error:  # The hub's errors and those of a damaged file.
        raise InputError(f"{name} could not be loaded ({reason_of(error)}). {remedy}") from error
    needed = {"conv1.weight", "layer4.0.downsample.0.weight"}
    if not needed <= set(weights) or any(".conv3." in key or ".se." in key for key in weights):
        raise InputError(f"{name} is another kind of network. {remedy}")
    return {key: weight.float() for key, weight in weights.items()}
