"""Long forecasts, and what the coordinates know beforehand."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.commands.fit.free_run_plots import correlations
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import FitSettings, free_run
from fmrl_jax.dynamics.baselines import Linear
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.knowledge import known_coordinates
from fmrl_jax.dynamics.runaways import without_runaway
from tests.systems import machine

KEY = jax.random.key(0)
ROWS = machine(200) | {"episode": np.repeat([0, 1, 2], [150, 3, 47])}
DATA = load_trajectories(ROWS, actions=["u"])


def linear(weights, feedthrough=False, **settings):
    """The change of y, from a constant, y and the actions, all in standard units."""
    coordinates = known_coordinates(FitSettings(**settings), DATA, feedthrough)
    return Linear(coordinates, Calibration.neutral(1, 1), 1, np.float32(weights)[:, None])


def test_a_free_run_of_persistence_is_off_by_the_distance_from_its_start():
    y, found = ROWS["y"], free_run(linear([0, 0, 0]), DATA, context=4)
    expected = np.full(200, np.nan)
    expected[4:150], expected[157:] = y[4:150] - y[3], y[157:] - y[156]
    np.testing.assert_allclose(found.errors[:, 0], expected, atol=1e-5)
    assert found.rmse == {"y": pytest.approx(np.sqrt(np.nanmean(expected**2)))}
    assert found.mse == pytest.approx(np.nanmean(expected**2) / y.var(), rel=1e-5)
    with pytest.raises(InputError, match="Lower `context`"):
        free_run(linear([0, 0, 0]), DATA, context=150)


def test_with_feedthrough_a_further_action_is_read_and_otherwise_the_last_is_held():
    model = linear([0, -1, 0, 1], feedthrough=True)  # y is the action of its own row.
    scales, y, u = model.coordinates, np.zeros((1, 1)), np.array([[0.1], [0.7], [-0.4]])
    echo = scales.observations.inverse(scales.actions.transform(u).astype(float))
    np.testing.assert_allclose(model.forecast(KEY, y, u, horizon=2).mean, echo[1:], atol=1e-6)
    np.testing.assert_allclose(
        model.forecast(KEY, y, u[:2], horizon=2).mean, echo[[1, 1]], atol=1e-6
    )
    np.testing.assert_allclose(model.step(KEY, model.start(KEY, y), u[2])[1], echo[2], atol=1e-6)

    errors = free_run(model, DATA, context=4).errors[:150, 0]
    standard = scales.actions.transform(ROWS["u"][[*range(149), 148], None]).astype(float)
    expected = ROWS["y"][:150] - scales.observations.inverse(standard)[:, 0]
    np.testing.assert_allclose(errors[4:-1], expected[4:-1], atol=1e-5)
    assert np.isnan(errors[-1])  # The action that shows in that row was not recorded.


def test_a_column_that_training_saw_constant_has_its_error_in_its_own_unit():
    flat, moved = (
        load_trajectories(
            machine(200) | {"valve": 7 + step * (np.arange(200) >= 100)}, actions=["u"]
        )
        for step in (0.0, 3.0)
    )
    coordinates = known_coordinates(FitSettings(), flat, False)
    model = Linear(coordinates, Calibration.neutral(1, 2), 1, np.zeros((4, 2), np.float32))
    assert free_run(model, flat, context=50).rmse["valve"] == 0
    assert free_run(model, moved, context=50).rmse["valve"] == pytest.approx(3 * (2 / 3) ** 0.5)


def test_no_mean_or_sample_passes_a_bound_and_nothing_depends_on_an_integrator():
    rising = linear([1, 0, 0], bounds=("Y=,4",))
    rising = replace(rising, calibration=replace(rising.calibration, noise=np.ones((1, 1), "f")))
    found = rising.forecast(KEY, np.zeros((1, 1)), np.zeros((9, 1)), horizon=9)
    assert found.mean[-1, 0] == pytest.approx(4) == found.samples.max()
    assert found.samples[:, -1].min() < 3.5

    level = linear([0, -1, 0], integrators=("y",))
    assert level.step(KEY, level.start(KEY, np.full((1, 1), 50.0)), np.zeros(1))[
        1
    ] == pytest.approx(50)


@pytest.mark.parametrize("wild", [30.0, -1e30, np.inf, np.nan])
@pytest.mark.parametrize("members", [2, 3, 8])
def test_one_runaway_member_spoils_neither_the_mean_nor_the_samples(members, wild):
    paths = np.random.default_rng(0).normal(1, 0.1, (members, 2, 1)).astype(np.float32)
    paths[1, 1] = wild
    mean, held = without_runaway(paths)
    np.testing.assert_allclose(mean[0], paths[:, 0].mean(), rtol=1e-6)
    np.testing.assert_allclose(mean[1], np.delete(paths[:, 1], 1).mean(), rtol=1e-6)
    np.testing.assert_array_equal(held[:, 0], paths[:, 0])
    assert np.abs(held).max() < 10


@pytest.mark.parametrize("members", [[0, 1, 0, 1], [0, 1, 2, 0], [1, 1, 1]])
def test_copies_of_a_runaway_do_not_vouch_for_it(members):
    paths = np.array([[1.1, 50.0], [0.9, 1.0], [1.0, 1.2]], np.float32)[members, :, None]
    sound = paths[np.array(members) > 0, 1].mean()
    np.testing.assert_allclose(without_runaway(paths)[0].ravel(), [paths[:, 0].mean(), sound], 1e-6)


def test_an_error_that_follows_an_action_shows_at_its_lag():
    u = np.random.default_rng(0).normal(size=2000)
    errors = np.where(np.arange(2000) % 50 < 3, np.nan, np.roll(u, 3))
    found = correlations(errors, u, np.arange(2000) // 50, np.arange(6))
    np.testing.assert_allclose(found, np.arange(6) == 3, atol=0.08)
