"""The settings of the in-context models. Nothing here imports JAX."""

from dataclasses import dataclass, fields
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class DiclSettings:
    """How a language model continues a trajectory."""

    components: int | None = None
    """How many components DICL continues; by default half of the features."""
    transform: Literal["pca", "ica"] = "pca"
    """What finds those components."""
    digits: int = 2
    """The digits of each number that a language model reads."""
    rollout: Literal["sampled", "mean", "mode"] = "sampled"
    """What a language model's rollout feeds back. The mean and the mode make a single path, which
    is faster and has intervals that are too narrow far ahead."""


def dicl_keywords(settings: DiclSettings) -> dict[str, Any]:
    """The fields of ``DiclSettings`` alone, from a subclass, to pass to ``make_world_model``."""
    return {field.name: getattr(settings, field.name) for field in fields(DiclSettings)}
