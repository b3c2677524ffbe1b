"""What a caller tells a controller of the future: a set point, or the measured inputs."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from fmrl_jax.backend.batching import on_host
from fmrl_jax.errors import InputError


def as_path(name: str, given: ArrayLike, rows: int, columns: int, end: bool = False) -> Any:
    """One row or a path as ``[rows, columns]``, with its last row held.

    With ``end``, the path's last row follows those. NumPy values stay on the host, so that a path
    of another length compiles nothing.

    >>> as_path("reference", [[1], [2]], 3, 1).tolist()
    [[1.0], [2.0], [2.0]]
    """
    values = np.asarray(given, float) if on_host(given) else jnp.asarray(given, float)
    if not columns:
        raise InputError(f"The model has no measured inputs. Leave out `{name}`.")
    # With one column, a number is a row and a vector is a path.
    path = values.reshape(-1, 1) if columns == 1 and values.ndim < 2 else values
    path = path[None] if path.ndim == 1 else path
    if path.ndim != 2 or path.shape[1] != columns or not len(path):
        raise InputError(
            f"`{name}` has shape {values.shape}. Give one row of {columns}, or a path "
            f"[steps, {columns}]."
        )
    return path[np.array([*np.minimum(np.arange(rows), len(path) - 1), *[-1] * end])]


def renewed(
    known: Float[Array, "rows columns"], path: Float[ArrayLike, "rows columns"] | None
) -> Float[Array, "rows columns"]:
    """The path, with what was known before wherever it is missing or not finite."""
    return known if path is None else jnp.where(jnp.isfinite(path), path, known)


def inputs_path(given: ArrayLike | None, rows: int, columns: int) -> Any:
    """``as_path`` for the keyword ``inputs``, which may have been left out."""
    return None if given is None else as_path("inputs", given, rows, columns)
