from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import MLP, ContextNetwork, fit_dynamics
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.member import bind
from fmrl_jax.dynamics.transfer import Transfer
from tests.own_networks import Residual
from tests.systems import lags_data, lags_ensemble, lags_log, untrained

KEY = jax.random.key(0)
NAMES = {"y": "level", "u": "valve"}


def other_log(rows=200, gain=1.0):
    """The same system with other names and scales, and its columns in another order."""
    log = lags_log(rows)
    return {"z": log["z"], "level": gain * log["y"], "d": log["d"], "valve": log["u"]}


def other_data(**options):
    return load_trajectories(other_log(**options), actions=["d", "valve"])


@pytest.mark.parametrize(
    "network",
    [
        MLP(history=3, gaussian=True),
        *(pytest.param(x, marks=pytest.mark.long) for x in (ContextNetwork(), Residual())),
    ],
)
def test_a_model_forecasts_the_same_in_other_scales_and_columns_and_after_loading(
    tmp_path, network
):
    model, data = untrained(network, lags_data()), other_data()
    moved = Transfer.of(model, data.schema, NAMES).as_it_is(Coordinates.fit(data))
    fmrl_jax.save(moved, tmp_path)
    rows, actions = data.observations[:9], data.actions[:13]
    wanted = model.forecast(KEY, rows[:, ::-1], actions[:, ::-1], horizon=5, num_samples=512)
    found = fmrl_jax.load(tmp_path, network=network).forecast(
        KEY, rows, actions, horizon=5, num_samples=512
    )
    np.testing.assert_allclose(found.mean, wanted.mean[:, ::-1], atol=1e-4)
    np.testing.assert_allclose(
        found.samples.std(axis=0), wanted.samples.std(axis=0)[:, ::-1], rtol=0.2
    )


def test_a_partial_adaptation_reaches_only_biases_and_last_layers():
    model, data = untrained(MLP(hidden=(4,)), lags_data()).member(0), other_data()
    transfer = Transfer.of(model, data.schema, NAMES)
    network = bind(replace(transfer.network, partial=True), Coordinates.fit(data))
    params = jax.tree.map(lambda x: x[0], transfer.weights)
    slopes = jax.grad(lambda x: network.step(x, jnp.ones(2), jnp.ones(2))[1].sum())(params)
    layers = jax.tree.map(lambda x: bool(x.any()), slopes["inherited"]["transition"]["layers"])
    assert layers == {
        "head": {"bias": True, "kernel": True},
        "hidden_0": {"bias": True, "kernel": False},
    }


def test_all_weights_of_a_partly_adapted_model_learn_when_it_is_adapted_again():
    model, data = untrained(MLP(hidden=(4,)), lags_data(), members=1), other_data()
    first, coordinates = Transfer.of(model, data.schema, NAMES), Coordinates.fit(data)
    adapted = replace(first, network=replace(first.network, partial=True)).as_it_is(coordinates)
    again = Transfer.of(adapted, data.schema)
    network, params = bind(again.network, coordinates), jax.tree.map(lambda x: x[0], again.weights)
    slopes = jax.grad(lambda x: network.step(x, jnp.ones(2), jnp.ones(2))[1].sum())(params)
    assert slopes["inherited"]["inherited"]["transition"]["layers"]["hidden_0"]["kernel"].any()


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {}, "observations y, z, and the data has z, level"),
        ({"y": "level"}, {}, "actions u, d, and the data has d, valve"),
        ({"q": "level"}, {}, "MODEL is one of y, z, u, d"),
        (NAMES, {"folds": 3}, "Leave it out, or `init`"),
    ],
)
def test_data_that_does_not_fit_is_refused(columns, options, message):
    with pytest.raises(InputError, match=message):
        fit_dynamics(other_data(), init=lags_ensemble(), init_map=columns, **options)


def test_another_time_step_is_refused():
    model = untrained(MLP(), load_trajectories(lags_log(), actions=["u", "d"], dt=1.0))
    with pytest.raises(InputError, match="time step of 1 s, and the data has 2 s"):
        fit_dynamics(load_trajectories(lags_log(), actions=["u", "d"], dt=2.0), init=model)


def test_an_action_that_the_new_rows_hold_keeps_its_effect():
    model, held = lags_ensemble(), other_log() | {"valve": np.zeros(200)}
    data, rows, actions = other_data(), np.zeros((1, 2)), np.ones((3, 2))
    transfer = Transfer.of(model, data.schema, NAMES)
    still = Coordinates.fit(load_trajectories(held, actions=["d", "valve"]))
    wanted, found = (
        transfer.as_it_is(transfer.with_known_actions(x)).forecast(KEY, rows, actions, horizon=3)
        for x in (Coordinates.fit(data), still)
    )
    np.testing.assert_allclose(found.mean, wanted.mean, atol=1e-4)


def test_an_angle_of_the_model_that_wraps_as_a_plain_number_is_refused():
    log = {"x": np.arange(200.0) % 6 - 3}
    model = untrained(MLP(), load_trajectories(log, angles=["x"]))
    with pytest.raises(InputError, match="x is an angle"):
        fit_dynamics(load_trajectories(log), init=model)
