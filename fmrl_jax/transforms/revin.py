"""Reversible instance normalisation (Kim et al. 2022)."""

from typing import Any

from jaxtyping import ArrayLike, Float

LEAST_VARIANCE = 1e-5


def instance_moments(context: Float[ArrayLike, "*windows rows obs"]) -> tuple[Any, Any]:
    """Each channel's mean and deviation over a context, shaped to broadcast over rows."""
    rows: Any = context
    variance = rows.var(axis=-2, keepdims=True)
    return rows.mean(axis=-2, keepdims=True), (variance + LEAST_VARIANCE) ** 0.5
