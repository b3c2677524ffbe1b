from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import lsq_linear

from fmrl_jax import InputError
from fmrl_jax.planning import cem, mppi, planners, random_shooting, shift_plan

KEY = jax.random.key(0)
LOW, HIGH = np.array([-1.0, 10.0]), np.array([2.0, 11.0])
MIDDLE = np.tile((LOW + HIGH) / 2, (2, 1))
PLANNERS = {
    "cem": partial(cem, candidates=256, rounds=12),
    "mppi": partial(mppi, candidates=512, rounds=12, temperature=0.02, spread=0.15),
    "shooting": partial(random_shooting, candidates=100_000),
}
every_planner = pytest.mark.parametrize("planner", PLANNERS.values(), ids=PLANNERS)


@every_planner
def test_the_plan_is_that_of_bounded_least_squares(planner):
    matrix = np.eye(4) + 0.3 * np.random.default_rng(0).normal(size=(4, 4))
    target = matrix @ np.array([0.3, 10.2, 3.0, 10.9])
    best = lsq_linear(matrix, target, (np.tile(LOW, 2), np.tile(HIGH, 2))).x
    assert best[2] == pytest.approx(HIGH[0])
    plan = planner(KEY, lambda x: -jnp.sum((matrix @ x.ravel() - target) ** 2), MIDDLE, LOW, HIGH)
    assert np.all((plan >= LOW) & (plan <= HIGH))
    errors = [np.sum((matrix @ x - target) ** 2) for x in (plan.ravel(), best, MIDDLE.ravel())]
    # Uniform draws seldom come near a bound, where this optimum lies.
    share = 0.04 if planner.func is random_shooting else 0.01
    assert errors[0] - errors[1] < share * (errors[2] - errors[1])


@every_planner
@pytest.mark.parametrize("broken", [np.nan, np.inf, -np.inf])
def test_a_score_that_is_not_finite_ranks_last(planner, broken):
    plan = planner(
        KEY, lambda x: jnp.where(x[0, 0] > 0.5, broken, x[0, 0]), jnp.zeros((1, 1)), -1.0, 1.0
    )
    assert 0.4 < plan[0, 0] <= 0.5
    start = jnp.full((3, 1), 0.25)
    np.testing.assert_array_equal(
        planner(KEY, lambda x: broken * jnp.ones(()), start, -1, 1), start
    )


@pytest.mark.parametrize("planner", [random_shooting, partial(cem, elites=1e-3, rounds=8), mppi])
def test_a_warm_start_keeps_a_plan_that_no_draw_would_find(planner):
    needle = jnp.sin(jnp.arange(30.0))[:, None] / 2

    def score(plan):
        return 100 * jnp.exp(-jnp.sum((plan - needle) ** 2) * 10) + plan.mean()

    assert score(planner(KEY, score, needle, -1.0, 1.0)) > 90
    assert score(planner(KEY, score, 0 * needle, -1.0, 1.0)) < 10


@pytest.mark.parametrize("planner", [random_shooting, cem, mppi])
def test_planners_map_over_goals_and_ignore_the_score_s_units(planner):
    def solve(goal, unit):
        return planner(KEY, lambda x: -unit * jnp.abs(x - goal).sum(), jnp.zeros((1, 1)), -1, 1)

    plans = jax.jit(jax.vmap(solve))(
        jnp.array([-0.5, 0.7, 0.7]), jnp.array([1, 1, 2.0**20])
    ).ravel()
    np.testing.assert_allclose(plans[:2], [-0.5, 0.7], atol=0.03)
    assert plans[1] == pytest.approx(float(plans[2]), abs=1e-5)


def test_shifting_and_bad_arguments():
    assert shift_plan(jnp.arange(3.0)[:, None]).ravel().tolist() == [1, 2, 2]
    with pytest.raises(InputError, match=r"\[horizon, act\]"):
        cem(KEY, jnp.sum, jnp.zeros(3), -1, 1)
    with pytest.raises(InputError, match="correlation"):
        mppi(KEY, jnp.sum, jnp.zeros((3, 1)), -1, 1, correlation=1.0)


def test_a_long_plan_gets_the_same_noise_without_a_matrix(monkeypatch):
    key, shape = jax.random.key(0), (2, 3, 9, 2)
    by_matrix = planners._noise(key, shape, 0.7)
    monkeypatch.setattr(planners, "LONGEST_MIXED", 1)
    np.testing.assert_allclose(planners._noise(key, shape, 0.7), by_matrix, atol=1e-5)
    assert jax.eval_shape(lambda: planners._noise(key, (2, 10**5, 1), 0.7)).shape[1] == 10**5
