"""Accuracy and calibration of forecasts. NumPy arrays stay on the host; JAX arrays may be traced."""

from fmrl_jax.metrics.accuracy import crps, r2
from fmrl_jax.metrics.calibration import coverage, ece, ks, pit, reliability

__all__ = ["coverage", "crps", "ece", "ks", "pit", "r2", "reliability"]
