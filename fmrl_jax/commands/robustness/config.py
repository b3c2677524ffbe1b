"""What ``fmrl robustness`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import GoalConfig, Out


@dataclass(frozen=True)
class RobustnessConfig(GoalConfig):
    """Measure a policy under frequency removal and natural changes, or under noise."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by train or imitate."""
    _: KW_ONLY
    run: int | None = None
    """Only this one of the folder's runs."""
    task: Annotated[str | None, arg(metavar="TASK")] = None
    """The task to play; by default the one it learned in."""
    episodes: int = 10
    """Episodes for each measurement. They start alike in all."""
    changes: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    """Only some of frequency, brightness, contrast, blur, shift, rotation and compression, which
    change images; or noise, which changes vectors."""
    frequencies: tuple[int, ...] = ()
    """Only these frequencies, in cycles for each image."""
    mask: Literal["corners", "band"] = "corners"
    """Which waves count as one frequency, as in imitate."""
    vision_model: Annotated[str, arg(metavar="ID")] = "timm/resnet18.a1_in1k"
    """The ResNet whose features give the perceptual distance, or none."""
    seed: int = 0
    """The seed of the episodes."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """At most this long between checkpoints, if a measurement takes less."""
