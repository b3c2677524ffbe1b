"""A fitted model's intervals after its latest errors."""

import jax
import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import adapt_intervals, calibrate

KEY, HORIZON = jax.random.key(0), 4


@jax.tree_util.register_static
class Lag:
    """Two lags, which the one action drives."""

    def start(self, key, observations, actions=None):
        return observations[-1]

    def step(self, key, state, action):
        state = 0.5 * state + action
        return state, state, None


def episode(rows, noise, seed):
    random = np.random.default_rng(seed)
    actions, states = random.normal(size=(rows, 1)), np.zeros((rows, 2))
    for row in range(1, rows):
        states[row] = 0.5 * states[row - 1] + actions[row - 1] + random.normal(0, noise, 2)
    return states, actions


@pytest.fixture(scope="module")
def model():
    states, actions = episode(1000, 0.1, 0)
    table = {"a": states[:, 0], "b": states[:, 1], "u": actions[:, 0]}
    data = load_trajectories(table, observations=["a", "b"], actions=["u"])
    return calibrate(Lag(), KEY, data, horizon=HORIZON, context=1)


def widening(model, *rows):
    return adapt_intervals(model, *rows).calibration.noise / model.calibration.noise


def test_intervals_widen_as_the_errors_grew_and_never_narrow(model):
    found = [widening(model, *episode(300, [0.3, 0.02], seed)) for seed in range(8)]
    grown, shrunk = np.moveaxis(found, -1, 0)
    np.testing.assert_allclose(grown.mean(axis=0), 3, rtol=0.2)
    np.testing.assert_array_equal(shrunk, 1)
    assert np.mean([widening(model, *episode(300, 0.1, seed)) for seed in range(8)]) < 1.2


def test_planned_actions_and_empty_cells_are_no_errors(model):
    states, actions = episode(300, 0.3, 1)
    plan = np.vstack([actions[:-1], np.full((9, 1), 50)])
    np.testing.assert_array_equal(widening(model, states, plan), widening(model, states, actions))
    states, actions = episode(300, 0.02, 1)
    states[2::5] = np.nan  # Most forecasts cross one.
    np.testing.assert_array_equal(widening(model, states, actions), 1)
    states[0, 0] = np.nan
    assert np.isfinite(widening(model, states, actions)).all()
    assert adapt_intervals(model, states[1:2]) is model
    states, actions = episode(33, 0.3, 1)
    states[31, 0] = np.nan  # The only row that ends a whole context and has a row after it.
    assert adapt_intervals(model, states, actions) is model


@pytest.mark.parametrize("phase", range(5))
def test_no_forecast_starts_from_a_held_value(model, phase):
    states, actions = episode(300, 0.02, 1)
    states[phase::5, 0] = np.nan
    np.testing.assert_array_equal(widening(model, states, actions), 1)
    states, actions = episode(300, 0.3, 1)
    states[phase::5, 0] = np.nan
    np.testing.assert_allclose(widening(model, states, actions).mean(), 3, rtol=0.3)


def test_refuses_rows_of_other_shapes_and_a_model_without_intervals(model):
    states, actions = episode(20, 0.1, 0)
    with pytest.raises(InputError, match=r"Give \[rows, 2\]"):
        adapt_intervals(model, states[:, 0], actions)
    for wrong in (None, actions[:5], actions * np.nan):
        with pytest.raises(InputError, match=r"`actions` as \[19, 1\]"):
            adapt_intervals(model, states, wrong)
    with pytest.raises(InputError, match="Call calibrate first"):
        adapt_intervals(Lag(), states, actions)
