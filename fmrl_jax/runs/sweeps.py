"""The runs that seeds and a grid of hyperparameters make."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import jax
import numpy as np
from jaxtyping import ArrayLike

from fmrl_jax.interfaces import Hparams


@dataclass(frozen=True)
class Run:
    """One training run.

    Attributes:
        seed: That of its random key.
        hparams: Its rates and weights by name. They are numbers or arrays, and are traced.
    """

    seed: int = 0
    hparams: Hparams = field(default_factory=dict)


def stack_hparams(runs: Sequence[Run]) -> dict[str, np.ndarray]:
    """Their hparams, with the runs first."""
    return jax.tree.map(
        lambda *values: np.stack(values),
        *({name: np.asarray(value) for name, value in run.hparams.items()} for run in runs),
    )


def grid(
    seeds: Iterable[int] = (0,),
    hparams: Hparams | None = None,
    sweep: Mapping[str, Sequence[ArrayLike]] | None = None,
) -> list[Run]:
    """Cross seeds with a grid of hyperparameters.

    Args:
        seeds: Those of each point of the grid.
        hparams: The values that all runs share.
        sweep: The values to try for each name. They take the place of those in ``hparams``.

    Returns:
        A run for every combination, with the seeds changing fastest.

    Examples:
        >>> [(run.hparams["beta"], run.seed) for run in grid([0, 1], sweep={"beta": [0.5, 1.0]})]
        [(0.5, 0), (0.5, 1), (1.0, 0), (1.0, 1)]
    """
    sweep, seeds = sweep or {}, list(seeds)
    points = (
        dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())
    )
    return [Run(seed, {**(hparams or {}), **point}) for point in points for seed in seeds]
