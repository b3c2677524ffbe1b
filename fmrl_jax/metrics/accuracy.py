"""How close forecasts come."""

from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real

Values: TypeAlias = Array | np.ndarray
"""A NumPy or a JAX array. The result is of the same kind."""


def r2(
    predictions: Real[ArrayLike, "..."], targets: Real[Values, "rows ..."]
) -> Float[ArrayLike, "..."]:
    """The share of the targets' variance along the first axis that the predictions explain.

    Args:
        predictions: In the shape of the targets.
        targets: ``[rows, ...]``, such as ``[windows, horizon, obs]``.

    Returns:
        One figure for each of ``[...]``. It is NaN where the targets do not vary.

    Examples:
        >>> import numpy as np
        >>> float(r2(np.array([1.0, 2.0]), np.array([0.0, 2.0])))
        0.5
    """
    xp: Any = targets.__array_namespace__()
    varying = targets.max(axis=0) > targets.min(axis=0)
    error = ((predictions - targets) ** 2).mean(axis=0)
    return xp.where(varying, 1 - error / xp.where(varying, targets.var(axis=0), 1), xp.nan)


def crps(
    samples: Real[Values, "samples ..."], targets: Real[ArrayLike, "..."]
) -> Float[ArrayLike, "..."]:
    """The continuous ranked probability score of each target.

    This is the fair form: its expectation does not depend on the number of samples.

    Args:
        samples: ``[samples, ...]``.
        targets: ``[...]``.

    Returns:
        ``[...]``, in the targets' units. Lower is better.
    """
    xp: Any = samples.__array_namespace__()
    count = len(samples)
    errors = xp.sort(xp.moveaxis(samples - targets, 0, -1), axis=-1)
    # Among sorted samples, the sum of all pairwise distances is linear in them.
    ranks = xp.arange(1 - count, count, 2, dtype=errors.dtype)
    return xp.abs(errors).mean(axis=-1) - (errors * ranks).sum(axis=-1) / max(count**2 - count, 1)
