"""Whether forecasts are as sure as they should be (Benechehab 2026, section 2.2.3).

A truth's rank among S samples places its probability integral transform (PIT) within a span of
1 / (S + 1), wider where there are ties. Spreading it evenly over that span makes the PIT of a
calibrated forecast exactly uniform for any S, with no random draw.
"""

from collections.abc import Sequence
from typing import Any

from jaxtyping import ArrayLike, Float

LEVELS = tuple(level / 100 for level in range(1, 100))


def pit(samples: Any, targets: Any) -> Float[ArrayLike, "2 ..."]:
    """The lower and the upper end of each target's PIT, from ``[samples, ...]``."""
    xp = samples.__array_namespace__()
    ranks = xp.stack([(samples < targets).sum(axis=0), (samples <= targets).sum(axis=0) + 1])
    return ranks.astype(xp.float32) / (len(samples) + 1)


def reliability(pits: Any, levels: Sequence[float] = LEVELS) -> Float[ArrayLike, "levels ..."]:
    """The share of truths below each quantile level, over the first axis of the targets."""
    xp, (low, high) = pits.__array_namespace__(), pits
    slope = 1 / (high - low)
    return xp.stack(
        [xp.clip((level - low) * slope, 0, 1).mean(axis=0, dtype=float) for level in levels]
    )


def coverage(pits: Any, level: float = 0.9) -> Float[ArrayLike, "..."]:
    """The share of truths inside the central interval, over the first axis of the targets."""
    below: Any = reliability(pits, ((1 - level) / 2, (1 + level) / 2))
    return below[1] - below[0]


def ks(pits: Any) -> Float[ArrayLike, "..."]:
    """The two-sided Kolmogorov-Smirnov distance from uniform, at the levels 1% to 99%."""
    return _distances(pits).max(axis=0)


def ece(pits: Any) -> Float[ArrayLike, "..."]:
    """The mean distance between nominal and observed shares, at the levels 1% to 99%."""
    return _distances(pits).mean(axis=0)


def _distances(pits: Any) -> Any:
    xp = pits.__array_namespace__()
    observed: Any = reliability(pits)
    return xp.abs(observed.T - xp.asarray(LEVELS)).T
