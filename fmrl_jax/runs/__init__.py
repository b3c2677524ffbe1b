"""The one runner: sweeps, sharding, checkpoints and logs."""

from typing import TYPE_CHECKING

from fmrl_jax.lazy import lazy_exports

if TYPE_CHECKING:
    from fmrl_jax.runs.runner import Training, train
    from fmrl_jax.runs.sweeps import Run, grid
    from fmrl_jax.runs.trainer import Trainer

__all__ = ["Run", "Trainer", "Training", "grid", "train"]
__getattr__ = lazy_exports(
    __name__,
    {
        "Run": "sweeps",
        "Trainer": "trainer",
        "Training": "runner",
        "grid": "sweeps",
        "train": "runner",
    },
)
