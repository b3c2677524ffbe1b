"""How sure a mean over a few seeds is."""

from typing import Any

import numpy as np
from scipy.special import stdtrit


def mean_interval(values: Any, level: float = 0.95) -> tuple[Any, Any]:
    """Student's interval for the mean along the first axis, which needs two values or more.

    >>> [round(float(end), 2) for end in mean_interval([1.0, 2.0, 3.0])]
    [-0.48, 4.48]
    """
    values = np.asarray(values, float)
    count, mean = len(values), values.mean(axis=0)
    reach = stdtrit(count - 1, (1 + level) / 2) * values.std(axis=0, ddof=1) / count**0.5
    return mean - reach, mean + reach
