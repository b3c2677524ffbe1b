"""What ``fmrl compare`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import arg

from fmrl_jax.commands.common.in_context_config import InContextConfig


@dataclass(frozen=True)
class CompareConfig(InContextConfig):
    """Score world models on the same windows, each from its context alone."""

    _: KW_ONLY
    models: Annotated[tuple[str, ...], arg(metavar="MODEL [MODEL ...]")] = (
        "persistence",
        "mean",
        "linear",
    )
    """persistence, mean, linear, kernel, ensemble, or a run folder; tsfm:ID or hybrid:ID, with a
    time-series model; vicl:ID, dicl-s:ID or dicl-sa:ID, with a language model. ID is a name on
    Hugging Face, or a folder."""
    context: int | None = None
    """Rows shown to each model: 300, or fewer if the episodes are short."""
    horizon: int | None = None
    """Steps to predict: 20, or fewer if the episodes are short."""
    windows: int = 8
    """How many contexts to forecast from, evenly spread over the data."""
    context_lengths: int = 4
    """One-step error is also measured at this many lengths of context, each half the one before."""
