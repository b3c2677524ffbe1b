"""Scores across tasks, with stratified bootstrap intervals (Agarwal et al. 2021).

Each statistic is a function of a weight for each run, and a resample is one set of such weights.
Every task weighs the same, however many runs it has.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import ArrayLike

from fmrl_jax.errors import InputError
from fmrl_jax.metrics.intervals import RESAMPLES

Numbers: TypeAlias = ArrayLike | Sequence[ArrayLike]
Scores: TypeAlias = Mapping[str, Numbers] | ArrayLike | Sequence[Numbers]
"""Each task's runs under its name, or an array ``[runs, tasks]``."""
_AT_ONCE = 100
"""Resamples in memory."""


class Estimate(NamedTuple):
    """A statistic with its confidence interval.

    Attributes:
        value: That of the runs as they are.
        lower: The interval's lower end, in the same shape.
        upper: Its upper end.
    """

    value: float | np.ndarray
    lower: float | np.ndarray
    upper: float | np.ndarray


def normalise_scores(scores: Scores, references: Scores) -> dict[str, np.ndarray]:
    """Put each task's scores on a scale from its low reference, at 0, to its high one, at 1.

    Args:
        scores: Each task's runs under its name, or an array ``[runs, tasks]``, whose tasks are
            named by their column from 0.
        references: ``(low, high)`` under each task's name, or an array ``[2, tasks]``. They may be
            the returns of a random policy and of an expert. For an error, ``low`` is the greater.

    Returns:
        ``(score - low) / (high - low)`` under each task's name, as ``[runs]``. It is not clipped.

    Examples:
        >>> normalise_scores({"hopper": [500, 3000]}, {"hopper": (0, 2000)})
        {'hopper': array([0.25, 1.5 ])}
    """
    ends, normalised = _by_task(references, "references"), {}
    for task, runs in _by_task(scores, "scores").items():
        if len(ends.get(task, ())) != 2 or ends[task][0] == ends[task][1]:
            raise InputError(f"Give `references` a low score for {task}, and another high one.")
        low, high = ends[task]
        normalised[task] = (runs - low) / (high - low)
    return normalised


def iqm(
    scores: Scores, *, level: float = 0.95, resamples: int = RESAMPLES, seed: int = 0
) -> Estimate:
    """The interquartile mean: that of all runs, without the lowest and the highest quarter.

    A quarter is rounded down to whole runs, as in ``scipy.stats.trim_mean``.

    Args:
        scores: Normalised scores: each task's runs under its name, or an array ``[runs, tasks]``.
            Tasks may differ in their number of runs, and still weigh the same.
        level: The confidence of the interval, a percentile bootstrap that draws each task's runs
            apart. With under ten runs or so on a task it is too narrow, and one run has no spread.
        resamples: How many the bootstrap draws.
        seed: Of those draws.

    Returns:
        The mean and the ends of its interval, as three numbers.

    Examples:
        >>> iqm({"hopper": [0.25, 9.0], "swimmer": [-4.0, 0.75]}).value
        0.5
    """
    tasks = list(_by_task(scores, "scores").values())
    pooled = np.concatenate(tasks)
    order, quarter = np.argsort(pooled), len(pooled) // 4 / len(pooled)

    def statistic(weights: list[np.ndarray]) -> np.ndarray:
        reached = np.cumsum(np.hstack(weights)[:, order], axis=1) / len(tasks)
        kept = np.diff(np.clip(reached, quarter, 1 - quarter), prepend=quarter)
        return kept @ pooled[order] / kept.sum(axis=1)

    return _bootstrap(statistic, tasks, level, resamples, seed)


def performance_profile(
    scores: Scores,
    thresholds: Numbers,
    *,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Estimate:
    """The share of the runs that score above each threshold, averaged over the tasks.

    Args:
        scores: Normalised scores, as for ``iqm``.
        thresholds: ``[thresholds]``.
        level: The confidence of the interval at each threshold, as for ``iqm``.
        resamples: How many the bootstrap draws.
        seed: Of those draws.

    Returns:
        The shares and the ends of their intervals, each ``[thresholds]``.

    Examples:
        >>> performance_profile({"hopper": [0.2, 0.8], "swimmer": [0.9]}, [0.0, 0.5]).value
        array([1.  , 0.75])
    """
    tasks = list(_by_task(scores, "scores").values())
    above = np.concatenate(tasks)[:, None] > np.ravel(np.asarray(thresholds, float))
    return _bootstrap(lambda x: np.hstack(x) @ above / len(tasks), tasks, level, resamples, seed)


def probability_of_improvement(
    scores: Scores,
    others: Scores,
    *,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Estimate:
    """The chance that a run of one method beats a run of another, on a task drawn at random.

    A tie counts half. Only ranks within a task matter, so raw scores serve if higher is better.

    Args:
        scores: Those of the first method, as for ``iqm``.
        others: Those of the second, on the same tasks, with any number of runs.
        level: The confidence of the interval. The bootstrap draws each method and task apart.
        resamples: How many it draws.
        seed: Of those draws.

    Returns:
        The probability and the ends of its interval, as three numbers.

    Examples:
        >>> probability_of_improvement({"hopper": [1, 3]}, {"hopper": [1, 2]}).value
        0.625
    """
    ours, theirs = _by_task(scores, "scores"), _by_task(others, "others")
    if apart := ours.keys() ^ theirs.keys():
        raise InputError(
            f"Only one of `scores` and `others` has {min(apart)}. Give both each task."
        )
    rivals = [np.sort(theirs[task]) for task in ours]
    ranks = [
        [np.searchsorted(rival, runs, "left"), np.searchsorted(rival, runs, "right")]
        for runs, rival in zip(ours.values(), rivals, strict=True)
    ]

    def statistic(weights: list[np.ndarray]) -> np.ndarray:
        chances = []
        for own, other, (below, up_to) in zip(weights, weights[len(ours) :], ranks, strict=False):
            beaten = np.pad(np.cumsum(other, axis=1), ((0, 0), (1, 0)))
            chances.append(np.sum(own * (beaten[:, below] + beaten[:, up_to]) / 2, axis=1))
        return np.clip(np.mean(chances, axis=0), 0, 1)

    return _bootstrap(statistic, [*ours.values(), *rivals], level, resamples, seed)


def _bootstrap(
    statistic: Callable[[list[np.ndarray]], np.ndarray],
    strata: list[np.ndarray],
    level: float,
    resamples: int,
    seed: int,
) -> Estimate:
    """The statistic takes ``[resamples, runs]`` for each stratum, in rows that sum to one."""
    if not 0 < level < 1:
        raise InputError(f"`level` is {level}. Give a share between 0 and 1, such as 0.95.")
    if resamples < 1:
        raise InputError(f"`resamples` is {resamples}. Give at least one.")
    random, even = np.random.default_rng(seed), [np.full(len(x), 1 / len(x)) for x in strata]
    drawn = [
        statistic([random.multinomial(len(x), x, min(left, _AT_ONCE)) / len(x) for x in even])
        for left in range(resamples, 0, -_AT_ONCE)
    ]
    ends = np.quantile(np.concatenate(drawn), [(1 - level) / 2, (1 + level) / 2], axis=0)
    found = statistic([x[None] for x in even])[0], *ends
    return Estimate(*(x if x.ndim else float(x) for x in found))


def _by_task(scores: Scores, name: str) -> dict[str, np.ndarray]:
    form = f"Give `{name}` as a list of numbers under each task's name, or with a column for each."
    try:
        named = scores.items() if isinstance(scores, Mapping) else enumerate(np.array(scores).T)
        tasks = {str(task): np.asarray(runs, float) for task, runs in named}
    except (TypeError, ValueError):
        raise InputError(form) from None
    if not tasks or any(runs.ndim != 1 or not runs.size for runs in tasks.values()):
        raise InputError(form)
    for task, runs in tasks.items():
        if not np.isfinite(runs).all():
            raise InputError(
                f"`{name}` has a value for {task} that is not finite. Give a run that diverged "
                "the task's lowest score."
            )
    return tasks
