"""AdaPTS: a learned map of the channels around a frozen forecaster of single series."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.adapters.adapter import Adapter, Design
    from fmrl_jax.adapters.drift import adapt_intervals
    from fmrl_jax.adapters.forecaster import Adapted, SeriesForecaster
    from fmrl_jax.adapters.learner import AdapterLearner
    from fmrl_jax.adapters.recipe import fit_forecaster, score_forecaster
    from fmrl_jax.adapters.settings import ForecastSettings
    from fmrl_jax.adapters.training_data import SeriesData

__all__ = [
    "Adapted",
    "Adapter",
    "AdapterLearner",
    "Design",
    "ForecastSettings",
    "SeriesData",
    "SeriesForecaster",
    "adapt_intervals",
    "fit_forecaster",
    "score_forecaster",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Adapted": "forecaster",
        "Adapter": "adapter",
        "AdapterLearner": "learner",
        "Design": "adapter",
        "ForecastSettings": "settings",
        "SeriesData": "training_data",
        "SeriesForecaster": "forecaster",
        "adapt_intervals": "drift",
        "fit_forecaster": "recipe",
        "score_forecaster": "recipe",
    },
)
