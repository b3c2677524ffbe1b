"""Choosing one candidate for each run of a fit, on validation data."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from fmrl_jax.dynamics.folds import LOST, Fitted, Fold, describe
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.scoring import mean_scores

FEW_VALIDATION_STEPS, SCRATCH_MARGIN = 1000, 1.5
"""So few validation rows lie next to the training rows, and hide how little a model from scratch
knows of anywhere else. It must then beat a pretrained one by this factor in 1 - R²."""


@dataclass(frozen=True)
class Choice:
    """The model of one run, and how it was chosen."""

    fitted: Fitted
    validation_r2: float
    selection: list[dict[str, Any]]
    cross_validation: dict[str, Any] | None
    scratch: Fitted | None = None
    """Where a pretrained model competed, the best candidate without it."""


def choose(candidates: list[EnsembleLearner], main: Fold, folds: list[Fold]) -> list[Choice]:
    """For each run, the best candidate, trained on the main fold.

    That is the one with the best validation R². Where the settings leave the network's structure
    open, its error 1 - R² is first multiplied by the MSE of its free runs.
    """
    settings, judges = main.plan.settings, folds or [main]
    racing = settings.selection != "full" and not folds
    fitted = [fold.fit_all(candidates, racing) for fold in judges]
    scores = np.array([[[one.validation_r2 for one in row] for row in rows] for rows in fitted])
    means = ranks = scores.mean(axis=0)
    free = None
    if main.plan.judges_free_runs and len(candidates) > 1:
        free = np.mean([[[x.free_run_mse for x in row] for row in rows] for rows in fitted], axis=0)
        ranks = -np.maximum(1 - means, 1e-15) * np.clip(np.nan_to_num(free, nan=LOST), 1e-15, LOST)
    # Validation rows that never vary give no R²; they still rank above a divergence.
    winners = np.nan_to_num(ranks, nan=np.finfo(float).min, neginf=-np.inf).argmax(axis=0)
    finals = fitted[0]
    if folds:
        for place, learner in enumerate(candidates):
            main.fit(learner, np.flatnonzero(winners == place).tolist())

    choices = []
    for index, winner in enumerate(winners):
        selection = [
            {
                "run": index,
                **describe(learner),
                "validation_r2_mean": means[place, index],
                **({} if free is None else {"validation_free_run_mse": free[place, index]}),
                "dropped_at": finals[place][index].dropped_at,
                "chosen": place == winner,
            }
            for place, learner in enumerate(candidates)
        ]
        final, spread = finals[winner][index], None
        if folds:
            (final,) = main.fit(candidates[winner], [index])
            tested = _test_scores(folds, [rows[winner][index] for rows in fitted])
            spread = {"validation_r2_by_fold": scores[:, winner, index], **tested}
        choices.append(Choice(final, float(means[winner, index]), selection, spread))
    return choices


def against_pretrained(choices: list[Choice], main: Fold) -> list[Choice]:
    """For each run, the best of its choice from scratch and of the pretrained model's forms."""
    found, few = [], main.held_out.num_transitions < FEW_VALIDATION_STEPS
    for index, (scratch, *rivals) in enumerate(zip(choices, *main.pretrained(), strict=True)):
        # Of equals, the least changed wins.
        own = 1 - (SCRATCH_MARGIN if few else 1) * (1 - scratch.validation_r2)
        scores = np.nan_to_num([*(x.validation_r2 for x in rivals), own], nan=-1e30)
        winner = [*rivals, scratch.fitted][scores.argmax()]
        rows = [
            {"run": index, **one.about, "validation_r2_mean": one.validation_r2}
            | {"dropped_at": None, "chosen": one is winner}
            for one in rivals
        ]
        rows += [
            x | {"chosen": x["chosen"] and winner is scratch.fitted} for x in scratch.selection
        ]
        found.append(Choice(winner, winner.validation_r2, rows, None, scratch.fitted))
    return found


def _test_scores(folds: list[Fold], fitted: list[Fitted]) -> dict[str, Any]:
    tested = [
        np.nan
        if one.model is None
        else mean_scores(one.model, jax.random.key(0), fold.test_windows)[0]
        for one, fold in zip(fitted, folds, strict=True)
    ]
    return {"r2_by_fold": tested, "r2_mean": np.mean(tested), "r2_std": np.std(tested, ddof=1)}
