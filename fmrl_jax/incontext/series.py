"""Pretrained time-series models as world models, alone or mixed with a model of the context."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from fmrl_jax.incontext.backtests import (
    FEWEST_ROWS,
    backtest_steps,
    error_factors,
    hold_last,
    smooth_over_steps,
    student_paths,
)
from fmrl_jax.incontext.base import Context, InContextModel, PlanPredictor, past_and_plan
from fmrl_jax.incontext.baselines import Persistence
from fmrl_jax.incontext.kernel import ContextKernel, KernelFit
from fmrl_jax.incontext.regression import Regressions
from fmrl_jax.interfaces import Forecast
from fmrl_jax.pretrained import SeriesModel

BACKTESTS, BACKTEST_ROWS = 8, 512
"""Each back-test costs a call of the pretrained model, on at most so many rows."""


class TSFM(InContextModel):
    """A time-series foundation model. Planned actions are its covariates, if it takes any.

    Sample paths have the covariance of its errors in back-tests inside the context.
    """

    model: SeriesModel
    """The pretrained model, from ``pretrained.load_series_model`` or ``SeriesModel.of``."""

    @property
    def follows_plans(self) -> bool:
        return self.model.takes_covariates

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Array | None, horizon: int, num_samples: int
    ) -> Forecast:
        (_, applied, _), planned = past_and_plan(rows, actions, horizon)
        mean = _forecast(self.model, rows, applied, planned)
        if len(rows) < FEWEST_ROWS:
            errors = (
                Persistence()._continue(key, rows, None, horizon, num_samples).samples - rows[-1]
            )
        else:
            _, found = _backtests(self.model, rows, applied, backtest_steps(len(rows), horizon))
            errors = student_paths(key, error_factors(found, horizon), num_samples)
        return Forecast(mean=mean, samples=mean + errors)

    def _predictor(
        self, key: PRNGKeyArray, params: PyTree, context: Context, guess: Array
    ) -> PlanPredictor:
        return lambda planned: _forecast(self.model, context.rows, context.actions, planned)


class Hybrid(ContextKernel):
    """``ContextKernel`` and a time-series model, mixed by step and feature.

    The weight of each is the inverse of its squared error in back-tests inside the context.
    In planning, the pretrained model corrects the last plan's path, and all candidates share that
    correction. So an action costs one call of it.
    """

    model: SeriesModel
    """The pretrained model, from ``pretrained.load_series_model`` or ``SeriesModel.of``."""

    def _backtest(
        self, rows: Array, actions: Array, joined: Array, steps: int
    ) -> tuple[KernelFit, Array]:
        starts, pretrained = _backtests(self.model, rows, actions, steps)
        regressions, errors, fitted = Regressions.fit(rows, actions, joined, steps, starts)
        whole = joined[starts[:, None] + np.arange(steps)].all(axis=1)[:, None, None]
        fitted, pretrained = (jnp.where(whole, x, 0) for x in (fitted, pretrained))
        own, other = (smooth_over_steps(jnp.mean(x**2, axis=0)) for x in (fitted, pretrained))
        share = own / (own + other + 1e-12)
        mixed = smooth_over_steps(jnp.mean((fitted + share * (pretrained - fitted)) ** 2, axis=0))
        # The regressions have more back-tests, so theirs give the errors' shape.
        return KernelFit(regressions, share), errors * jnp.sqrt((mixed + 1e-12) / (own + 1e-12))

    def _correction(
        self, params: KernelFit, rows: Array, actions: Array, planned: Array, fitted: Array
    ) -> Array:
        assert params.pretrained_weight is not None
        gap = _forecast(self.model, rows, actions, planned) - fitted
        return hold_last(params.pretrained_weight, len(planned)) * gap

    def _predictor(
        self, key: PRNGKeyArray, params: PyTree, context: Context, guess: Array
    ) -> PlanPredictor:
        fitted = super()._predictor(key, params, context, guess)
        correction = self._correction(params, context.rows, context.actions, guess, fitted(guess))
        return lambda planned: fitted(planned) + correction


def _forecast(model: SeriesModel, rows: Array, actions: Array, planned: Array) -> Array:
    """Each row's covariate is the action that led to it."""
    return model.continue_table(rows, jnp.pad(jnp.vstack([actions, planned]), ((1, 0), (0, 0))))


def _backtests(
    model: SeriesModel, rows: Array, actions: Array, steps: int
) -> tuple[np.ndarray, Float[Array, "backtests steps features"]]:
    """The last rows of some contexts of one length, and the errors from there."""
    gap = int(np.clip((len(rows) // 3 - steps) // (BACKTESTS - 1), 1, steps))
    starts = len(rows) - 1 - steps - gap * np.arange(BACKTESTS)
    seen = starts[:, None] + np.arange(-min(starts[-1], BACKTEST_ROWS - 1), 1)
    ahead = starts[:, None] + np.arange(steps)
    found = jax.vmap(_forecast, (None, 0, 0, 0))(
        model, rows[seen], actions[seen[:, :-1]], actions[ahead]
    )
    return starts, found - rows[ahead + 1]
