"""Batches with one example in each column.

A CPU's products and loops run along the last axis. A batch fills its registers there, where a
state of 5 or 17 numbers does not. ``vmap`` cannot give this layout: it moves the batch to the front
wherever a bias is added.
"""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fmrl_jax.errors import InputError

Precision = Literal["float32", "bfloat16"]


def beside(vector: Float[Array, " size"], like: Array) -> Array:
    """The vector, shaped to go with one example or with columns of them."""
    return jnp.expand_dims(vector, range(1, like.ndim))


def times_columns(
    kernel: Float[Array, "inputs outputs"], columns: Array, precision: Precision = "float32"
) -> Array:
    """``kernel.T @ columns``, with no product that sums over its left side's first axis.

    XLA runs those on a slower library, and without the barrier it would make one of the transpose.
    """
    if precision not in get_args(Precision):
        raise InputError(f"precision is {precision!r}. Choose float32 or bfloat16.")
    # The rules ignore its tangent, but it must have one: in a loop, second derivatives lose them.
    transposed = jax.lax.optimization_barrier(kernel.T.astype(precision))
    return (_product if precision == "float32" else _rounded_product)(kernel, transposed, columns)


@jax.custom_jvp
def _product(kernel: Array, transposed: Array, columns: Array) -> Array:
    return transposed @ columns


@_product.defjvp
def _product_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (kernel, _, columns), (of_kernel, _, of_columns) = primals, tangents
    # Reverse mode turns both into products of the fast kind.
    tangent = jnp.einsum("io,ib->ob", kernel, of_columns)
    return _product(*primals), tangent + jnp.einsum("io,ib->ob", of_kernel, columns)


@jax.custom_vjp
def _rounded_product(kernel: Array, transposed: Array, columns: Array) -> Array:
    """The gradient's factors are rounded too, which only a rule for reverse mode can say."""
    return _rounded("oi,ib->ob", transposed, columns)


def _forward(kernel: Array, transposed: Array, columns: Array) -> tuple[Array, tuple[Array, Array]]:
    saved = kernel.astype(jnp.bfloat16), columns.astype(jnp.bfloat16)
    return _rounded_product(kernel, transposed, columns), saved


def _backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None, Array]:
    kernel, columns = saved
    return _rounded("ib,ob->io", columns, gradient), None, _rounded("io,ob->ib", kernel, gradient)


def _rounded(subscripts: str, *factors: Array) -> Array:
    left, right = (factor.astype(jnp.bfloat16) for factor in factors)
    return jnp.einsum(subscripts, left, right, preferred_element_type=jnp.float32)


_rounded_product.defvjp(_forward, _backward)
