"""What ``fmrl fit`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import arg

from fmrl_jax.commands.common.config import Out, SourceConfig, SweepConfig
from fmrl_jax.dynamics.settings import FitSettings


@dataclass(frozen=True)
class FitConfig(FitSettings, SweepConfig, SourceConfig):
    """Learn a dynamics model of a task or of recordings, and score it against baselines."""

    _: KW_ONLY
    test: Annotated[tuple[str, ...], arg(metavar="FILE [FILE ...]")] = ()
    """Held-out recordings to score on, in place of a fifth of the sources."""
    stream: bool = False
    """Train on ever fresh episodes of the task, simulated in the same program. The collected ones
    then only set the scales, choose, calibrate and score, and `num_envs` is each member's (128)."""
    init: Annotated[str | None, arg(metavar="RUN")] = None
    """A run of fit to train on from. Validation chooses between its model as it is, a partial and a
    full adaptation, and scratch. Columns that you do not name are the model's."""
    init_map: Annotated[tuple[str, ...], arg(metavar="MODEL=DATA [...]")] = ()
    """The data's name for each of that model's columns that has another."""
    seed: int = 0
    """The first seed of training."""
    seeds: int = 1
    """How many seeds to run side by side."""
    sweep: Annotated[tuple[str, ...], arg(metavar="NAME=V1,V2 [...]")] = ()
    """A grid over any other settings, or a TOML file with a grid or a random search. It is crossed
    with the seeds."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """At most this long between checkpoints."""
