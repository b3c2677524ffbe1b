"""The settings of the in-context models, and of scoring them. Nothing here imports JAX."""

from dataclasses import dataclass, fields
from typing import Any, Literal

BASELINES = ("persistence", "mean", "linear")
"""The models that every comparison includes."""
RETURN_MODEL = "linear"
"""The model that estimates a return, unless another is named."""


@dataclass(frozen=True, kw_only=True)
class DiclSettings:
    """How a language model continues a trajectory."""

    components: int | None = None
    """For dicl models: how many components the language model forecasts; by default half of the
    features."""
    transform: Literal["pca", "ica"] = "pca"
    """For dicl models: the method that finds those components."""
    digits: int = 2
    """The digits of each number that a language model reads."""
    rollout: Literal["sampled", "mean", "mode"] = "sampled"
    """Whether a language model continues from a sample, the mean or the mode of its prediction. The
    last two make a single path, which is faster and has intervals that are too narrow far ahead."""


@dataclass(frozen=True, kw_only=True)
class InContextSettings(DiclSettings):
    """How world models are made, and how they forecast."""

    network: str = "auto"
    """The network of the model named ensemble: mlp, gru, a registered name or MODULE:NAME. In
    compare it also supplies the code for a run folder that holds a network of your own."""
    samples: int = 32
    """Sample paths in each forecast."""
    seed: int = 0
    """The seed of the sample paths, and of training an ensemble."""


@dataclass(frozen=True, kw_only=True)
class CompareSettings(InContextSettings):
    """The windows on which world models are compared."""

    context: int | None = None
    """Rows shown to each model: 300, or fewer if the episodes are short."""
    horizon: int | None = None
    """Steps to predict: 20, or fewer if the episodes are short."""
    windows: int = 8
    """How many contexts to forecast from, evenly spread over the data."""
    context_lengths: int = 4
    """One-step error is also measured at this many lengths of context, each half the one before."""


@dataclass(frozen=True, kw_only=True)
class ReturnSettings(InContextSettings):
    """The part of each episode from which a return is estimated."""

    context: int | None = None
    """Steps of each episode that the model sees; by default half of the longest episode, and at
    most 500."""
    horizon: int | None = None
    """Steps that follow the context; by default to the end of the longest episode."""


def dicl_keywords(settings: DiclSettings) -> dict[str, Any]:
    """The fields of ``DiclSettings`` alone, from a subclass, to pass to ``make_world_model``."""
    return {field.name: getattr(settings, field.name) for field in fields(DiclSettings)}
