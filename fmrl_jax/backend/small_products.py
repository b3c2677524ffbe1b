"""Products of tiny matrices, in full precision on every device."""

from jaxtyping import Array, Float


def small_product(x: Float[Array, "*rows inner"], y: Float[Array, "inner columns"]) -> Array:
    """``x @ y`` as multiplications and a sum.

    These fuse with their neighbours, where a batch of tiny products would be a library call for
    each. No device rounds their factors, as an accelerator's matrix units do.
    """
    return (x[..., None] * y).sum(axis=-2)
