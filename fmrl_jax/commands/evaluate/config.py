"""What ``fmrl evaluate`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import arg

from fmrl_jax.commands.common.in_context_config import InContextConfig


@dataclass(frozen=True)
class EvaluateConfig(InContextConfig):
    """Estimate a policy's return from the start of its episodes."""

    _: KW_ONLY
    model: Annotated[str, arg(metavar="MODEL")] = "linear"
    """persistence, mean, linear, kernel, ensemble, tsfm:ID, hybrid:ID, vicl:ID, dicl-s:ID or
    dicl-sa:ID. It sees no future action. ID is a name on Hugging Face, or a folder."""
    context: int | None = None
    """Steps of each episode that the model sees; by default half of the longest episode, and at
    most 500."""
    horizon: int | None = None
    """Steps that follow the context; by default to the end of the longest episode."""
