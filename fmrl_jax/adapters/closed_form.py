"""The best linear adapter of a linear model (Benechehab 2026, Proposition 5.3.1)."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from fmrl_jax.adapters.adapter import Adapter
from fmrl_jax.adapters.training_data import SeriesData
from fmrl_jax.backend.precision import full_precision


def closed_form_decoder(
    residuals: Float[ArrayLike, "*windows horizon obs"], bias: Float[ArrayLike, " horizon"]
) -> Float[Array, "obs obs"]:
    """The decoder W⁻¹ with the least squared error. Its inverse is the encoder.

    ``residuals`` are the targets less the model's forecasts without their ``bias``. The loss sees
    only the column sums of W⁻¹, whose best values are c = Aᵀb / ‖b‖². The thesis's equation 5.4 has
    rank one; this optimum, I + 1(c - 1)ᵀ / D, can be inverted. Where it cannot, because the bias or
    the sum of c is zero, the result is the identity.

    Examples:
        >>> closed_form_decoder(jnp.array([[1.0, 3.0]]), jnp.ones(1)).tolist()
        [[1.0, 1.0], [0.0, 2.0]]
    """
    residuals, bias = jnp.asarray(residuals), jnp.asarray(bias)
    mean = residuals.reshape(-1, *residuals.shape[-2:]).mean(axis=0)
    energy, channels = jnp.sum(bias**2), mean.shape[1]
    sums = jnp.sum(bias[:, None] * mean, axis=0) / jnp.where(energy > 0, energy, 1)
    invertible = (energy > 0) & (jnp.abs(sums.sum()) > 1e-4 * jnp.abs(sums).sum())
    return jnp.eye(channels) + jnp.where(invertible, (sums - 1) / channels, 0)


@full_precision
def closed_form_adapter(start: Adapter, data: SeriesData) -> Adapter:
    """That optimum for the training windows. As the model is linear, their mean stands for all."""
    windows = data.windows[data.unbroken[data.windows - 1] >= data.context]
    offsets = range(-data.context, data.horizon)
    mean = np.stack([data.values[windows + offset].mean(axis=0) for offset in offsets])
    bias = data.model(np.zeros(data.context), data.horizon)
    plain = (data.model(mean[: data.context].T, data.horizon) - bias).T
    decoder = closed_form_decoder(mean[data.context :] - plain, bias)
    kernels = {"encoder": jnp.linalg.inv(decoder), "decoder": decoder}
    layers = {name: start.params[name] | {"kernel": kernel} for name, kernel in kernels.items()}
    return start.replace(params=start.params | layers)
