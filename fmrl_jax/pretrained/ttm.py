"""Tiny Time Mixers (Ekambaram et al. 2024) in JAX, from the published weights.

Activations are ``[patch, series, feature]``, so that mixing along either end is one matrix product.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fmrl_jax.backend.precision import network_precision
from fmrl_jax.errors import InputError
from fmrl_jax.pretrained.series_model import Reading, SeriesModel

SUPPORTED = {
    "mode": "common_channel",
    "decoder_mode": "common_channel",
    "scaling": "std",
    "norm_mlp": "LayerNorm",
    "gated_attn": True,
    "gate_mode": "softmax",
    "use_decoder": True,
}
UNSUPPORTED = (
    "self_attn", "use_positional_encoding", "resolution_prefix_tuning", "decoder_raw_residual",
    "enable_forecast_channel_mixing", "masked_context_length", "multi_scale", "register_tokens",
    "fft_length", "enable_base_norm_always", "multi_quantile_head", "categorical_vocab_size_list",
    "decoder_adaptive_patching_levels", "use_register_context_gating",
)  # fmt: skip


@dataclass(frozen=True)
class TinyTimeMixer:
    context: int
    patch: int
    epsilon: float
    least_variance: float

    def __call__(self, weights: Any, series: Array, horizon: int) -> Reading:
        (count, rows), weights = series.shape, jax.lax.stop_gradient(weights)
        # Its makers put zeros in front of a short context, and mask them out of its scaling.
        mean = series.mean(axis=1, keepdims=True)
        scale = jnp.sqrt(series.var(axis=1, keepdims=True) + self.least_variance)
        x = (jnp.pad(series, ((0, 0), (self.context - rows, 0))) - mean) / scale
        x = x[:, self.context % self.patch :].reshape(count, -1, self.patch).swapaxes(0, 1)
        x = _dense(weights["patcher"], x)
        for level in weights["encoder"]:
            x = self._layers(level, x)
        x = _regroup(x, self.context // self.patch)
        if "adapter" in weights:
            x = _dense(weights["adapter"], x)
        x = self._layers(weights["decoder"], x).swapaxes(0, 1).reshape(count, -1)
        features = jnp.concatenate([x * scale, scale], axis=1)
        return _dense(weights["head"], x) * scale + mean, features

    def _layers(self, layers: Any, x: Array) -> Array:
        x = _regroup(x, len(layers[0]["patch"]["gate"]["bias"]))
        for layer in layers:
            x = x + _mix(layer["patch"], x, 0, self.epsilon)
            x = x + _mix(layer["feature"], x, -1, self.epsilon)
        return x


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _mix(block: Any, x: Array, axis: int, epsilon: float) -> Array:
    """A layer norm, a network along the first or the last axis, and a gate on its output."""
    return _mix_with_tangent(axis, epsilon, (block, x), (None, x))[0]


@_mix.defjvp
def _mix_with_tangent(axis: int, epsilon: float, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Written out, the backward pass makes fewer trips through memory, and is a fifth faster."""
    (block, x), tangent = primals, tangents[1]
    centred = x - x.mean(axis=2, keepdims=True)
    factor = jax.lax.rsqrt(jnp.mean(centred**2, axis=2, keepdims=True) + epsilon)
    normal, tangent = centred * factor, tangent * factor
    tangent -= tangent.mean(2, keepdims=True) + normal * (tangent * normal).mean(2, keepdims=True)

    shape = (-1, x.shape[2]) if axis else (len(x), -1)
    scaled = normal * block["norm"]["weight"] + block["norm"]["bias"]
    hidden = _dense(block["first"], scaled.reshape(shape), axis)
    tangent = _product(block["first"], (tangent * block["norm"]["weight"]).reshape(shape), axis)
    # JAX's own GELU goes through erfc, which takes three times as long on a CPU.
    passing = 0.5 + 0.5 * jax.lax.erf(hidden * 0.5**0.5)
    slope = passing + hidden * jnp.exp(-(hidden**2) / 2) * (2 * np.pi) ** -0.5
    mixed = _dense(block["second"], hidden * passing, axis)
    tangent = _product(block["second"], tangent * slope, axis)

    gate = jax.nn.softmax(_dense(block["gate"], mixed, axis), axis=axis)
    shift, gated = _product(block["gate"], tangent, axis), mixed * gate
    tangent = tangent * gate + gated * (shift - (shift * gate).sum(axis, keepdims=True))
    return gated.reshape(x.shape), tangent.reshape(x.shape)


@network_precision
def _product(layer: Any, x: Array, axis: int) -> Array:
    return x @ layer["weight"].T if axis else layer["weight"] @ x


def _dense(layer: Any, x: Array, axis: int = -1) -> Array:
    return _product(layer, x, axis) + (layer["bias"] if axis else layer["bias"][:, None])


def _regroup(x: Array, patches: int) -> Array:
    """Each series' values, cut into another number of patches."""
    if len(x) == patches:
        return x
    return x.swapaxes(0, 1).reshape(x.shape[1], patches, -1).swapaxes(0, 1)


def tiny_time_mixer(name: str, config: Mapping[str, Any], arrays: Mapping[str, Any]) -> SeriesModel:
    """The model of a ``config.json`` and its safetensors."""
    odd = [key for key, value in SUPPORTED.items() if config.get(key, value) != value]
    odd += [key for key in UNSUPPORTED if config.get(key)]
    odd += ["patch_stride"] * (config["patch_stride"] != config["patch_length"])
    if odd:
        raise InputError(
            f"{name} is a TTM with another {odd[0]} than those of granite-timeseries-ttm-r2, and "
            "cannot be run. Choose that model, or pass yours as a function."
        )

    def linear(prefix: str) -> dict[str, np.ndarray]:
        return {key: np.float32(arrays[f"{prefix}.{key}"]) for key in ("weight", "bias")}  # type: ignore[misc]

    def block(prefix: str) -> dict[str, Any]:
        parts = {"first": "mlp.fc1", "second": "mlp.fc2", "gate": "gating_block.attn_layer"}
        return {k: linear(f"{prefix}.{v}") for k, v in (parts | {"norm": "norm.norm"}).items()}

    def layers(prefix: str, count: int) -> tuple[Any, ...]:
        return tuple(
            {kind: block(f"{prefix}.{index}.{kind}_mixer") for kind in ("patch", "feature")}
            for index in range(count)
        )

    stem, levels = "backbone.encoder.mlp_mixer_encoder.mixers", config["adaptive_patching_levels"]
    stems = [f"{stem}.{level}.mixer_layers" for level in range(levels)] or [stem]
    weights = {
        "patcher": linear("backbone.encoder.patcher"),
        "encoder": tuple(layers(prefix, config["num_layers"]) for prefix in stems),
        "decoder": layers("decoder.decoder_block.mixers", config["decoder_num_layers"]),
        "head": linear("head.base_forecast_block"),
    }
    if "decoder.adapter.weight" in arrays:
        weights["adapter"] = linear("decoder.adapter")
    context, least = config["context_length"], config.get("minimum_scale", 1e-5)
    family = TinyTimeMixer(context, config["patch_length"], config["norm_eps"], least)
    return SeriesModel(
        family, weights, context, arrays["head.base_forecast_block.weight"].shape[1] + 1
    )
