"""What ``fmrl render`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Function, GoalConfig, Out


@dataclass(frozen=True)
class RenderConfig(GoalConfig):
    """Make a video of a policy, or of a model's forecast beside the truth."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by train, imitate or fit."""
    _: KW_ONLY
    run: int = 0
    """Which of the folder's runs to use, counting from 0."""
    task: Annotated[str | None, arg(metavar="TASK")] = None
    """The task to show; by default the one that the run was trained on."""
    network: Function = None
    """The model's network, if it is your own. A folder stores no code, so name it again."""
    steps: int | None = None
    """The most steps to show; by default a policy's whole episode, or the horizon of the fit."""
    width: int = 480
    """The video's width in pixels."""
    height: int = 368
    """The video's height in pixels."""
    camera: int | None = None
    """The number of a camera in the MuJoCo model, or -1 for a view of the whole. By default the
    first, if there is one."""
    seed: int = 0
    """The seed of the episode."""
    out: Out = None
    """The .mp4 or .gif file to write. By default in a new folder under runs/."""
