"""A curved model fitted to the context, with no gradient step."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.incontext.backtests import FEWEST_ROWS, backtest_steps, error_factors, student_paths
from fmrl_jax.incontext.base import InContextModel, Outlook, past_and_plan
from fmrl_jax.incontext.baselines import Persistence
from fmrl_jax.incontext.regression import Regressions
from fmrl_jax.interfaces import Forecast

LATEST_WEIGHT = 2.1
"""A back-test's weight grows to this as a square: later ones were fitted to more, and are nearer.
The mean is 0.7, because the regressions' disagreement holds the rest of the error."""


class ContextKernel(InContextModel):
    """Kernel ridge regressions on the latest rows and actions, weighted by their back-tests.

    It fits the latest 1,024 rows. Sample paths have the covariance of the back-tests' errors, and
    widen where the regressions disagree.
    """

    @property
    def follows_plans(self) -> bool:
        return True

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Any, horizon: int, num_samples: int
    ) -> Forecast:
        if len(rows) < FEWEST_ROWS:
            return Persistence()._continue(key, rows, actions, horizon, num_samples)
        past, planned = past_and_plan(rows, actions, horizon)
        lesson, errors = self._backtest(*past, backtest_steps(len(rows), horizon))
        mean = self._outlook(key, lesson, *past, planned)(planned)
        weights = np.linspace(0, LATEST_WEIGHT**0.5, len(errors), dtype=np.float32)[:, None, None]
        factors = error_factors(errors * weights, horizon), lesson[0].forecast(*past, planned)[1]
        return Forecast(mean, mean + student_paths(key, jnp.concatenate(factors), num_samples))

    def _learn(self, rows: Array, actions: Array, joined: Array, horizon: int) -> Any:
        # A planner rolls out thousands of paths, and cannot afford every regression.
        (regressions, *rest), _ = self._backtest(
            rows, actions, joined, backtest_steps(len(rows), horizon)
        )
        return regressions.best(), *rest

    def _backtest(
        self, rows: Array, actions: Array, joined: Array, steps: int
    ) -> tuple[Any, Array]:
        """The regressions with whatever else is learned, and the errors of the back-tests."""
        regressions, errors, _ = Regressions.fit(rows, actions, joined, steps, jnp.zeros(0, int))
        return (regressions,), errors

    def _outlook(
        self, key: PRNGKeyArray, lesson: Any, rows: Array, actions: Array, joined: Array, guess: Any
    ) -> Outlook:
        return lambda planned: lesson[0].forecast(rows, actions, joined, planned)[0]
