"""The seeds of each setting taken together: their mean score and curve, with intervals."""

from typing import Any

import numpy as np

from fmrl_jax.metrics.intervals import interquartile_interval, interquartile_mean, mean_interval
from fmrl_jax.reports.numbers import settings_text
from fmrl_jax.reports.verdict import swept, validation_score
from fmrl_jax.runs.files import plain

QUARTERED = 4
"""Of fewer seeds, the interquartile mean is the mean."""


def metric_of(result: dict[str, Any]) -> str:
    """The one that stands for a run."""
    if "metric" in result:
        return result["metric"]
    if result["command"] == "forecast":
        return "mse"
    return "accuracy" if result["data"].get("classes") else "r2_mean"


def summarise(result: dict[str, Any], label: str | None = None) -> list[dict[str, Any]]:
    """A row for each setting. Diverged seeds are counted apart."""
    groups: dict[str, list[int]] = {}
    varied = swept(result)
    given = [run["hparams"] for run in result["runs"]]
    settings = [{name: own[name] for name in varied if name in own} for own in given]
    for index, setting in enumerate(settings):
        groups.setdefault(repr(setting), []).append(index)
    rows = []
    for indices in groups.values():
        # The seeds of a forecast may choose different adapters.
        names = dict.fromkeys(result["runs"][index]["name"] for index in indices)
        setting = settings[indices[0]]
        told = settings_text({k: v for k, v in setting.items() if label or k != "algorithm"})
        name = (label or " or ".join(names)) + f" ({told})" * bool(told)
        rows.append(plain(_row(name, result, indices) | {"setting": setting}))
    return rows


def _row(name: str, result: dict[str, Any], indices: list[int]) -> dict[str, Any]:
    metric = result["runs"][indices[0]].get("metric", metric_of(result))
    kept = [index for index in indices if result["runs"][index]["metrics"].get(metric) is not None]
    runs = [result["runs"][index] for index in kept]
    scores = [run["metrics"][metric] for run in runs]
    return {
        "name": name + f", {len(indices) - len(kept)} diverged" * (len(kept) < len(indices)),
        "metric": metric,
        "runs": kept,
        "seeds": len(kept),
        "steps": result["runs"][indices[0]].get("steps", result["config"]["steps"]),
        "mean": np.mean(scores) if runs else None,
        "interval": mean_interval(scores) if len(runs) > 1 else None,
        "iqm": interquartile_mean(scores) if len(runs) >= QUARTERED else None,
        "iqm_interval": interquartile_interval(scores) if len(runs) >= QUARTERED else None,
        "validation": np.mean(list(map(validation_score, runs))) if runs else None,
        "curve": _mean_curve([_curve(run) for run in runs]),
        "evaluations": _mean_curve([run["evaluations"] for run in runs if "evaluations" in run]),
    }


def _curve(run: dict[str, Any]) -> dict[str, Any]:
    if "curve" in run:
        return run["curve"]
    values = run.get("r2_by_step", ())
    return {"name": "r2", "steps": np.arange(len(values)) + 1, "values": values}


def _mean_curve(curves: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Seeds end their episodes at different steps, so each is read off between its own points."""
    curves = [curve for curve in curves if len(curve["steps"])]
    if not curves:
        return None
    steps = np.unique(np.concatenate([curve["steps"] for curve in curves]))
    values = [np.interp(steps, one["steps"], np.array(one["values"], float)) for one in curves]
    lower, upper = mean_interval(values) if len(values) > 1 else (None, None)
    mean = np.mean(values, axis=0)
    return {"name": curves[0]["name"], "steps": steps, "mean": mean, "lower": lower, "upper": upper}
