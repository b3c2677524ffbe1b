"""The kernel regressions, and a time-series model alone and beside them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax import metrics
from fmrl_jax.data.windows import Past
from fmrl_jax.incontext import TSFM, ContextKernel, ContextLinear, Hybrid
from fmrl_jax.incontext.context_fit import ContextFit
from fmrl_jax.incontext.regression import Regressions
from fmrl_jax.pretrained import SeriesModel
from tests.systems import spring

KEY = jax.random.key(0)
SEASONAL = SeriesModel.of(lambda series: series[-13:])


def episode(steps=160, **options):
    arrays = spring(1, steps, **options)
    return arrays["observations"][0], arrays["actions"][0, :-1]


def error(model, rows, actions):
    found = model.forecast(KEY, rows[:-10], actions, horizon=10)
    return np.mean((found.mean - rows[-10:]) ** 2, axis=0) / rows.var(axis=0)


@pytest.mark.long
def test_the_kernel_learns_a_curved_spring_that_a_line_cannot():
    rows, actions = episode()
    assert (
        error(ContextKernel(), rows, actions).mean()
        < error(ContextLinear(), rows, actions).mean() / 5
    )


@pytest.mark.long
def test_a_back_test_is_a_forecast_from_the_rows_before_it():
    rows, actions = map(jnp.asarray, episode(60))
    joined, start = jnp.ones(59, bool), 40
    model = jax.jit(Regressions.fit, static_argnums=3)(
        rows, actions, joined, 3, jnp.array([start])
    )[0]
    targets = jnp.diff(rows, axis=0) / model.step_scale
    setting = model.gains[1], model.curves[1]
    duals = np.asarray(model._solve(*setting, targets, joined, jnp.array([start]))[0])
    gram = np.asarray(jax.vmap(lambda x: model._kernel(*setting, x))(model.inputs))[:start, :start]
    assert not duals[start:].any()
    # Ridge regression on those rows alone leaves errors in proportion to its dual weights.
    for residuals, own in zip(
        (targets[:start] - gram @ duals[:start]).T, duals[:start].T, strict=True
    ):
        assert np.corrcoef(residuals, own)[0, 1] > 0.99


def test_the_hybrid_takes_each_column_from_the_model_that_knows_it():
    rows, actions = episode()
    pulses = np.arange(len(rows))[:, None] % 13 == 0  # Four rows say nothing of the next pulse.
    rows = np.hstack([rows, pulses])
    fitted, pretrained, both = (
        error(model, rows, actions) for model in (ContextKernel(), TSFM(SEASONAL), Hybrid(SEASONAL))
    )
    assert max(pretrained[2], both[2]) < 1e-4 < 0.1 < fitted[2]
    assert both[:2].mean() < 1.5 * fitted[:2].mean() < pretrained[:2].mean() / 3


@pytest.mark.parametrize("model", [TSFM(SeriesModel.of(lambda x: x[-1:])), ContextKernel()])
@pytest.mark.long
def test_paths_of_a_random_walk_are_coherent_and_hold_the_truth(model):
    walks = np.random.default_rng(0).normal(size=(60, 128, 1)).cumsum(axis=1)
    forecast = jax.vmap(lambda key, rows: model.forecast(key, rows, horizon=8))
    found = forecast(jax.random.split(KEY, 60), walks[:, :-8])
    pits = metrics.pit(np.asarray(found.samples).swapaxes(0, 1), walks[:, -8:])
    assert metrics.coverage(pits.reshape(2, -1)) == pytest.approx(0.9, abs=0.07)
    errors = np.asarray(found.samples - found.mean[:, None]).reshape(-1, 8)
    assert np.corrcoef(errors[:, 6], errors[:, 7])[0, 1] == pytest.approx((7 / 8) ** 0.5, abs=0.06)


@pytest.mark.parametrize("model", [ContextLinear(), ContextKernel()])
def test_a_planner_s_model_learns_nothing_from_the_ends_of_episodes(model):
    # Each episode of 15 steps starts far from where the last one ended.
    random = np.random.default_rng(0)
    actions = random.normal(size=(10, 15, 1))
    actions -= actions.mean()  # Before an episode's start, the mean action is assumed.
    rows = 5 * random.normal(size=(10, 1, 1)) + actions.cumsum(axis=1) - actions
    past = Past(
        *map(jnp.asarray, (rows.reshape(-1, 1), actions.reshape(-1, 1), np.arange(150) % 15 < 14))
    )

    @jax.jit
    def path(plan):
        return ContextFit.fit(model, past, 3).predictor(model, KEY, past, jnp.ones(1), 0 * plan)(
            plan
        )

    np.testing.assert_allclose(
        path(jnp.array([[1.0], [-0.5], [1.0]]))[:, 0], [2, 1.5, 2.5], atol=0.03
    )
