"""What ``fmrl robustness`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import GoalConfig, Out
from fmrl_jax.imitation.settings import RobustnessSettings


@dataclass(frozen=True)
class RobustnessConfig(RobustnessSettings, GoalConfig):
    """Measure a policy under frequency removal and natural changes, or under noise."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by train or imitate."""
    _: KW_ONLY
    run: int | None = None
    """Only this one of the folder's runs."""
    task: Annotated[str | None, arg(metavar="TASK")] = None
    """The task to play; by default the one it learned in, unless that is your own Env."""
    network: Annotated[str | None, arg(metavar="MODULE:NAME")] = None
    """MODULE:NAME of the network in the policy's model, if that is your own."""
    changes: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    vision_model: Annotated[str, arg(metavar="ID")] = RobustnessSettings.vision_model
    seed: int = 0
    """The seed of the episodes."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """At most this long between checkpoints, if a measurement takes less."""
