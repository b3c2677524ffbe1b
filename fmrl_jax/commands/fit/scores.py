"""The test scores of a fit's models and baselines, and how they compare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmrl_jax.dynamics.baselines import fit_linear
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.folds import Fitted
from fmrl_jax.dynamics.free_runs import FreeRun, free_run
from fmrl_jax.dynamics.recipe import Fitting
from fmrl_jax.dynamics.scoring import Scores
from fmrl_jax.metrics.ties import is_tie


@dataclass(frozen=True)
class Scored:
    model: Any
    """Calibrated."""
    scores: Scores
    free: FreeRun
    shares: np.ndarray
    """``[rows, obs]``: the free run's squared errors as shares of the test rows' variance."""
    refit_diverged: bool = False
    """Whether training it again on all the rows failed, so that it is as it was before."""

    @property
    def metrics(self) -> dict[str, Any]:
        r2 = 1 - _mean(_mean(self.shares, axis=0))
        return self.scores.metrics | {"free_run_rmse": self.free.rmse, "free_run_r2": r2}


class Scorer:
    """Calibrates and scores each model once, though it may be several runs' and a baseline too.

    With ``refit``, the models that it scores have been trained again on all the rows.
    """

    def __init__(self, fitting: Fitting, refit: bool) -> None:
        self._fitting, self._refit = fitting, refit
        self._seen: dict[int, Scored] = {}

    def of_run(self, fitted: Fitted, index: int) -> Scored | None:
        if fitted.model is not None and id(fitted) not in self._seen:
            model = self._fitting.calibrate(fitted.model)
            final = self._fitting.refit(fitted, model, index) if self._refit else model
            scored = self._score(final or model)
            self._seen[id(fitted)] = replace(scored, refit_diverged=final is None)
        return self._seen.get(id(fitted))

    def linear_baselines(self) -> dict[str, Scored]:
        fitting, data = self._fitting, self._fitting.main.data
        rows = data.coordinates, data.train, data.validation
        linear = fitting.calibrate(first := fit_linear(*rows))
        if self._refit:
            linear = linear.replace(weights=fit_linear(*rows, fitting.all_rows.train).weights)
        persistence = fitting.calibrate(first.persistence())
        return {"persistence": self._score(persistence), "linear": self._score(linear)}

    def _score(self, model: FittedModel) -> Scored:
        plan, coordinates = self._fitting.plan, self._fitting.main.data.coordinates
        free = free_run(model, plan.test, context=plan.context)
        rows = coordinates.difference(coordinates.observations.transform(plan.test.observations), 0)
        variance = rows.var(axis=0, dtype=float) * coordinates.observations.scale.astype(float) ** 2
        shares = free.errors**2 / np.where(variance > 0, variance, np.nan)
        return Scored(model, self._fitting.score(model), free, shares)


def average(scored: Sequence[Scored]) -> dict[str, Any]:
    """The means of their metrics."""

    def mean(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return {name: mean([one[name] for one in values]) for name in values[0]}
        return np.mean(values)

    return mean([one.metrics for one in scored]) if scored else {}


def comparison(
    ours: Sequence[Scored], baselines: dict[str, list[Scored]], fitting: Fitting
) -> dict[str, Any]:
    """The entries ``ties`` and ``free_run`` of the result."""
    plan, schema = fitting.plan, fitting.plan.test.schema
    blocks = plan.test.num_transitions // plan.horizon

    def by_window(scored: Sequence[Scored]) -> np.ndarray:
        return np.mean([one.scores.window_errors for one in scored], axis=0)

    ties = [k for k, v in baselines.items() if v and is_tie(by_window(ours), by_window(v), blocks)]
    mine, theirs = np.mean([one.shares for one in ours], axis=0), baselines["linear"][0].shares
    known = ~np.isnan(mine).all(axis=1)
    if not known.any():
        return {"ties": ties}
    worst = schema.observations[np.nan_to_num(_mean(mine, axis=0), nan=-1).argmax()]
    free = {
        "steps": np.diff(plan.test.bounds).max() - plan.context,
        "worst": worst,
        "tie": is_tie(_mean(mine[known], axis=1), _mean(theirs[known], axis=1), blocks),
    }
    return {"ties": ties, "free_run": free}


def _mean(values: np.ndarray, axis: int | None = None) -> Any:
    """Of those that are not NaN, and NaN if none is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.sum(~np.isnan(values), axis)
