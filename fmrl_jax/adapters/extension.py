"""A context for a model that reads more rows than the series has."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

LEAST_CORRELATION = 0.3
"""A period counts as a season if the series' autocorrelation peaks above this."""


def extend_back(context: Float[Array, "*windows rows obs"]) -> Float[Array, "*windows rows obs"]:
    """Fill the leading rows that are NaN with each column's mean and seasonal pattern.

    A pretrained model takes flat padding for a past in which there was no season, and forecasts
    little of it.

    >>> rows = jnp.array([jnp.nan] * 3 + [1.0, 5.0, 3.0] * 20)
    >>> extend_back(rows[:, None])[:4, 0].round().tolist()
    [1.0, 5.0, 3.0, 1.0]
    """
    return jnp.vectorize(_extend, signature="(n)->(n)")(context.swapaxes(-1, -2)).swapaxes(-1, -2)


def _extend(series: Float[Array, " rows"]) -> Float[Array, " rows"]:
    size, real = len(series), ~jnp.isnan(series)
    rows, series = jnp.arange(size), jnp.where(real, series, 0)
    mean, times = series.mean(where=real), jnp.where(real, rows - rows.mean(where=real), 0)
    slope = jnp.sum(times * series) / jnp.maximum(jnp.sum(times**2), 1)
    residuals = jnp.where(real, series - mean - slope * times, 0)

    spectrum = jnp.fft.rfft(jax.lax.stop_gradient(residuals), 2 * size)
    products = jnp.fft.irfft(jnp.abs(spectrum) ** 2)[:size]
    peaks = (products > jnp.roll(products, 1)) & (products >= jnp.roll(products, -1))
    heights = jnp.where(peaks & (rows >= 2) & (2 * rows <= real.sum()), products, 0)
    phases = rows % jnp.maximum(heights.argmax(), 1)
    sums, counts = (jnp.zeros(size).at[phases].add(x) for x in (residuals, 1.0 * real))
    pattern = (sums / jnp.maximum(counts, 1))[phases]
    seasonal = heights.max() > LEAST_CORRELATION * products[0]
    return jnp.where(real, series, mean + jnp.where(seasonal, pattern, 0))
