"""World models that learn from their context alone: vICL, DICL and simple baselines."""

from fmrl_jax.incontext.baselines import ContextLinear, ContextMean, Persistence
from fmrl_jax.incontext.bound import return_bound
from fmrl_jax.incontext.dicl import DICL, Forecaster
from fmrl_jax.incontext.returns import forecast_rewards

__all__ = [
    "DICL",
    "ContextLinear",
    "ContextMean",
    "Forecaster",
    "Persistence",
    "forecast_rewards",
    "return_bound",
]
