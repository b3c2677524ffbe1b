"""Products and solves of tiny matrices, in full precision on every device."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def small_product(x: Float[Array, "*rows inner"], y: Float[Array, "inner columns"]) -> Array:
    """``x @ y`` as multiplications and a sum.

    These fuse with their neighbours, where a batch of tiny products would be a library call for
    each. No device rounds their factors, as an accelerator's matrix units do.
    """
    return (x[..., None] * y).sum(axis=-2)


def small_solve(
    matrix: Float[Array, "size size"], right: Float[Array, "size columns"]
) -> Float[Array, "size columns"]:
    """``solve`` for a positive definite matrix, by Gauss-Jordan elimination.

    It calls no library, so it can be exported, and a batch of them cannot stall a CPU's threads.
    """
    size = len(matrix)

    def eliminate(rows: Array, index: Array) -> tuple[Array, None]:
        column = jax.lax.dynamic_slice_in_dim(rows, index, 1, axis=1)
        pivot = jax.lax.dynamic_slice_in_dim(rows, index, 1)
        pivot /= jax.lax.dynamic_slice_in_dim(column, index, 1)
        return jnp.where(np.arange(size)[:, None] == index, pivot, rows - column * pivot), None

    return jax.lax.scan(eliminate, jnp.hstack([matrix, right]), np.arange(size))[0][:, size:]
