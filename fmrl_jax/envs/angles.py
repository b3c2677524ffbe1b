"""Keep angles within one turn."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float


def wrap_angles(
    values: Float[Array, " size"], is_angle: Bool[np.ndarray, " size"]
) -> Float[Array, " size"]:
    """Move the marked entries into [-π, π). Those that lie there already keep every bit."""
    if not is_angle.any():
        return values
    turns = jnp.floor(values / (2 * jnp.pi) + 0.5)
    return values - 2 * jnp.pi * turns * is_angle
