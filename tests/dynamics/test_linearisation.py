from dataclasses import replace

import control
import jax
import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.commands.fit.response_plots import response_figures
from fmrl_jax.dynamics import GRU, MLP, StateSpace, linearise
from fmrl_jax.dynamics.linearisation import typical
from tests.systems import GAINS, LAGS, Lags, lags_data, lags_ensemble, lags_model, untrained

KEY = jax.random.key(0)


@pytest.mark.parametrize("make", [lags_ensemble, lags_model])
def test_a_linear_model_gives_its_own_matrices_in_the_users_units(make):
    found = linearise(make(), {"Y": 0.5, "d": 0.4})
    for name, wanted in {"A": np.diag(LAGS), "B": GAINS, "C": np.eye(2), "D": 0}.items():
        np.testing.assert_allclose(getattr(found, name), wanted, atol=1e-6)
    np.testing.assert_allclose(found.action, [0.15, 0.4], atol=1e-4)
    np.testing.assert_allclose(found.observation, [0.5, -0.075], atol=1e-4)


def test_python_control_takes_it_and_agrees_with_its_responses():
    found = linearise(lags_ensemble(feedthrough=np.array([[0.5, 0], [0, 0.1]])))
    system = control.ss(found.A, found.B, found.C, found.D, found.dt)
    np.testing.assert_allclose(found.D, [[0.5, 0], [0, 0.1]], atol=1e-6)
    np.testing.assert_allclose(system.dcgain(), (GAINS + found.D) / (1 - LAGS[:, None]), atol=1e-4)
    steps = control.step_response(system, np.arange(9)).outputs
    np.testing.assert_allclose(found.step_response(8), np.moveaxis(steps, -1, 0), atol=1e-9)
    np.testing.assert_allclose(found.frequency_response([0.3])[0], system(np.exp(0.3j)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "network",
    [
        StateSpace(order=3, delays=(2, 0), history=8),
        pytest.param(MLP(history=4), marks=pytest.mark.long),
        pytest.param(GRU(hidden=4), marks=pytest.mark.long),
    ],
)
def test_its_step_response_is_that_of_the_forecast_near_an_equilibrium(network):
    model = untrained(network, lags_data()).member(1)
    found = linearise(model, equilibrium=False)
    rows = network.history

    def path(change):
        actions = np.tile(found.action, (rows + 3, 1))
        actions[rows - 1 :] += change
        return model.forecast(KEY, np.tile(found.observation, (rows, 1)), actions, horizon=4).mean

    wanted = np.stack([(path(x) - path(-x)) / 0.02 for x in 0.01 * np.eye(2)], axis=-1)
    # The model drifts from a point that is no equilibrium, and its slopes change a little.
    np.testing.assert_allclose(found.step_response(4)[1:], wanted, atol=0.1 * np.abs(wanted).max())


def test_points_that_cannot_be_are_refused():
    with pytest.raises(InputError, match="no equilibrium with these values of y, u"):
        linearise(lags_ensemble(), {"y": 1, "u": -1})
    assert linearise(lags_ensemble(), {"y": 1, "u": -1}, equilibrium=False).drift > 0.1
    with pytest.raises(InputError, match="Choose from y, z, u, d"):
        linearise(lags_ensemble(), {"q": 1})
    with pytest.raises(InputError, match="from 0 to 1"):
        linearise(lags_ensemble(), member=2)


def test_members_on_both_sides_of_an_angles_seam_rest_between_them():
    model = lags_ensemble()
    schema = replace(model.schema, angles=("y",))
    model = model.replace(coordinates=model.coordinates.replace(schema=schema))
    found = [replace(linearise(lags_ensemble()), observation=np.array([x, 0])) for x in (3.1, -3.1)]
    assert np.cos(typical(model, found).observation[0]) == pytest.approx(-1)


def test_models_without_a_mean_path_or_a_forward_derivative_are_refused():
    backward_only = jax.custom_vjp(lambda x: x)
    backward_only.defvjp(lambda x: (x, None), lambda _, slope: (slope,))

    class Random(Lags):
        def step(self, key, state, action):
            return super().step(key, state + jax.random.normal(key), action)

    class Adjoint(Lags):
        def step(self, key, state, action):
            return super().step(key, backward_only(state), action)

    for kind, message in {Random: "steps are random", Adjoint: "forward mode"}.items():
        with pytest.raises(InputError, match=message):
            linearise(lags_model().replace(inner=kind()))
    assert response_figures(lags_model().replace(inner=Adjoint()), np.arange(2)) == []


def test_an_unstable_member_stands_for_the_model_only_where_most_are_unstable():
    model = lags_ensemble()
    stable = linearise(model)
    unstable = replace(stable, A=np.diag([1.02, 0.5]))
    np.testing.assert_array_equal(typical(model, [unstable, stable]).A, stable.A)
    assert typical(model, [unstable, unstable, stable]).A[0, 0] > stable.A[0, 0]
