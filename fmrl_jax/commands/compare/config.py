"""What ``fmrl compare`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import arg

from fmrl_jax.commands.common.in_context_config import InContextConfig
from fmrl_jax.incontext.settings import BASELINES, CompareSettings


@dataclass(frozen=True)
class CompareConfig(CompareSettings, InContextConfig):
    """Score several world models on the same windows of a task or of recordings."""

    _: KW_ONLY
    models: Annotated[tuple[str, ...], arg(metavar="MODEL [MODEL ...]")] = BASELINES
    """Any of persistence, mean, linear, kernel, ensemble, a run folder, or MODULE:NAME of your own;
    tsfm:ID or hybrid:ID, with a time-series model; vicl:ID, dicl-s:ID or dicl-sa:ID, with a
    language model. ID is a name on Hugging Face, or a folder. The first three are always scored."""
