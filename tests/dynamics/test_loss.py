import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fmrl_jax.dynamics import effective_horizon, gaussian_nll, horizon_weights, multistep_loss

KEY = jax.random.key(0)


def linear_loss(theta, targets, weights, **options):
    def step(key, state, action):
        return theta * state, theta * state

    return multistep_loss(step, KEY, jnp.array(1.5), None, jnp.array(targets), weights, **options)


@given(st.floats(0.01, 100), st.sampled_from([1, 2, 10, 200]))
def test_weights_are_geometric_and_sum_to_one(beta, horizon):
    weights = np.asarray(horizon_weights(beta, horizon), np.float64)
    expected = beta ** (np.arange(horizon) - (horizon - 1) * (beta > 1))
    np.testing.assert_allclose(weights, expected / expected.sum(), rtol=1e-3, atol=1e-9)
    assert 1 <= effective_horizon(weights) <= horizon + 1e-3


def test_effective_horizon_has_its_closed_form():
    assert effective_horizon(horizon_weights(0.5, 60)) == pytest.approx(1 / (1 - 0.5))
    assert effective_horizon(np.array([0.0, 0.0, 4.0])) == 3


def test_value_and_gradient_are_those_of_the_two_step_polynomial():
    theta, s, (o1, o2), alpha = 0.8, 1.5, (1.0, 0.4), 0.3
    (total, steps), slope = jax.value_and_grad(linear_loss, has_aux=True)(
        theta, (o1, o2), [alpha, 1 - alpha]
    )
    first, second = theta * s - o1, theta**2 * s - o2
    np.testing.assert_allclose(steps, [first**2, second**2], rtol=1e-5)
    assert total == pytest.approx(alpha * first**2 + (1 - alpha) * second**2, rel=1e-5)
    # Feeding the first prediction back as fixed data would halve the second term.
    assert slope == pytest.approx(
        2 * alpha * first * s + 4 * (1 - alpha) * second * theta * s, rel=1e-5
    )


def test_masked_steps_count_for_nothing_even_as_nan():
    differentiate = jax.value_and_grad(linear_loss, has_aux=True)
    (total, steps), slope = differentiate(0.8, (1.0, np.nan), [0.3, 0.7], mask=[True, False])
    (expected, _), expected_slope = differentiate(0.8, (1.0,), [0.3])
    assert [float(x) for x in (total, steps[1], slope)] == pytest.approx(
        [float(expected), 0, float(expected_slope)]
    )


def test_any_state_and_loss_will_do_and_each_step_has_its_own_key():
    def step(key, state, action):
        state = {"sum": state["sum"] + action}
        return state, (state["sum"], jax.random.uniform(key)), "ignored"

    def losses(loss):
        return multistep_loss(
            step, KEY, {"sum": 0.0}, jnp.arange(3.0), jnp.ones(3), jnp.ones(3), loss=loss
        )[1]

    assert losses(lambda prediction, target: prediction[0] - target).tolist() == [-1, 0, 2]
    assert len(set(losses(lambda prediction, target: prediction[1]).tolist())) == 3


def test_weights_of_another_length_are_refused():
    with pytest.raises(AssertionError, match="shape"):
        linear_loss(0.8, (1.0, 0.4), [1.0])


def test_gaussian_nll_matches_scipy():
    mean, std, target = np.random.default_rng(0).uniform(0.5, 2, (3, 4))
    found = gaussian_nll((jnp.array(mean), jnp.log(std)), jnp.array(target))
    assert found == pytest.approx(-stats.norm.logpdf(target, mean, std).mean(), rel=1e-5)
