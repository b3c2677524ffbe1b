"""What ``fmrl imitate`` takes. Nothing here imports JAX."""

from dataclasses import dataclass
from typing import Annotated

from tyro.conf import arg

from fmrl_jax.commands.common.config import ColumnConfig
from fmrl_jax.commands.train.config import TrainConfig
from fmrl_jax.imitation.settings import ImitationSettings


@dataclass(frozen=True, kw_only=True)
class ImitateConfig(ImitationSettings, ColumnConfig, TrainConfig):
    """Learn a policy from demonstrations, with no reward."""

    demos: Annotated[tuple[str, ...], arg(metavar="FILE [FILE ...]")] = ()
    """The demonstrations, with their actions."""
