"""What is found in a machine's log before any training."""

from dataclasses import replace

import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import FitSettings, GaussNewtonLearner, StateSpace
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.folds import describe
from fmrl_jax.dynamics.plan import plan_fit
from fmrl_jax.dynamics.subspace import identify
from fmrl_jax.dynamics.training_data import standard_steps
from tests.systems import machine, spring


def log(**options):
    return load_trajectories(machine(**options), actions=["u"])


def signals(data):
    coordinates = Coordinates.fit(data)
    return StateSpace().with_coordinates(coordinates).signals(standard_steps(coordinates, data))


def networks(data, **settings):
    return [one.architecture for one in plan_fit(FitSettings(**settings), data).candidates]


def test_subspace_identification_finds_the_poles():
    seen = signals(log(noise=1e-3))
    first, second = identify(seen, [1, 2])
    poles = np.linalg.eigvals(second.transition[:2])
    np.testing.assert_allclose(np.sort(poles), np.sort(np.roots([1, -1.7, 0.75])), atol=2e-3)
    assert second.error(seen) < 1e-4 < first.error(seen)


def test_it_gives_a_stable_model_of_a_growing_signal_at_any_order():
    rows = machine(400)
    growing = load_trajectories(rows | {"y": rows["y"] + 1.01 ** np.arange(400)}, actions=["u"])
    for order, model in zip((1, 3, 40), identify(signals(growing), [1, 3, 40]), strict=True):
        assert np.abs(np.linalg.eigvals(model.transition[:order])).max() < 1
        assert np.isfinite(model.gain).all()


@pytest.mark.parametrize("plant", [{}, {"direct": 0.3, "bend": 1.0}])
@pytest.mark.parametrize("delay", [0, 7, 40])
def test_a_dead_time_is_found(delay, plant):
    first = networks(log(delay=delay, rows=3000, **plant), network="state-space")[0]
    assert first.delays == (delay,) * bool(delay)
    assert first.history > delay


def test_an_integrator_is_tried_with_and_without_unless_it_is_named():
    assert {one.integrators for one in networks(log(), network="state-space")} == {()}
    data = log(integrate=True)
    assert {one.integrators for one in networks(data, network="state-space")} == {(), (0,)}
    plan = plan_fit(FitSettings(order=2, integrators=("Y",)), data)
    assert plan.coordinates_of(data).integrators == (0,)
    assert [(x.network.order, x.network.units) for x in plan.candidates] == [(2, 0), (2, 12)]


def test_feedthrough_is_assumed_in_open_loop_and_never_from_a_controller_s_trace():
    assert not plan_fit(FitSettings(), log()).feedthrough
    direct = plan_fit(FitSettings(), log(direct=0.3))
    assert direct.feedthrough
    assert "no_feedthrough" in direct.notes[0]
    assert not plan_fit(FitSettings(no_feedthrough=True), log(direct=0.3)).feedthrough

    random, state, rows = np.random.default_rng(0), 0.0, []
    for sensor, dither, gust in random.normal(size=(2000, 3)):
        rows.append((y := state + 0.02 * sensor, u := -2 * y + 0.1 * dither))
        state = 0.95 * state + 0.1 * u + 0.05 * gust
    controlled = load_trajectories(dict(zip("yu", np.array(rows).T, strict=True)), actions=["u"])
    assert not plan_fit(FitSettings(), controlled).feedthrough


def test_auto_tries_both_kinds_on_a_log_and_only_mlp_given_its_flags_or_rewards():
    def kinds(data, **settings):
        candidates = plan_fit(FitSettings(**settings), data).candidates
        return {(x["network"], x["optimiser"]) for x in map(describe, candidates)}

    assert kinds(log()) == {("state-space", "gauss-newton"), ("mlp", "muon")}
    assert (
        kinds(log(), hidden=(8,)) == kinds(load_trajectories(spring(5, 200))) == {("mlp", "muon")}
    )
    assert kinds(log(), optimiser="adamw") == {("mlp", "adamw")}
    assert kinds(log(), optimiser="gauss-newton") == {("state-space", "gauss-newton")}
    assert kinds(log(), optimiser="gauss-newton", hidden=(8,)) == {("mlp", "gauss-newton")}


def test_a_batch_of_gauss_newton_stops_growing_with_the_log():
    def rows(count):
        learner = plan_fit(FitSettings(order=2), log(rows=count)).candidates[-1]
        assert isinstance(learner, GaussNewtonLearner)
        return learner.batch_size * (learner.loss_horizon + learner.history)

    assert rows(3000) < rows(50_000) == pytest.approx(rows(200_000), rel=0.05)


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"bounds": ("y=3",)}, "Write COL=LOW,HIGH"),
        ({"bounds": ("y=3,1",)}, "LOW under HIGH"),
        ({"bounds": ("u=0,1",)}, "no observation. Choose from y"),
        ({"bounds": ("y=0,",)}, "recorded from -"),
        ({"integrators": ("z",)}, "`integrators` names 'z'"),
        ({"feedthrough": True, "no_feedthrough": True}, "contradict"),
        ({"network": "gru", "order": 2}, "`order` does not apply to the network gru"),
        ({"network": "mlp", "optimiser": "gauss-newton"}, "up to 2,000 weights"),
        ({"hidden": (4,), "loss": "nll", "optimiser": "gauss-newton"}, "squared error"),
        ({"order": 2, "learning_rate": 1.0}, "`learning_rate` does not apply to Gauss-Newton"),
        ({"loss": "implicit", "optimiser": "muon"}, "needs AdamW"),
    ],
)
def test_what_cannot_be_meant_is_refused(settings, phrase):
    with pytest.raises(InputError, match=phrase):
        plan_fit(replace(FitSettings(), **settings), log())


def test_a_short_test_file_leaves_the_history_that_a_dead_time_needs():
    plan = plan_fit(FitSettings(order=2), log(rows=4000, delay=60), log(rows=100, delay=60, seed=1))
    (network, *_) = (one.architecture for one in plan.candidates)
    assert plan.context < network.delays[0] == 60 < network.history


def test_an_angle_that_wraps_is_modelled_by_its_rate():
    rows = machine()
    for level, integrators in ((0.0, ()), (np.pi, (0,))):
        angle = (level + 0.3 * rows["y"] + np.pi) % (2 * np.pi) - np.pi
        data = load_trajectories(rows | {"y": angle}, actions=["u"], angles=["y"])
        assert {one.integrators for one in networks(data, order=2)} == {integrators}


def test_a_slow_sensor_s_rate_is_that_between_its_readings():
    position = np.where(np.arange(300) % 5, np.nan, np.arange(300.0))
    data = load_trajectories(machine(300) | {"position": position}, actions=["u"])
    coordinates = Coordinates.fit(data)
    network = StateSpace(integrators=(1,)).with_coordinates(coordinates)
    rates = network.signals(standard_steps(coordinates, data)).outputs[:290, 1]
    np.testing.assert_allclose(rates, rates[0], rtol=1e-3)
