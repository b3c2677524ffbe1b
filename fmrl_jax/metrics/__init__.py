"""Accuracy and calibration of forecasts, and scores across tasks.

The first two take NumPy or JAX arrays, and return the same. The last are computed in NumPy.
"""

from fmrl_jax.metrics.accuracy import crps, r2
from fmrl_jax.metrics.aggregates import (
    Estimate,
    iqm,
    normalise_scores,
    performance_profile,
    probability_of_improvement,
)
from fmrl_jax.metrics.calibration import coverage, ece, ks, pit, reliability

__all__ = [
    "Estimate",
    "coverage",
    "crps",
    "ece",
    "iqm",
    "ks",
    "normalise_scores",
    "performance_profile",
    "pit",
    "probability_of_improvement",
    "r2",
    "reliability",
]
