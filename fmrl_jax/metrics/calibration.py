"""Whether forecasts are as sure as they should be (Benechehab 2026, section 2.2.3).

A truth's rank among S samples places its probability integral transform (PIT) within a span of
1 / (S + 1), wider where there are ties. Spreading it evenly over that span makes the PIT of a
calibrated forecast exactly uniform for any S, with no random draw.
"""

from collections.abc import Sequence
from typing import Any

from jaxtyping import ArrayLike, Float, Real

from fmrl_jax.metrics.accuracy import Values

LEVELS = tuple(level / 100 for level in range(1, 100))


def pit(
    samples: Real[Values, "samples ..."], targets: Real[ArrayLike, "..."]
) -> Float[Values, "2 ..."]:
    """The probability integral transform of each target, which the other measures take.

    Args:
        samples: ``[samples, ...]``.
        targets: ``[...]``.

    Returns:
        ``[2, ...]``: the lower and the upper end of the span in which the transform lies.
    """
    xp: Any = samples.__array_namespace__()
    ranks = xp.stack([(samples < targets).sum(axis=0), (samples <= targets).sum(axis=0) + 1])
    return ranks.astype(xp.float32) / (len(samples) + 1)


def reliability(
    pits: Float[Values, "2 rows ..."], levels: Sequence[float] = LEVELS
) -> Float[Values, "levels ..."]:
    """The share of truths below each quantile level.

    Args:
        pits: From ``pit``, ``[2, rows, ...]``. The shares are over the rows.
        levels: The quantile levels; by default 1% to 99%.

    Returns:
        ``[levels, ...]``, which equals the levels for a calibrated forecast.
    """
    xp: Any = pits.__array_namespace__()
    low, high = pits
    slope = 1 / (high - low)
    return xp.stack(
        [xp.clip((level - low) * slope, 0, 1).mean(axis=0, dtype=float) for level in levels]
    )


def coverage(pits: Float[Values, "2 rows ..."], level: float = 0.9) -> Float[ArrayLike, "..."]:
    """The share of truths inside the central interval.

    Args:
        pits: From ``pit``, ``[2, rows, ...]``. The share is over the rows.
        level: The probability that the interval claims to hold.

    Returns:
        ``[...]``, from 0 to 1.
    """
    below = reliability(pits, ((1 - level) / 2, (1 + level) / 2))
    return below[1] - below[0]


def ks(pits: Float[Values, "2 rows ..."]) -> Float[ArrayLike, "..."]:
    """The two-sided Kolmogorov-Smirnov distance from uniform, at the levels 1% to 99%.

    Args:
        pits: From ``pit``, ``[2, rows, ...]``. The distribution is over the rows.

    Returns:
        ``[...]``, from 0 for a calibrated forecast to 1.
    """
    return _distances(pits).max(axis=0)


def ece(pits: Float[Values, "2 rows ..."]) -> Float[ArrayLike, "..."]:
    """The mean distance between nominal and observed shares, at the levels 1% to 99%.

    Args:
        pits: From ``pit``, ``[2, rows, ...]``. The shares are over the rows.

    Returns:
        ``[...]``, from 0 for a calibrated forecast to 0.5.
    """
    return _distances(pits).mean(axis=0)


def _distances(pits: Float[Values, "2 rows ..."]) -> Values:
    xp: Any = pits.__array_namespace__()
    return xp.abs(reliability(pits).T - xp.asarray(LEVELS)).T
