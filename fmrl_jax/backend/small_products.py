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

    # Masks pick the pivot. Slices would become gathers under vmap, which ONNX does not get right.
    def eliminate(rows: Array, mask: Array) -> tuple[Array, None]:
        chosen = mask[:size, None]
        column, pivot = jnp.sum(rows * mask, axis=1, keepdims=True), jnp.sum(rows * chosen, axis=0)
        pivot /= jnp.sum(pivot * mask)
        return jnp.where(chosen > 0, pivot, rows - column * pivot), None

    rows = jnp.hstack([matrix, right])
    masks = jnp.asarray(np.eye(size, rows.shape[1]), rows.dtype)
    return jax.lax.scan(eliminate, rows, masks)[0][:, size:]


def row_at(rows: Float[Array, "rows columns"], place: Array) -> Float[Array, " columns"]:
    """``rows[place]`` by a mask. Under ``vmap`` an index is a gather, which ONNX gets wrong."""
    return jnp.where((np.arange(len(rows)) == place)[:, None], rows, 0).sum(axis=0)
