"""A curved model fitted to the context, with no gradient step."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from fmrl_jax.incontext.backtests import FEWEST_ROWS, backtest_steps, error_factors, student_paths
from fmrl_jax.incontext.base import Context, InContextModel, PlanPredictor, past_and_plan
from fmrl_jax.incontext.baselines import Persistence
from fmrl_jax.incontext.regression import Regressions
from fmrl_jax.interfaces import Forecast

LATEST_WEIGHT = 2.1
"""A back-test's weight grows to this as a square: later ones were fitted to more, and are nearer.
The mean is 0.7, because the regressions' disagreement holds the rest of the error."""


class KernelFit(NamedTuple):
    """What is fitted to a context. Checkpoints of ``train mpc`` hold the fields in this order."""

    regressions: Regressions
    pretrained_weight: Float[Array, "steps features"] | None = None
    """In a ``Hybrid``, the weight of the pretrained model against the regressions."""


class ContextKernel(InContextModel):
    """Kernel ridge regressions on the latest rows and actions, weighted by their back-tests.

    It fits the latest 1,024 rows. Sample paths have the covariance of the back-tests' errors, and
    widen where the regressions disagree.

    A ``vmap`` of ``forecast`` that is sharded over CPU devices can deadlock in XLA. There, use
    ``jax.lax.map`` on each device.
    """

    @property
    def follows_plans(self) -> bool:
        return True

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Array | None, horizon: int, num_samples: int
    ) -> Forecast:
        if len(rows) < FEWEST_ROWS:
            return Persistence()._continue(key, rows, actions, horizon, num_samples)
        past, planned = past_and_plan(rows, actions, horizon)
        params, errors = self._backtest(*past, backtest_steps(len(rows), horizon))
        fitted, disagreement = params.regressions.forecast(*past, planned)
        mean = fitted + self._correction(params, *past[:2], planned, fitted)
        weights = np.linspace(0, LATEST_WEIGHT**0.5, len(errors), dtype=np.float32)[:, None, None]
        factors = error_factors(errors * weights, horizon), disagreement
        return Forecast(mean, mean + student_paths(key, jnp.concatenate(factors), num_samples))

    def _fit_context(self, rows: Array, actions: Array, joined: Array, horizon: int) -> KernelFit:
        # A planner rolls out thousands of paths, and cannot afford every regression.
        params, _ = self._backtest(rows, actions, joined, backtest_steps(len(rows), horizon))
        return params._replace(regressions=params.regressions.best())

    def _backtest(
        self, rows: Array, actions: Array, joined: Array, steps: int
    ) -> tuple[KernelFit, Array]:
        """The fit, and the errors of the back-tests."""
        regressions, errors, _ = Regressions.fit(rows, actions, joined, steps, jnp.zeros(0, int))
        return KernelFit(regressions), errors

    def _correction(
        self, params: KernelFit, rows: Array, actions: Array, planned: Array, fitted: Array
    ) -> Array | float:
        """What is added to the regressions' path under a plan."""
        return 0.0

    def _predictor(
        self, key: PRNGKeyArray, params: PyTree, context: Context, guess: Array
    ) -> PlanPredictor:
        return lambda planned: params.regressions.forecast(*context, planned)[0]
