"""What a fit comes to, in plain words. The first sentence has any bad news."""

import math
from statistics import fmean
from typing import Any

from fmrl_jax.dynamics.folds import ADAPTED
from fmrl_jax.metrics.ties import SMALL
from fmrl_jax.reports.units import name_and_unit
from fmrl_jax.reports.verdict import best_runs, coverage_text, horizon_text, swept

DRIFT = 0.25
"""A free run drifts if its MSE is this share of the test rows' variance, and at least twice that
within the horizon."""


def fit_verdict(result: dict[str, Any]) -> str:
    runs = [result["runs"][index] for index in best_runs(result["runs"])]
    if not runs:
        return "Training diverged, so there is no model. Lower --learning-rate."
    if any(run["metrics"]["r2_mean"] is None for run in runs):
        return "The test rows never change, so they cannot score a model. Give other --test data."
    ours, covered = (
        fmean(run["metrics"][name] for run in runs) for name in ("r2_mean", "coverage_90")
    )
    free, bad = _free_run(result, runs, ours)
    within, lost = _within_horizon(result, ours, "It" if bad else "The ensemble")
    verdict = free + within if bad and not lost else within + free
    if bad and lost:
        verdict = f"{within[:-1]}, and {free[1].lower()}{free[2:]}"
    verdict = verdict.strip()
    if ours <= 0:
        verdict += " That is no better than a constant, so do not rely on it."
    verdict += _pretraining(result, runs) + coverage_text(covered)
    if len(runs) < len(result["runs"]) and result["config"]["sweep"]:
        setting = ", ".join(f"{name} = {runs[0]['hparams'][name]:g}" for name in swept(result))
        verdict += f" That is for {setting}, the best setting on validation data."
    if len(runs) > 1:
        verdict += f" The figures are means over {len(runs)} seeds."
    return verdict


def _pretraining(result: dict[str, Any], runs: list[dict[str, Any]]) -> str:
    """A sentence on what the model of ``init`` bought, if there was one."""
    if (scratch := result["baselines"].get("scratch")) is None:
        return ""
    if not (kinds := dict.fromkeys(run["adaptation"] for run in runs if "adaptation" in run)):
        return " Pretraining bought nothing: validation preferred a model from scratch."
    chosen = f"Validation chose the pretrained model, {' or '.join(ADAPTED[x] for x in kinds)}"
    if not scratch:
        return f" {chosen}, and training from scratch diverged."
    ours = fmean(run["metrics"]["mse"] for run in runs)
    bought = "but it loses on the test rows:" if ours > scratch["mse"] else "and"
    return (
        f" {chosen}, {bought} its MSE is {ours / max(scratch['mse'], 1e-30):.2g} times that from "
        f"scratch ({ours:.3g} against {scratch['mse']:.3g})."
    )


def _within_horizon(result: dict[str, Any], ours: float, subject: str) -> tuple[str, bool]:
    """A sentence, and whether a baseline wins."""
    baselines = result["baselines"].items()
    scores = {name: row["r2_mean"] for name, row in baselines if row and name != "scratch"}
    rival, span = max(scores, key=lambda name: scores[name]), horizon_text(result)
    theirs = scores[rival]
    # Enough digits to tell two scores near one apart.
    digits = min(max(3, 1 - math.floor(math.log10(max(1 - max(ours, theirs), 1e-9)))), 7)
    mine, its = f"{ours:.{digits}f}", f"{theirs:.{digits}f}"
    if rival in result.get("ties", ()) or math.isclose(1 - ours, 1 - theirs, rel_tol=SMALL):
        return (
            f" {subject} ties with the {rival} baseline: over {span} their mean R² of {mine} and "
            f"{its} are within the noise."
        ), False
    if theirs > ours:
        return (
            f" The {rival} baseline wins: over {span} its mean R² is {its}, and the ensemble's "
            f"only {mine}."
        ), True
    subject = "Within the horizon it" if subject == "It" else subject
    return (
        f" {subject} beats every baseline: over {span} its mean R² is {mine}, against {its} for "
        f"{rival}, the best of them."
    ), False


def _free_run(result: dict[str, Any], runs: list[dict[str, Any]], r2: float) -> tuple[str, bool]:
    """A sentence on the worst observation, and whether the model drifts or loses."""
    linear = result["baselines"]["linear"]
    if linear.get("free_run_r2") is None or runs[0]["metrics"].get("free_run_r2") is None:
        return "", False
    column = result["free_run"]["worst"]
    name, unit = name_and_unit(column, result["data"].get("units", ()))
    ours = fmean(run["metrics"]["free_run_r2"] for run in runs)
    mine, its = (
        f"{value:.3g} {unit}".strip()
        for value in (
            fmean(run["metrics"]["free_run_rmse"][column] for run in runs),
            linear["free_run_rmse"][column],
        )
    )
    tied, span = result["free_run"]["tie"], f"up to {result['free_run']['steps']:,} steps"
    faults = ["drifts"] * (1 - ours > max(DRIFT, 2 * (1 - r2)))
    faults += ["loses to the linear model"] * (ours < linear["free_run_r2"] and not tied)
    figures = f"{name} is off by {mine} (RMSE), against {its} for the linear model"
    figures += ", which overall is a tie" * tied
    if faults:
        return f" The ensemble {' and '.join(faults)} in a free run of {span}: {figures}.", True
    return f" In a free run of {span}, {figures}.", False
