"""Which task each run of a report is on, and which runs are one method on several tasks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from fmrl_jax.reports.numbers import settings_text
from fmrl_jax.reports.summaries import metric_of
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import ADDED_SETTINGS, read_config
from fmrl_jax.settings import TASK_CHANGES

_NAMING = ("task", "sources", "file")
_OF_A_TASK = (*TASK_CHANGES, "reward_fn", "done_fn", "action_bounds")
_OF_DATA = (
    *(*TASK_CHANGES, "stream", "episodes", "test"),
    *("observations", "dt", "target", "split", "horizon"),
)
"""The settings that change what a score means: a return, or a score on recordings."""
_OF_THE_JOB = (
    *("seed", "seeds", "sweep", "shard", "algorithm"),
    *("test_episodes", "eval_every", "eval_episodes"),
)
_AS_RELEASED = plain({name: values[-1] for name, values in ADDED_SETTINGS.items()})
"""What a folder did about the settings that it predates."""
_TRIVIAL = ("random", "persistence", "commonest", "mean")


@dataclass(frozen=True)
class Score:
    """That of one run."""

    task: str
    method: str
    seed: int
    value: float | None
    """None if the run diverged."""
    trivial: float | None
    """What the baseline that learns nothing scores there."""
    higher_is_better: bool


def name_tasks(settings: Sequence[tuple[dict[str, Any], Mapping[str, Any]]]) -> list[str]:
    """The task of each pair of a result and a run's swept values.

    A task is known by its name or its files' names, and by the settings that tell it from another
    of that name.
    """
    described = []
    for result, swept in settings:
        config = _AS_RELEASED | result["config"] | dict(swept)
        named = next(filter(None, map(config.get, _NAMING)), None)
        names = [named] if isinstance(named, str) else named or [result["data"]["source"]]
        own = {name: config[name] for name in _defining(result) if name in config}
        described.append((", ".join(Path(name).name for name in names), own))
    return _labels(described, [None] * len(described))


def scores_of(results: Sequence[dict[str, Any]], tasks: Sequence[str]) -> list[Score]:
    """A score for each run of the results, whose ``tasks`` are given in the same order.

    Runs are of one method if they have one algorithm and agree on every setting in which that
    algorithm's runs on any single task differ. So ``--steps`` may differ between the tasks.
    """
    pairs = [(result, run) for result in results for run in result["runs"]]
    given, described = cache(lambda folder: read_config(folder)["config"]), []
    for result, run in pairs:
        folder = Path(run["folder"])
        if "part" in run:
            folder /= result["parts"][run["part"]]["folder"]
        # Not the result's settings, since a default depends on the task.
        config = _AS_RELEASED | given(folder) | run["hparams"]
        ignored = (*_NAMING, *_defining(result), *_OF_THE_JOB)
        own = {name: value for name, value in config.items() if name not in ignored}
        described.append((own.pop("adapter", run["name"]), own))
    scores = []
    for (result, run), task, method in zip(pairs, tasks, _labels(described, tasks), strict=True):
        metric = run.get("metric", metric_of(result))
        baselines = (result["parts"][run["part"]] if "part" in run else result)["baselines"]
        trivial = next((baselines[x].get(metric) for x in _TRIVIAL if x in baselines), None)
        value = run["metrics"].get(metric)
        scores.append(Score(task, method, run["seed"], value, trivial, metric != "mse"))
    return scores


def _defining(result: dict[str, Any]) -> tuple[str, ...]:
    return _OF_A_TASK if result["command"] in ("train", "imitate") else _OF_DATA


def _labels(described: Sequence[tuple[str, dict[str, Any]]], scopes: Sequence[Any]) -> list[str]:
    """Each name, with those of its settings that vary under that name within one scope."""
    seen: dict[tuple[str, Any, str], set[str]] = defaultdict(set)
    for (name, settings), scope in zip(described, scopes, strict=True):
        for key, value in settings.items():
            seen[name, scope, key].add(_text(key, value))
    varying: dict[str, dict[str, None]] = defaultdict(dict)
    for (name, _, key), values in seen.items():
        if len(values) > 1:
            varying[name][key] = None
    labels = []
    for name, settings in described:
        told = ", ".join(filter(None, (_text(key, settings.get(key)) for key in varying[name])))
        labels.append(f"{name} ({told})" if told else name)
    return labels


def _text(name: str, value: Any) -> str:
    """Nothing for a setting that is left unset."""
    return "" if value in (None, [], "auto") else settings_text({name: value})
