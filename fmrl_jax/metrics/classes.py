"""How well probabilities tell classes apart. On the host only."""

import numpy as np
from jaxtyping import Float, Int


def auc(scores: Float[np.ndarray, "rows classes"], labels: Int[np.ndarray, " rows"]) -> float:
    """The area under the ROC curve of each class that occurs against the rest, averaged.

    It is NaN if only one occurs.

    >>> auc(np.array([[0.9, 0.1], [0.4, 0.6], [0.5, 0.5]]), np.array([0, 0, 1]))
    0.5
    """
    areas = []
    for label in np.unique(labels):
        own, others = scores[labels == label, label], np.sort(scores[labels != label, label])
        if len(others):
            beaten = sum(np.searchsorted(others, own, side) for side in ("left", "right"))  # type: ignore[call-overload]
            areas.append(np.mean(beaten) / 2 / len(others))
    return float(np.mean(areas)) if areas else np.nan
