"""What ``fmrl evaluate`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import arg

from fmrl_jax.commands.common.in_context_config import InContextConfig
from fmrl_jax.incontext.settings import RETURN_MODEL, ReturnSettings


@dataclass(frozen=True)
class EvaluateConfig(ReturnSettings, InContextConfig):
    """Estimate a policy's return from the start of its episodes."""

    _: KW_ONLY
    model: Annotated[str, arg(metavar="MODEL")] = RETURN_MODEL
    """persistence, mean, linear, kernel, ensemble, tsfm:ID, hybrid:ID, vicl:ID, dicl-s:ID,
    dicl-sa:ID, or MODULE:NAME of your own. It sees no future action. ID is a name on Hugging Face,
    or a folder."""
