"""How a batch lies in memory: one example in each row, or on a CPU in each column.

A CPU's products and loops run along the last axis. A batch fills its registers there, where a
state of 5 or 17 numbers does not. ``vmap`` cannot give this layout: it moves the batch to the front
wherever a bias is added. So a function opts in by keeping its features on the first axis, and by
using ``dense`` and ``per_feature``. It then takes one example, or the columns of a batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.backend.precision import network_precision
from fmrl_jax.errors import InputError

Precision = Literal["float32", "bfloat16"]


@dataclass(frozen=True)
class BatchLayout:
    """Maps functions of one example over a batch that lies along ``axis`` of every array."""

    axis: Literal[0, -1]

    def arrange(self, batch: PyTree, leading: int = 0) -> PyTree:
        """A batch in this layout, from one that lies along the first axis.

        So many ``leading`` axes of an example, such as its time, come before all others.
        """
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, self.axis or leading), batch)

    def vmap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Any function of one example, over all its arguments."""
        return jax.vmap(function, self.axis, self.axis)

    def apply(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The same for a function that also takes columns, which it then gets as they are."""
        return jax.vmap(function) if self == ROWS else function


ROWS, COLUMNS = BatchLayout(0), BatchLayout(-1)


def batch_layout() -> BatchLayout:
    """The layout that trains fastest on the default device, for functions that take both."""
    return COLUMNS if on_cpu() else ROWS


def per_feature(vector: Float[Array, " size"], like: Array) -> Array:
    """A value for each feature, shaped to broadcast against one example or against columns."""
    return jnp.expand_dims(vector, range(1, like.ndim))


@network_precision
def dense(
    kernel: Float[Array, "inputs outputs"],
    bias: Float[Array, " outputs"],
    x: Float[Array, "inputs *batch"],
    precision: Precision = "float32",
) -> Float[Array, "outputs *batch"]:
    """An affine map of one example or of columns. ``precision`` is that of the factors."""
    if precision not in get_args(Precision):
        raise InputError(f"`precision` is {precision!r}. Choose float32 or bfloat16.")
    if x.ndim == 1:
        return (x @ kernel if precision == "float32" else _rounded("i,io->o", x, kernel)) + bias
    # A CPU runs a product that sums over its left side's first axis on a slower library, and
    # without the barrier XLA would make one of the transpose. The rules below ignore the
    # transpose's tangent, but it must have one: in a loop, second derivatives lose them.
    transposed = jax.lax.optimization_barrier(kernel.T.astype(precision))
    product = _product if precision == "float32" else _rounded_product
    return product(kernel, transposed, x) + bias[:, None]


@jax.custom_jvp
def _product(kernel: Array, transposed: Array, columns: Array) -> Array:
    return transposed @ columns


@_product.defjvp
@network_precision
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
