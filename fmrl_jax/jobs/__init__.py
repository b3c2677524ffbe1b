"""Each command as a function: a config goes in, and the result object comes out."""

from typing import TYPE_CHECKING

from fmrl_jax.jobs.bench_config import BenchConfig
from fmrl_jax.jobs.configs import (
    CollectConfig,
    CompareConfig,
    EvaluateConfig,
    FitConfig,
    PredictConfig,
    ReportConfig,
)
from fmrl_jax.jobs.forecast_config import ForecastConfig
from fmrl_jax.jobs.imitation_configs import ImitateConfig, RobustnessConfig
from fmrl_jax.jobs.reward_configs import FinetuneConfig, RewardConfig
from fmrl_jax.jobs.train_configs import (
    DiclSacConfig,
    DqnConfig,
    MbpoConfig,
    MpcConfig,
    OfflineConfig,
    PetsConfig,
    SacConfig,
)
from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.jobs.benching import bench
    from fmrl_jax.jobs.collecting import collect
    from fmrl_jax.jobs.comparing import compare
    from fmrl_jax.jobs.disturbing import robustness
    from fmrl_jax.jobs.evaluating import evaluate
    from fmrl_jax.jobs.finetuning import finetune
    from fmrl_jax.jobs.fitting import fit
    from fmrl_jax.jobs.forecasting import forecast
    from fmrl_jax.jobs.imitating import imitate
    from fmrl_jax.jobs.predicting import predict
    from fmrl_jax.jobs.reporting import report
    from fmrl_jax.jobs.rewarding import reward
    from fmrl_jax.jobs.training import train

__all__ = [
    "BenchConfig",
    "CollectConfig",
    "CompareConfig",
    "DiclSacConfig",
    "DqnConfig",
    "EvaluateConfig",
    "FinetuneConfig",
    "FitConfig",
    "ForecastConfig",
    "ImitateConfig",
    "MbpoConfig",
    "MpcConfig",
    "OfflineConfig",
    "PetsConfig",
    "PredictConfig",
    "ReportConfig",
    "RewardConfig",
    "RobustnessConfig",
    "SacConfig",
    "bench",
    "collect",
    "compare",
    "evaluate",
    "finetune",
    "fit",
    "forecast",
    "imitate",
    "predict",
    "report",
    "reward",
    "robustness",
    "train",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "bench": "benching",
        "collect": "collecting",
        "compare": "comparing",
        "evaluate": "evaluating",
        "finetune": "finetuning",
        "fit": "fitting",
        "forecast": "forecasting",
        "imitate": "imitating",
        "predict": "predicting",
        "report": "reporting",
        "reward": "rewarding",
        "robustness": "disturbing",
        "train": "training",
    },
)
