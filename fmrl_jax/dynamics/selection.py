"""Choosing one candidate for each run of a fit, on validation data."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from fmrl_jax.dynamics.folds import LOST, Fitted, Fold, describe
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.scoring import mean_scores


@dataclass(frozen=True)
class Choice:
    """The model of one run, and how it was chosen."""

    fitted: Fitted
    validation_r2: float
    selection: list[dict[str, Any]]
    cross_validation: dict[str, Any] | None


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


def _test_scores(folds: list[Fold], fitted: list[Fitted]) -> dict[str, Any]:
    tested = [
        np.nan
        if one.model is None
        else mean_scores(one.model, jax.random.key(0), fold.test_windows)[0]
        for one, fold in zip(fitted, folds, strict=True)
    ]
    return {"r2_by_fold": tested, "r2_mean": np.mean(tested), "r2_std": np.std(tested, ddof=1)}
