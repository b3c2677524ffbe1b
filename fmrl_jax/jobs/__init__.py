"""Each command as a function: a config goes in, and the result object comes out."""

from typing import TYPE_CHECKING

from fmrl_jax.jobs.configs import (
    CollectConfig,
    CompareConfig,
    EvaluateConfig,
    FitConfig,
    PredictConfig,
)
from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.jobs.collecting import collect
    from fmrl_jax.jobs.comparing import compare
    from fmrl_jax.jobs.evaluating import evaluate
    from fmrl_jax.jobs.fitting import fit
    from fmrl_jax.jobs.predicting import predict

__all__ = [
    "CollectConfig",
    "CompareConfig",
    "EvaluateConfig",
    "FitConfig",
    "PredictConfig",
    "collect",
    "compare",
    "evaluate",
    "fit",
    "predict",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "collect": "collecting",
        "compare": "comparing",
        "evaluate": "evaluating",
        "fit": "fitting",
        "predict": "predicting",
    },
)
