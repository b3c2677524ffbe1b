"""How sure a mean over a few seeds is."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

RESAMPLES = 2000


def mean_interval(values: Any, level: float = 0.95) -> tuple[Any, Any]:
    """Student's interval for the mean along the first axis, which needs two values or more.

    >>> [round(float(end), 2) for end in mean_interval([1.0, 2.0, 3.0])]
    [-0.48, 4.48]
    """
    values = np.asarray(values, float)
    count, mean = len(values), values.mean(axis=0)
    reach = stdtrit(count - 1, (1 + level) / 2) * values.std(axis=0, ddof=1) / count**0.5
    return mean - reach, mean + reach


def interquartile_mean(values: Any) -> Any:
    """The mean along the last axis, without the lowest and the highest quarter, rounded down.

    >>> float(interquartile_mean([100.0, 2.0, 3.0, -50.0]))
    2.5
    """
    ordered = np.sort(values)
    quarter = ordered.shape[-1] // 4
    return ordered[..., quarter : ordered.shape[-1] - quarter].mean(axis=-1)


def interquartile_interval(values: Any, level: float = 0.95) -> tuple[float, float]:
    """Its percentile bootstrap (Agarwal et al. 2021). Under ten values or so, it is too narrow."""
    random, shape = np.random.default_rng(0), (RESAMPLES // 20, len(values))
    means = [interquartile_mean(random.choice(values, shape)) for _ in range(20)]  # Bounds memory.
    lower, upper = np.quantile(means, [(1 - level) / 2, (1 + level) / 2])
    return float(lower), float(upper)
