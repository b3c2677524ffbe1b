"""World models that learn from their context alone: pretrained ones and fitted ones."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.incontext.baselines import ContextLinear, ContextMean, Persistence
    from fmrl_jax.incontext.bound import return_bound
    from fmrl_jax.incontext.comparison import compare_models
    from fmrl_jax.incontext.dicl import DICL, Forecaster
    from fmrl_jax.incontext.evaluation import estimate_return
    from fmrl_jax.incontext.kernel import ContextKernel
    from fmrl_jax.incontext.named import ModelRequest, make_world_model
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
    "ModelRequest",
    "Persistence",
    "compare_models",
    "estimate_return",
    "forecast_rewards",
    "make_world_model",
    "return_bound",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "DICL": "dicl",
        "TSFM": "series",
        "ContextKernel": "kernel",
        "ContextLinear": "baselines",
        "ContextMean": "baselines",
        "Forecaster": "dicl",
        "Hybrid": "series",
        "ModelRequest": "named",
        "Persistence": "baselines",
        "compare_models": "comparison",
        "estimate_return": "evaluation",
        "forecast_rewards": "returns",
        "make_world_model": "named",
        "return_bound": "bound",
    },
)
