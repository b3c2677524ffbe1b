"""AdaPTS: a learned map of the channels around a frozen forecaster of single series."""

from fmrl_jax.adapters.adapter import Adapter, Design
from fmrl_jax.adapters.forecaster import Adapted, SeriesForecaster
from fmrl_jax.adapters.learner import AdapterLearner
from fmrl_jax.adapters.training_data import SeriesData

__all__ = [
    "Adapted",
    "Adapter",
    "AdapterLearner",
    "Design",
    "SeriesData",
    "SeriesForecaster",
]
