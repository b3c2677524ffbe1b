from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from fmrl_jax.rewards import Bilevel, Gaussian, QuadraticReward, exact_loss

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3))
Y = X @ RANDOM.normal(size=(3, 2)) + RANDOM.multivariate_normal(
    [0, 0], [[0.5, 0.3], [0.3, 0.4]], 300
)
RESIDUALS = Y - X @ np.linalg.lstsq(X, Y)[0]
SIGMA, DATA = RESIDUALS.T @ RESIDUALS / 300, (jnp.asarray(X), jnp.asarray(Y))
START = {"kernel": jnp.zeros((3, 2)), "log_scale": jnp.zeros(2), "lower": jnp.zeros((2, 2))}
REWARD = QuadraticReward.of(np.array([[1.0, 0.2], [0.2, 0.7]]))


def mean_over_rows(loss):
    def objective(params, reward, data):
        def one(x, y):
            return loss(
                Gaussian(x @ params["kernel"], params["log_scale"], params["lower"]), reward, y
            )

        return jax.vmap(one)(*data).mean()

    return objective


PROBLEM = Bilevel(mean_over_rows(exact_loss), mean_over_rows(lambda p, _, y: -p.log_prob(y)))


def closed_form(values):
    """The outer loss of the inner solution N(least squares, U⁻¹ / 2), in float64."""
    factor = np.exp(values[:2])[:, None] * (np.tril(values[2:].reshape(2, 2), -1) + np.eye(2))
    precision = 2 * factor @ factor.T
    return (np.trace(precision @ SIGMA) - np.log(np.linalg.det(precision))) / 2 + np.log(2 * np.pi)


def relative(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_the_hypergradient_matches_the_closed_form_and_finite_differences():
    gradient, params, info = jax.jit(PROBLEM.hypergradient)(START, REWARD, DATA)
    (values, unravel), found = ravel_pytree(REWARD), ravel_pytree(gradient)[0]
    at, steps = np.asarray(values, float), np.eye(6)
    expected = [(closed_form(at + 1e-6 * d) - closed_form(at - 1e-6 * d)) / 2e-6 for d in steps]
    assert relative(found, np.array(expected)) < 1e-3
    assert info.loss == pytest.approx(closed_form(at), rel=1e-4)
    assert info.inner.converged and info.linear.converged  # noqa: PT018

    def outer(values):
        return PROBLEM.outer(PROBLEM.solve(params, unravel(values), DATA)[0], None, DATA)

    # Differences of real solves, of fourth order, since float32 needs wide steps.
    points = values + 0.05 * np.array([2, 1, -1, -2])[:, None, None] * steps
    losses, slopes = jax.jit(jax.vmap(jax.value_and_grad(outer)))(np.vstack([values, *points]))
    differences = np.array([-1, 8, -8, 1]) @ np.reshape(np.float64(losses[1:]), (4, 6)) / 0.6
    assert relative(found, differences) < 1e-3
    assert relative(slopes[0], found) < 1e-3


@pytest.mark.long
def test_minimising_finds_the_optimal_reward_and_warm_starts():
    problem = replace(PROBLEM, inner_steps=5)  # too few for a cold start
    optimiser = optax.adam(optax.linear_schedule(0.1, 0, 200), b1=0.5)
    reward, _, infos = problem.minimise(START, REWARD, DATA, optimiser=optimiser, steps=200)
    assert relative(reward.matrix, np.linalg.inv(SIGMA) / 2) < 0.01
    assert not infos.inner.converged[0]
    assert infos.inner.residual[-1] < infos.inner.residual[0] / 100


def test_a_direct_term_counts_and_a_short_solve_is_reported():
    stiffness = jnp.array([1.0, 10.0, 100.0])
    problem = Bilevel(
        inner=lambda x, reward, _: jnp.sum(stiffness * x**2 / 2 - reward["pull"] * x),
        outer=lambda x, reward, _: x.sum() + 3 * reward["pull"],
        inner_optimiser=optax.sgd(0.019),
        inner_steps=2000,
        inner_tolerance=1e-4,
    )
    gradient, _, info = problem.hypergradient(jnp.zeros(3), {"pull": 2})
    assert gradient["pull"] == pytest.approx(4.11, rel=1e-4)
    assert (info.inner.converged, info.linear.converged) == (True, True)
    short = replace(problem, inner_steps=3, linear_steps=1)
    *_, info = short.hypergradient(jnp.zeros(3), {"pull": 2})
    assert (info.inner.converged, info.linear.converged) == (False, False)


@pytest.mark.long
def test_memory_does_not_grow_with_the_inner_steps():
    def held(steps):
        problem = replace(PROBLEM, inner_optimiser=optax.adam(0.01), inner_steps=steps)
        outer = jax.grad(lambda u: PROBLEM.outer(problem.solve(START, u, DATA)[0], u, DATA))
        return jax.jit(outer).lower(REWARD).compile().memory_analysis().temp_size_in_bytes

    assert held(100_000) == held(10)
