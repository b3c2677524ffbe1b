"""World models that learn from their context alone: pretrained ones and fitted ones."""

from fmrl_jax.incontext.baselines import ContextLinear, ContextMean, Persistence
from fmrl_jax.incontext.bound import return_bound
from fmrl_jax.incontext.dicl import DICL, Forecaster
from fmrl_jax.incontext.kernel import ContextKernel
from fmrl_jax.incontext.returns import forecast_rewards
from fmrl_jax.incontext.series import TSFM, Hybrid

__all__ = [
    "DICL",
    "TSFM",
    "ContextKernel",
    "ContextLinear",
    "ContextMean",
    "Forecaster",
    "Hybrid",
    "Persistence",
    "forecast_rewards",
    "return_bound",
]
