"""The one runner: sweeps, sharding, checkpoints and logs."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.runs.protocols import HasMemberAxes, NamesHparams, Resumes, Validates
    from fmrl_jax.runs.runner import Evaluation, Training, train
    from fmrl_jax.runs.sweeps import Run, grid
    from fmrl_jax.runs.trainer import Trainer

__all__ = [
    "Evaluation",
    "HasMemberAxes",
    "NamesHparams",
    "Resumes",
    "Run",
    "Trainer",
    "Training",
    "Validates",
    "grid",
    "train",
]
__getattr__ = lazy_exports(
    __name__,
    dict.fromkeys(__all__, "protocols")
    | {
        "Evaluation": "runner",
        "Run": "sweeps",
        "Trainer": "trainer",
        "Training": "runner",
        "grid": "sweeps",
        "train": "runner",
    },
)
