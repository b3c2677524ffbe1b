"""Each command as a function: a config goes in, and the result object comes out."""

from typing import TYPE_CHECKING

from fmrl_jax.jobs.configs import CollectConfig, FitConfig, PredictConfig
from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.jobs.collecting import collect
    from fmrl_jax.jobs.fitting import fit
    from fmrl_jax.jobs.predicting import predict

__all__ = ["CollectConfig", "FitConfig", "PredictConfig", "collect", "fit", "predict"]
__getattr__ = lazy_exports(
    __name__, {"collect": "collecting", "fit": "fitting", "predict": "predicting"}
)
