"""The entry ``across_tasks`` of a report: normalised scores, and what is made of them."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from fmrl_jax import metrics
from fmrl_jax.commands.report.tasks import Score
from fmrl_jax.errors import InputError
from fmrl_jax.reports.numbers import counted
from fmrl_jax.runs.files import plain

THRESHOLDS = 101
MOST_PAIRED = 6
"""So many of the best methods are compared pair by pair."""
References = Mapping[str, tuple[float, float]]
_Runs = dict[str, dict[str, dict[int, float | None]]]
"""The scores by method, task and seed."""


def read_references(terms: Sequence[str], tasks: Collection[str]) -> References:
    """The low and the high score that the user gives a task.

    A name without the settings in brackets serves every task of that name that has none of its own.
    """
    given = {}
    for term in terms:
        name, _, ends = term.rpartition("=")
        try:
            low, high = map(float, ends.split(","))
        except ValueError:
            low = high = math.nan
        if not (name and math.isfinite(low) and math.isfinite(high) and low != high):
            raise InputError(
                f"`references` has {term!r}. Give a task and two different scores, as in "
                "hopper=20,3200."
            )
        if name in given:
            raise InputError(f"`references` names {name} twice. Name it once.")
        if not any(name in (task, task.partition(" (")[0]) for task in tasks):
            raise InputError(
                f"`references` names {name}, and no run is on it. Choose from {'; '.join(tasks)}."
            )
        given[name] = low, high
    found = {task: given.get(task) or given.get(task.partition(" (")[0]) for task in tasks}
    return {task: ends for task, ends in found.items() if ends}


def across_tasks(
    scores: Sequence[Score], references: References
) -> tuple[dict[str, Any] | None, list[str]]:
    """The entry, unless no method has several tasks, and warnings of what it leaves out."""
    found = {task: _range(scores, task) for task in dict.fromkeys(one.task for one in scores)}
    ranges = {task: ends for task, ends in found.items() if ends}
    scales = {task: references.get(task, ends) for task, ends in ranges.items()}
    scales = {task: ends for task, ends in scales.items() if ends[0] != ends[1]}
    runs: _Runs = {}
    for one in scores:
        runs.setdefault(one.method, {}).setdefault(one.task, {}).setdefault(one.seed, one.value)
    tasks = _shared_tasks(runs, scales)
    if not tasks:
        return None, ["No method has scores on several tasks, so each task stands alone."]

    normalised = {}
    for method, own in runs.items():
        if own.keys() >= set(tasks):
            raw = {x: [ranges[x][0] if y is None else y for y in own[x].values()] for x in tasks}
            normalised[method] = metrics.normalise_scores(raw, scales)
    pooled = np.concatenate([x for own in normalised.values() for x in own.values()])
    thresholds = np.linspace(min(pooled.min(), 0), max(pooled.max(), 1), THRESHOLDS)
    rows = [_row(method, own, thresholds) for method, own in normalised.items()]
    rows.sort(key=lambda row: -row["iqm"])
    entry = {
        "tasks": {
            task: {"low": scales[task][0], "high": scales[task][1], "given": task in references}
            for task in tasks
        },
        "methods": rows,
        "thresholds": thresholds,
        "improvements": [_pair(*pair) for pair in combinations(rows[:MOST_PAIRED], 2)],
    }
    return plain(entry), _left_out(scores, runs, tasks, normalised)


def _range(scores: Sequence[Score], task: str) -> tuple[float, float] | None:
    """The worst and the best score on a task, of any run or of the trivial baseline."""
    own = [one for one in scores if one.task == task]
    values = [x for one in own for x in (one.value, one.trivial) if x is not None]
    values.sort(reverse=not own[0].higher_is_better)
    return (values[0], values[-1]) if values else None


def _shared_tasks(runs: _Runs, scaled: Collection[str]) -> list[str]:
    """The tasks on which to compare: those that keep most pairs of a method and a task.

    A comparison of several methods comes before the scores of one.
    """
    owned = list(dict.fromkeys(tuple(x for x in scaled if x in own) for own in runs.values()))
    shared = [tuple(x for x in one if x in other) for one, other in combinations(owned, 2)]

    def kept(tasks: tuple[str, ...]) -> tuple[bool, int]:
        methods = sum(own.keys() >= set(tasks) for own in runs.values())
        return methods > 1, methods * len(tasks)

    return list(max((x for x in owned + shared if len(x) > 1), key=kept, default=()))


def _row(method: str, scores: dict[str, np.ndarray], thresholds: np.ndarray) -> dict[str, Any]:
    mean, profile = metrics.iqm(scores), metrics.performance_profile(scores, thresholds)
    spread = min(map(len, scores.values())) > 1
    return {
        "name": method,
        "runs": sum(map(len, scores.values())),
        "scores": scores,
        "iqm": mean.value,
        "interval": mean[1:] if spread else None,
        "profile": profile.value,
        "profile_interval": profile[1:] if spread else None,
    }


def _pair(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    chance = metrics.probability_of_improvement(first["scores"], second["scores"])
    return {
        "method": first["name"],
        "over": second["name"],
        "probability": chance.value,
        "interval": chance[1:] if first["interval"] and second["interval"] else None,
    }


def _left_out(
    scores: Sequence[Score], runs: _Runs, tasks: Collection[str], methods: Collection[str]
) -> list[str]:
    warnings = []
    if absent := [x for x in dict.fromkeys(one.task for one in scores) if x not in tasks]:
        warnings.append(
            "Left out of the scores across tasks, since a method lacks them or all their scores "
            f"are equal: {'; '.join(absent)}."
        )
    if absent := [method for method in runs if method not in methods]:
        warnings.append(
            f"Left out of the scores across tasks, since they lack a task: {'; '.join(absent)}."
        )
    if twice := len(scores) - sum(len(seeds) for own in runs.values() for seeds in own.values()):
        warnings.append(
            f"Left out of the scores across tasks: {counted(twice, 'run')} with the task, the "
            "settings and the seed of an earlier one."
        )
    return warnings
