"""How close forecasts come."""

from typing import Any

from jaxtyping import ArrayLike, Float


def r2(predictions: Any, targets: Any) -> Float[ArrayLike, "..."]:
    """The share of the targets' variance along the first axis that the predictions explain.

    For ``[windows, horizon, obs]`` that is one figure for each step and dimension. It is NaN where
    the targets do not vary.

    Examples:
        >>> import numpy as np
        >>> float(r2(np.array([1.0, 2.0]), np.array([0.0, 2.0])))
        0.5
    """
    xp = targets.__array_namespace__()
    varying = targets.max(axis=0) > targets.min(axis=0)
    error = ((predictions - targets) ** 2).mean(axis=0)
    return xp.where(varying, 1 - error / xp.where(varying, targets.var(axis=0), 1), xp.nan)


def crps(samples: Any, targets: Any) -> Float[ArrayLike, "..."]:
    """The continuous ranked probability score of ``[samples, ...]``, for each target.

    This is the fair form: its expectation does not depend on the number of samples.
    """
    xp, count = samples.__array_namespace__(), len(samples)
    errors = xp.sort(xp.moveaxis(samples - targets, 0, -1), axis=-1)
    # Among sorted samples, the sum of all pairwise distances is linear in them.
    ranks = xp.arange(1 - count, count, 2, dtype=errors.dtype)
    return xp.abs(errors).mean(axis=-1) - (errors * ranks).sum(axis=-1) / max(count**2 - count, 1)
