"""What a result of ``fit`` comes to, in plain words."""

import math
from statistics import fmean
from typing import Any

TIE = 0.001
"""R² closer than this is a tie."""


def best_runs(runs: list[dict[str, Any]]) -> list[int]:
    """The finished seeds of the setting that did best on validation data."""
    groups: dict[str, list[int]] = {}
    for index, run in enumerate(runs):
        if run["status"] == "finished":
            groups.setdefault(repr(run["hparams"]), []).append(index)

    def validation(indices: list[int]) -> float:
        values = [runs[index]["validation_r2_mean"] for index in indices]
        return fmean(
            value if value is not None and value == value else -math.inf for value in values
        )

    return max(groups.values(), key=validation, default=[])


def fit_verdict(result: dict[str, Any]) -> str:
    runs = [result["runs"][index] for index in best_runs(result["runs"])]
    if not runs:
        return "Training diverged, so there is no model. Lower --learning-rate."
    if any(run["metrics"]["r2_mean"] is None for run in runs):
        return "The test rows never change, so they cannot score a model. Give other --test data."
    ours, covered = (
        fmean(run["metrics"][name] for run in runs) for name in ("r2_mean", "coverage_90")
    )
    horizon, dt = result["config"]["horizon"], result["data"]["dt"]
    span = f"{horizon:,} step{'s' * (horizon > 1)}" + (
        f" ({float(f'{horizon * dt:.3g}'):,.10g} s)" if dt else ""
    )
    scores = {name: row["r2_mean"] for name, row in result["baselines"].items() if row}
    rival = max(scores, key=lambda name: scores[name])
    theirs = scores[rival]

    if theirs > ours + TIE:
        verdict = (
            f"The {rival} baseline wins: over {span} its mean R² is {theirs:.3f}, and the "
            f"ensemble's only {ours:.3f}."
        )
    elif theirs >= ours - TIE:
        verdict = (
            f"The ensemble ties with the {rival} baseline: over {span} both have a mean R² of "
            f"about {ours:.3f}."
        )
    else:
        verdict = (
            f"The ensemble beats every baseline: over {span} its mean R² is {ours:.3f}, against "
            f"{theirs:.3f} for {rival}, the best of them."
        )
    if ours <= 0:
        verdict += " That is no better than a constant, so do not rely on it."
    verdict += f" Its 90% intervals hold {covered:.0%} of the test values"
    verdict += (
        ", so they are too narrow" * (covered < 0.8)
        + ", so they are too wide" * (covered > 0.98)
        + "."
    )
    if len(runs) < len(result["runs"]) and result["config"]["sweep"]:
        setting = ", ".join(f"{name} = {runs[0]['hparams'][name]:g}" for name in swept(result))
        verdict += f" That is for {setting}, the best setting on validation data."
    if len(runs) > 1:
        verdict += f" The figures are means over {len(runs)} seeds."
    return verdict


def swept(result: dict[str, Any]) -> list[str]:
    """The hyperparameters in which the runs differ."""
    runs = result["runs"]
    return [k for k, v in runs[0]["hparams"].items() if any(run["hparams"][k] != v for run in runs)]
