"""What ``fmrl robustness`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import GoalConfig, Out
from fmrl_jax.imitation.settings import RobustnessSettings


@dataclass(frozen=True)
class RobustnessConfig(RobustnessSettings, GoalConfig):
    """Measure how much return a policy loses to removed frequencies, changed images or noise."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by train or imitate."""
    _: KW_ONLY
    run: int | None = None
    """Measure only this one of the folder's runs, counting from 0. By default all."""
    task: Annotated[str | None, arg(metavar="TASK")] = None
    """The task to play; by default the one that the policy was trained on. Your own Env must be
    named again."""
    network: Annotated[str | None, arg(metavar="MODULE:NAME")] = None
    """The network of the policy's model, if it is your own. A folder stores no code, so name it
    again."""
    changes: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    vision_model: Annotated[str, arg(metavar="ID")] = RobustnessSettings.vision_model
    seed: int = 0
    """The seed of the episodes."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """The longest time between checkpoints, unless one measurement takes longer."""
