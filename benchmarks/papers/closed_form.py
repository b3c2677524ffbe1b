"""Figure 5.2 (Benechehab 2026): the best linear adapter of 1,000 random linear models."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.tables import show as show
from fmrl_jax.adapters.closed_form import closed_form_decoder
from fmrl_jax.transforms import PCA

MODELS, CONTEXT, HORIZON = 1000, 512, 96
BASES, MIXTURES = 5, 8


def _losses(key: jax.Array, rows: jax.Array, axes: jax.Array) -> dict[str, jax.Array]:
    kernel_key, bias_key = jax.random.split(key)
    glorot = jax.nn.initializers.glorot_uniform()
    kernel, bias = glorot(kernel_key, (HORIZON, CONTEXT)), glorot(bias_key, (HORIZON, 1))
    context, targets = rows[:CONTEXT], rows[CONTEXT:]
    best = closed_form_decoder(targets - kernel @ context, bias[:, 0])
    decoders = {"identity": jnp.eye(len(axes)), "pca": axes, "closed_form": best}
    return {
        name: jnp.mean(((kernel @ context @ jnp.linalg.inv(one) + bias) @ one - targets) ** 2)
        for name, one in decoders.items()
    }


def run() -> dict[str, Any]:
    random, times = np.random.default_rng(0), np.arange(CONTEXT + HORIZON)[:, None]
    bases = random.uniform(0.5, 2, BASES) * np.sin(times * random.uniform(0.02, 0.4, BASES))
    bases += 0.1 * random.normal(size=bases.shape)
    noise = np.resize([0.1, 0.2, 0.5], MIXTURES) * random.normal(size=(len(times), MIXTURES))
    mixed = bases @ random.normal(size=(BASES, MIXTURES)) + noise
    rows = []
    for name, series in (("independent", bases), ("correlated", mixed)):
        series = (series - series.mean(axis=0)) / series.std(axis=0)
        keys, axes = jax.random.split(jax.random.key(0), MODELS), PCA.fit(series).encoder
        losses = jax.vmap(_losses, (0, None, None))(keys, jnp.asarray(series), axes)
        best = np.mean(losses["closed_form"] <= jnp.minimum(losses["identity"], losses["pca"]))
        means = {kind: float(losses[kind].mean()) for kind in ("identity", "pca", "closed_form")}
        rows.append({"data": name, **means, "share_where_it_is_best": float(best)})
    return {"rows": rows}
