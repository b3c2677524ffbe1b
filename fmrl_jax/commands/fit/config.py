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
    """Keep simulating new episodes of the task while training. The collected episodes then serve
    only scaling, selection, calibration and scoring, and `num_envs` counts each member's
    environments (128 on a CPU)."""
    init: Annotated[str | None, arg(metavar="RUN")] = None
    """Start from the model in this run folder of fit. Validation chooses between that model
    unchanged, partly or fully fine-tuned, and one trained from scratch. The column flags default to
    that model's."""
    init_map: Annotated[tuple[str, ...], arg(metavar="MODEL=DATA [...]")] = ()
    """With `init`: pairs of the model's and the data's names, for columns whose names differ."""
    seed: int = 0
    """The first seed of training."""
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
