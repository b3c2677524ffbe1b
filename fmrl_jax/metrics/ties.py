"""Whether two models' errors on the same data differ by more than noise."""

import numpy as np
from jaxtyping import Float

from fmrl_jax.metrics.intervals import mean_interval

FEWEST_BLOCKS, MOST_BLOCKS = 4, 16
SMALL = 0.02
"""Mean errors that differ by less than this share are a tie, however steadily they differ."""


def block_means(errors: Float[np.ndarray, " cases"], blocks: int) -> Float[np.ndarray, " blocks"]:
    """The means of successive blocks: about so many, but from 4 to 16."""
    count = min(int(np.clip(blocks, FEWEST_BLOCKS, MOST_BLOCKS)), len(errors))
    return np.array([part.mean(dtype=float) for part in np.array_split(errors, count)])


def is_tie(
    ours: Float[np.ndarray, " cases"],
    theirs: Float[np.ndarray, " cases"],
    blocks: int = MOST_BLOCKS,
) -> bool:
    """Compare errors of the same cases, which lie in the order of time and are not negative.

    Neighbouring cases are alike, so they are averaged in about so many ``blocks``. It is a tie
    unless the 95% interval of the blocks' log ratio lies wholly on the side of the overall one.

    >>> wave = 2 + np.sin(np.arange(400) / 20)
    >>> is_tie(wave, 1.5 * wave), is_tie(wave, wave[::-1] + 0.1)
    (False, True)
    """
    overall = np.log((ours.mean() + 1e-30) / (theirs.mean() + 1e-30))
    if len(ours) < 2 or not abs(overall) >= SMALL:
        return True
    ratios = (block_means(ours, blocks) + 1e-30) / (block_means(theirs, blocks) + 1e-30)
    low, high = mean_interval(np.log(ratios))
    return bool(high >= 0 if overall < 0 else low <= 0)
