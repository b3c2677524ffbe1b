"""What ``fmrl render`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Function, GoalConfig, Out


@dataclass(frozen=True)
class RenderConfig(GoalConfig):
    """Film a policy, or a model's forecast beside the truth."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by train, imitate or fit."""
    _: KW_ONLY
    run: int = 0
    """Which of the folder's runs."""
    task: Annotated[str | None, arg(metavar="TASK")] = None
    """The task to film; by default the one that the run learned in."""
    network: Function = None
    """MODULE:NAME of the model's network, if that is your own."""
    steps: int | None = None
    """At most so many steps: by default a policy's whole episode, or the horizon of the fit."""
    width: int = 480
    """Of each picture, in pixels."""
    height: int = 368
    """The same for its height."""
    camera: int | None = None
    """The number of a camera in the MuJoCo model, or -1 for a view of the whole. By default the
    first, if there is one."""
    seed: int = 0
    """The seed of the episode."""
    out: Out = None
    """The .mp4 or .gif file to write. By default in a new folder under runs/."""
