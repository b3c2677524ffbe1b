"""What ``fmrl control`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Function, Out
from fmrl_jax.planning.settings import TrackingSettings


@dataclass(frozen=True)
class ControlConfig(TrackingSettings):
    """Make a controller that holds a fitted model's columns at set points."""

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by fit, or such a model stored by fmrl_jax.save."""
    _: KW_ONLY
    run: int = 0
    """Which of the folder's runs to use, counting from 0."""
    network: Function = None
    """The model's network, if it is your own. A folder stores no code, so name it again."""
    seed: int = 0
    """The seed of the noise in the report's simulation."""
    out: Out = None
    """The run folder, from which fmrl_jax.load gives the controller. By default a new one under
    runs/."""
