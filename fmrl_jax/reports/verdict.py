"""What a result comes to, in plain words."""

import math
from statistics import fmean
from typing import Any

from fmrl_jax.reports.numbers import counted
from fmrl_jax.reports.units import duration

_DECIDING = {
    "validation_return": 1,
    "validation_accuracy": 1,
    "validation_nll": -1,
    "validation_mse": -1,
    "validation_r2_mean": 1,
}
"""The first of these that a run has decides, with this sign."""


def validation_score(run: dict[str, Any]) -> float:
    """What a setting is chosen by, in any command. Higher is better, and none is the worst."""
    name = next((name for name in _DECIDING if name in run), None)
    if name is None or run[name] is None or math.isnan(run[name]):
        return -math.inf
    return _DECIDING[name] * run[name]


def best_runs(runs: list[dict[str, Any]]) -> list[int]:
    """The finished seeds of the setting that did best on validation data."""
    groups: dict[str, list[int]] = {}
    for index, run in enumerate(runs):
        if run["status"] == "finished":
            groups.setdefault(repr(run["hparams"]), []).append(index)
    scores = list(map(validation_score, runs))
    return max(groups.values(), key=lambda group: fmean(scores[i] for i in group), default=[])


def best_setting(summary: list[dict[str, Any]]) -> dict[str, Any]:
    """A lone setting may have no validation score."""
    return max(
        summary, key=lambda row: -math.inf if row["validation"] is None else row["validation"]
    )


def horizon_text(result: dict[str, Any]) -> str:
    horizon, dt = result["config"]["horizon"], result["data"]["dt"]
    span = f" ({duration(horizon, dt, result['data'].get('time_unit'))})" if dt else ""
    return counted(horizon, "step") + span


def coverage_text(share: float, whose: str = "Its") -> str:
    share = round(share, 2)  # It is judged as it is shown.
    fault = ", so they are too narrow" * (share < 0.8) + ", so they are too wide" * (share > 0.98)
    return f" {whose} 90% intervals hold {share:.0%} of the test values{fault}."


def swept(result: dict[str, Any]) -> list[str]:
    """The hyperparameters in which the runs differ."""
    if "swept" in result:
        return result["swept"]
    first, *others = (run["hparams"] for run in result["runs"])
    return [k for k, v in first.items() if any(other.get(k) != v for other in others)]
