"""Accuracy and calibration of forecasts. They take NumPy or JAX arrays, and return the same."""

from fmrl_jax.metrics.accuracy import crps, r2
from fmrl_jax.metrics.calibration import coverage, ece, ks, pit, reliability

__all__ = ["coverage", "crps", "ece", "ks", "pit", "r2", "reliability"]
