"""The first-order optimisers of an ensemble, and their schedule."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from fmrl_jax.interfaces import Hparams, Params

WARM_UP = 0.3
"""The share of training after which the rate falls, and the loss has its full horizon."""
MUON_RATE = 2.0
"""Muon's matrices take this multiple of the rate, so that one rate suits both optimisers."""


def make_optimiser(
    name: Literal["adamw", "muon"], hparams: Hparams
) -> optax.GradientTransformation:
    """AdamW, or Muon (Jordan et al. 2024) for the matrices and AdamW for the other weights."""

    def rate(count: Any) -> Array:
        if "decay_steps" not in hparams:
            return hparams["learning_rate"]
        # Up for 3% of training, level until 30%, then down.
        progress = (count + 1) / hparams["decay_steps"]
        share = jnp.minimum(progress / 0.03, (1 - progress) / (1 - WARM_UP))
        return hparams["learning_rate"] * jnp.clip(share, 0.01, 1)

    decay = hparams["weight_decay"]
    if name == "adamw":
        update = optax.adamw(rate, b2=0.99, weight_decay=decay)
    else:
        update = optax.contrib.muon(
            lambda count: MUON_RATE * rate(count),
            beta=0.9,
            weight_decay=decay,
            adam_b2=0.99,
            adam_weight_decay=decay,
            adam_learning_rate=rate,
            muon_weight_dimension_numbers=_matrices,
        )
    return optax.chain(optax.clip_by_global_norm(1.0), update)


def _matrices(params: Params) -> Any:
    """The weights that Muon takes. It would divide by zero for those of absent actions."""
    axes = optax.contrib.MuonDimensionNumbers()
    return jax.tree.map(lambda leaf: axes if leaf.ndim == 2 and leaf.size else None, params)
