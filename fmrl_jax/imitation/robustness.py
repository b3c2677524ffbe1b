"""What a change to its observations costs a policy."""

from typing import Any

import numpy as np


def impact(clean: Any, changed: Any, random: Any) -> Any:
    """The share of a policy's lead over random actions that a change costs; NaN without a lead.

    The paper divides by the clean return, which turns the sign where that is negative.

    Examples:
        >>> float(impact(-5.0, -13.0, -21.0))
        0.5
    """
    return (clean - changed) / np.where(clean > random, clean - random, np.nan)
