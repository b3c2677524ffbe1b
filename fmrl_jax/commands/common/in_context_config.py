"""The flags that ``compare`` and ``evaluate`` share. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import arg

from fmrl_jax.commands.common.config import Out, SourceConfig
from fmrl_jax.incontext.settings import InContextSettings


@dataclass(frozen=True)
class InContextConfig(InContextSettings, SourceConfig):
    """What the jobs that run world models on a context share."""

    _: KW_ONLY
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """The longest time between checkpoints, unless one forecast takes longer."""
