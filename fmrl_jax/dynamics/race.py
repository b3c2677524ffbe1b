"""When a candidate is so far behind one that has finished that it may stop."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

STAGES = 20
_SHARES = np.arange(1, STAGES + 1) / STAGES
_BESIDE = np.where(_SHARES < 0.35, np.inf, np.interp(_SHARES, [0.35, 0.6], [3.0, 1.2]))
"""The margin over a rival with the same schedule, at the same stage of its own training."""
_AFTER = np.where(_SHARES < 0.25, np.inf, 10 ** np.interp(_SHARES, [0.25, 0.75], [1.5, 0.5]))
"""The margin over the final error of any rival."""


@dataclass(frozen=True)
class Rival:
    """A finished candidate of the same run."""

    error: float
    """The validation MSE of its mean forecast."""
    course: np.ndarray | None
    """Its members' best MSE by each stage, or None if its schedule is another than ours."""
    drift: float = 1.0
    """Where free runs count too: the MSE of its own, as a multiple of ``error``."""


def course_of(steps: np.ndarray, errors: np.ndarray, total: int) -> np.ndarray:
    """The errors that were logged at these steps, at each of the stages."""
    return np.interp(_SHARES, steps / total, np.fmin.accumulate(errors))


def bar(rivals: Iterable[Rival]) -> np.ndarray:
    """The validation error at each stage that some member must be under, for training to go on."""
    bars = [np.full(STAGES, np.inf)]
    for rival in rivals:
        # The choice is by the product of both errors, and a candidate's may yet be equal.
        slack = np.sqrt(max(rival.drift, 1))
        bars.append(_AFTER * slack * max(rival.error, 1e-30))
        if rival.course is not None:
            bars.append(_BESIDE * slack * np.maximum(rival.course, 1e-30))
    found = np.fmin.reduce(bars)
    found[-3:] = np.inf  # So near its end, a candidate may as well finish and be scored.
    return found.astype(np.float32)
