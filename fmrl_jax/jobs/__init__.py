"""Each command as a function: a config goes in, and the result object comes out."""

from typing import TYPE_CHECKING

from fmrl_jax.commands.bench.config import BenchConfig
from fmrl_jax.commands.collect.config import CollectConfig
from fmrl_jax.commands.compare.config import CompareConfig
from fmrl_jax.commands.control.config import ControlConfig
from fmrl_jax.commands.evaluate.config import EvaluateConfig
from fmrl_jax.commands.export.config import ExportConfig
from fmrl_jax.commands.finetune.config import FinetuneConfig
from fmrl_jax.commands.fit.config import FitConfig
from fmrl_jax.commands.forecast.config import ForecastConfig
from fmrl_jax.commands.imitate.config import ImitateConfig
from fmrl_jax.commands.predict.config import PredictConfig
from fmrl_jax.commands.render.config import RenderConfig
from fmrl_jax.commands.report.config import ReportConfig
from fmrl_jax.commands.reward.config import RewardConfig
from fmrl_jax.commands.robustness.config import RobustnessConfig
from fmrl_jax.commands.train.config import (
    DiclSacConfig,
    DqnConfig,
    MbpoConfig,
    MpcConfig,
    OfflineConfig,
    PetsConfig,
    PpoConfig,
    SacConfig,
    TdmpcConfig,
)
from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.commands.bench.run import bench
    from fmrl_jax.commands.collect.run import collect
    from fmrl_jax.commands.compare.run import compare
    from fmrl_jax.commands.control.run import control
    from fmrl_jax.commands.evaluate.run import evaluate
    from fmrl_jax.commands.export.run import export
    from fmrl_jax.commands.finetune.run import finetune
    from fmrl_jax.commands.fit.run import fit
    from fmrl_jax.commands.forecast.run import forecast
    from fmrl_jax.commands.imitate.run import imitate
    from fmrl_jax.commands.predict.run import predict
    from fmrl_jax.commands.render.run import render
    from fmrl_jax.commands.report.run import report
    from fmrl_jax.commands.reward.run import reward
    from fmrl_jax.commands.robustness.run import robustness
    from fmrl_jax.commands.train.run import train

__all__ = [
    "BenchConfig",
    "CollectConfig",
    "CompareConfig",
    "ControlConfig",
    "DiclSacConfig",
    "DqnConfig",
    "EvaluateConfig",
    "ExportConfig",
    "FinetuneConfig",
    "FitConfig",
    "ForecastConfig",
    "ImitateConfig",
    "MbpoConfig",
    "MpcConfig",
    "OfflineConfig",
    "PetsConfig",
    "PpoConfig",
    "PredictConfig",
    "RenderConfig",
    "ReportConfig",
    "RewardConfig",
    "RobustnessConfig",
    "SacConfig",
    "TdmpcConfig",
    "bench",
    "collect",
    "compare",
    "control",
    "evaluate",
    "export",
    "finetune",
    "fit",
    "forecast",
    "imitate",
    "predict",
    "render",
    "report",
    "reward",
    "robustness",
    "train",
]
__getattr__ = lazy_exports(
    "fmrl_jax", {name: f"commands.{name}.run" for name in __all__ if name.islower()}
)
