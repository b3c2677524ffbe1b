"""The theory of harmonic learning (section 3 of its paper). A basis has orthonormal rows."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fmrl_jax.backend.precision import full_precision

Vector: TypeAlias = Float[Array, " size"]
Basis: TypeAlias = Float[Array, "size size"]


@full_precision
def uncertainty(features: Vector, weights: Vector, basis: Basis) -> Float[Array, ""]:
    """Definition 3.2: how unevenly the basis shares the linear value ``features @ weights``.

    By Proposition 3.3, it is that value's variance under ``stable_basis_noise``.

    Args:
        features: Those of a state, ``[size]``.
        weights: Those of the linear value, ``[size]``.
        basis: ``[size, size]``, with orthonormal rows.

    Returns:
        The variance of the directions' shares, a scalar.
    """
    return jnp.var((basis @ features) * (basis @ weights))


@full_precision
def instability(
    values: Callable[[Vector], Float[Array, " actions"]], state: Vector, basis: Basis
) -> Float[Array, ""]:
    """Definition 3.4: the basis is ε-stable at this state for every ε above this.

    Args:
        values: Maps a state to the value of each action.
        state: ``[size]``.
        basis: ``[size, size]``, with orthonormal rows.

    Returns:
        The most that removing one direction moves a value, beyond that direction's even share.
    """
    whole, reduced = values(state), jax.vmap(values)(state - (basis @ state)[:, None] * basis)
    return jnp.max(jnp.abs(whole - reduced) - whole / len(basis))


def stability_margin(values: Float[Array, " actions"], size: int) -> Float[Array, ""]:
    """Proposition 3.5: while ``instability`` is below this, the noise keeps the best action.

    Args:
        values: The value of each action at one state, ``[actions]``.
        size: The number of directions in the basis.

    Returns:
        The margin, a scalar. It is negative where the two best actions are too close.
    """
    best, second = jax.lax.top_k(values, 2)[0]
    return ((size - 1) * best - (size + 1) * second) / (2 * size)
