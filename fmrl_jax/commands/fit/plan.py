"""The runs and the plan of ``fmrl fit``."""

from fmrl_jax.commands.common.sources import Sources
from fmrl_jax.commands.fit.config import FitConfig
from fmrl_jax.commands.sweeps.points import plan_grid, read_points
from fmrl_jax.dynamics.plan import LONGEST_GATED as LONGEST_GATED
from fmrl_jax.dynamics.plan import Plan, plan_fit, run_hparams
from fmrl_jax.dynamics.plan import loss_hparams as loss_hparams
from fmrl_jax.runs.sweeps import Run

SWEPT = ("beta", "entropy", "learning_rate", "weight_decay")


def plan_runs(config: FitConfig) -> list[Run]:
    """The seeds crossed with the sweep."""
    return plan_grid(config, run_hparams(config, read_points(config)[0]), SWEPT)


def make_plan(config: FitConfig, sources: Sources, runs: int = 1) -> Plan:
    return plan_fit(config, sources.data, sources.test, runs=runs, label=sources.label)
