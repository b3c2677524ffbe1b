"""The seeds of each setting taken together: their mean score and curve, with intervals."""

from typing import Any

import numpy as np

from fmrl_jax.metrics.intervals import interquartile_interval, interquartile_mean, mean_interval
from fmrl_jax.reports.verdict import swept
from fmrl_jax.runs.files import plain

QUARTERED = 4
"""Of fewer seeds, the interquartile mean is the mean."""


def metric_of(result: dict[str, Any]) -> str:
    return result.get("metric", "r2_mean")


def summarise(result: dict[str, Any], label: str | None = None) -> list[dict[str, Any]]:
    """A row for each setting of ``train`` or ``fit``. Diverged seeds are counted apart."""
    groups: dict[str, list[int]] = {}
    varied = swept(result)
    for index, run in enumerate(result["runs"]):
        setting = ", ".join(f"{name} {run['hparams'][name]:g}" for name in varied)
        groups.setdefault((label or run["name"]) + f" ({setting})" * bool(setting), []).append(
            index
        )
    return [plain(_row(name, result, indices)) for name, indices in groups.items()]


def _row(name: str, result: dict[str, Any], indices: list[int]) -> dict[str, Any]:
    metric = metric_of(result)
    kept = [index for index in indices if result["runs"][index]["metrics"].get(metric) is not None]
    runs = [result["runs"][index] for index in kept]
    scores = [run["metrics"][metric] for run in runs]
    validation = [run.get("validation_return", run.get("validation_r2_mean")) for run in runs]
    return {
        "name": name + f", {len(indices) - len(kept)} diverged" * (len(kept) < len(indices)),
        "runs": kept,
        "seeds": len(kept),
        "steps": result["config"]["steps"],
        "mean": np.mean(scores) if runs else None,
        "interval": mean_interval(scores) if len(runs) > 1 else None,
        "iqm": interquartile_mean(scores) if len(runs) >= QUARTERED else None,
        "iqm_interval": interquartile_interval(scores) if len(runs) >= QUARTERED else None,
        "validation": np.mean(np.array(validation, float)) if runs else None,
        "curve": _mean_curve([_curve(run) for run in runs]),
    }


def _curve(run: dict[str, Any]) -> dict[str, Any]:
    if "curve" in run:
        return run["curve"]
    return {
        "name": "r2",
        "steps": np.arange(len(run["r2_by_step"])) + 1,
        "values": run["r2_by_step"],
    }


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
