"""What ``fmrl reward`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Names, Out, SweepConfig
from fmrl_jax.rewards.settings import RewardSettings


@dataclass(frozen=True)
class RewardConfig(RewardSettings, SweepConfig):
    """Learn a reward from a table of right answers, and train on it by policy gradient."""

    file: Annotated[Positional[Path | None], arg(metavar="FILE")] = None
    """A table (CSV, Parquet, .xlsx, .mat) with one example in each row."""
    _: KW_ONLY
    target: Names = RewardSettings.target
    drop: Names = RewardSettings.drop
    split: Annotated[tuple[float, float, float], arg(metavar="TRAIN VALIDATION TEST")] = (
        RewardSettings.split
    )
    seeds: int = 1
    """How many seeds to run side by side."""
    sweep: Annotated[tuple[str, ...], arg(metavar="NAME=V1,V2 [...]")] = ()
    """Try several values of other settings, such as learning_rate=0.01,0.003, or give a TOML file
    with a grid or a random search. Each combination runs with every seed."""
    out: Out = None
    """The run folder. The same command again resumes it, and adds any further seeds or swept
    values. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """The longest time between checkpoints."""
