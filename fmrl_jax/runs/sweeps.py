"""The runs that seeds and a grid of hyperparameters make."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Run:
    """One training run. The values of ``hparams`` are numbers or arrays, and are traced."""

    seed: int = 0
    hparams: Mapping[str, Any] = field(default_factory=dict)


def grid(
    seeds: Iterable[int] = (0,),
    hparams: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
) -> list[Run]:
    """Every combination of the swept values, on top of ``hparams``, with every seed.

    Examples:
        >>> [(run.hparams["beta"], run.seed) for run in grid([0, 1], sweep={"beta": [0.5, 1.0]})]
        [(0.5, 0), (0.5, 1), (1.0, 0), (1.0, 1)]
    """
    sweep = sweep or {}
    return [
        Run(seed, {**(hparams or {}), **dict(zip(sweep, values, strict=True))})
        for *values, seed in itertools.product(*sweep.values(), seeds)
    ]
