"""A model of ``fmrl fit`` under your own jit, vmap and grad.

python examples/saved_model.py RUN
"""

import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import fmrl_jax


def first_output(model: Any, start: jax.Array, actions: jax.Array) -> jax.Array:
    """The first observation after the actions."""
    found = model.forecast(jax.random.key(0), start[None], actions, horizon=len(actions))
    return found.mean[-1, 0]


def main(folder: str | Path) -> jax.Array:
    """From each of three starts, how far each of five steps' actions moves that observation."""
    model = fmrl_jax.load(folder)
    starts = jnp.outer(jnp.array([-0.1, 0.0, 0.1]), jnp.ones(len(model.schema.observations)))
    actions = jnp.zeros((5, len(model.schema.actions)))
    slopes = jax.jit(jax.vmap(jax.grad(first_output, argnums=2), (None, 0, None)))
    return slopes(model, starts, actions)


if __name__ == "__main__":
    print(main(sys.argv[1]))
