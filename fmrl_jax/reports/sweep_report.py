"""A job's runs as one tidy table, and the effect of each swept value."""

from collections.abc import Iterator, Sequence
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import value_text
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.summaries import metric_of
from fmrl_jax.reports.verdict import swept
from fmrl_jax.runs.files import csv_text, flat_metrics


def runs_csv(result: dict[str, Any]) -> str:
    """A row for each run, with its settings, its test metrics and its validation scores."""
    rows = [
        {"run": place, **dict(_cells(run, result.get("swept", ())))}
        for place, run in enumerate(result["runs"])
    ]
    names = list(dict.fromkeys(name for row in rows for name in row))
    return csv_text(names, ([row.get(name) for name in names] for row in rows))


def _cells(run: dict[str, Any], varied: Sequence[str]) -> Iterator[tuple[str, Any]]:
    names = ("folder", "run_in_folder", "task", "name", "seed", "status")
    yield from ((name, run[name]) for name in names if name in run)
    yield from (
        (k, value_text(x)) for k, x in run["hparams"].items() if k in varied and isinstance(x, list)
    )
    checks = {name: x for name, x in run.items() if name.startswith("validation_")}
    for part in (run["hparams"], flat_metrics(run["metrics"]), checks):
        yield from ((name, x) for name, x in part.items() if isinstance(x, Real | str))


def sweep_figures(result: dict[str, Any]) -> list[Plot]:
    """One panel for each swept name. None without a sweep, or if no run has a score."""
    if not result["config"].get("sweep") or not (names := swept(result)):
        return []
    metric = metric_of(result)
    scores = np.array([run["metrics"].get(metric) for run in result["runs"]], float)
    if np.isnan(scores).all():
        return []
    with drawing.house_style():
        figure = Figure((drawing.WIDTH, 3.3), layout="constrained")
        (panels,) = figure.subplots(1, len(names), sharey=True, squeeze=False)
        for axes, name in zip(panels, names, strict=True):
            # An algorithm may lack a setting that another has.
            has = np.array([name in run["hparams"] for run in result["runs"]])
            values = [run["hparams"][name] for run in compress(result["runs"], has)]
            levels, places, means = effect(values, scores[has])
            axes.plot(places, scores[has], "o", color=drawing.PALETTE[-1], alpha=0.5, ms=3)
            axes.plot(means, marker="o", color=drawing.PALETTE[0])
            labelled = drawing.spread_over(np.arange(len(levels)))
            axes.set_xticks(labelled, [value_text(levels[at]) for at in labelled])
            axes.set(xlabel=name)
        panels[0].set(ylabel=f"Test {metric}")
        caption = (
            "Each dot is a run. The line is the mean over the seeds and the other swept values, "
            "without the runs that diverged. Choose by the validation scores in runs.csv."
        )
        return [Plot.of(figure, "The effect of each swept value", caption)]


def effect(values: list[Any], scores: np.ndarray) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """The distinct values, each run's place among them, and the mean score of each."""
    keys = [tuple(value) if isinstance(value, list) else value for value in values]
    order = {level: place for place, level in enumerate(sorted(set(keys)))}
    levels, places = list(order), np.array([order[key] for key in keys])
    totals, counts = (np.bincount(places, x) for x in (np.nan_to_num(scores), np.isfinite(scores)))
    return levels, places, totals / np.where(counts > 0, counts, np.nan)
