"""Small problems with known answers, which training must solve."""

import jax
import numpy as np
import pytest

from fmrl_jax.data import load_trajectories, split_trajectories
from fmrl_jax.dynamics import EnsembleLearner, TrainingData, horizon_weights
from fmrl_jax.dynamics.baselines import fit_linear
from fmrl_jax.dynamics.ranges import outside_range
from fmrl_jax.dynamics.scoring import calibrate, score
from fmrl_jax.dynamics.training_data import standard_windows
from fmrl_jax.runs import Run, train
from tests.systems import spring, wheel

KEY, STEPS = jax.random.key(0), 500
pytestmark = pytest.mark.slow


def prepare(recordings, horizon=20):
    split = split_trajectories(recordings)
    data = TrainingData.from_trajectories(split.train, split.validation, context=8, horizon=horizon)
    return data, standard_windows(data.coordinates, split.test, 8, horizon, 512)


def learn(data, hparams=None, **options):
    learner = EnsembleLearner(**{"members": 2, "hidden": (32, 32), "batch_size": 64} | options)
    runs = [Run(0, {"decay_steps": float(STEPS), **(hparams or {})})]
    return train(learner, data, runs, steps=STEPS).models[0]


def scored(model, data, test):
    return score(calibrate(model, KEY, data.validation), KEY, test).metrics


@pytest.mark.long
def test_under_noise_more_steps_beat_one_and_history_beats_both():
    data, test = prepare(load_trajectories(spring(60, 100, noise=0.15)))
    one, several, estimated = (
        scored(learn(data, **options), data, test)
        for options in ({}, {"loss_horizon": 12}, {"loss_horizon": 12, "history": 8})
    )
    assert one["mse"] > 1.2 * several["mse"] > 1.2**2 * estimated["mse"]
    assert estimated["reward_r2"] > 0.7
    for part in ("early", "late"):
        assert 0.84 < estimated[f"coverage_90_{part}"] < 0.96


@pytest.mark.long
def test_bfloat16_trains_another_float32_model_about_as_good():
    data, test = prepare(load_trajectories(spring(60, 100, noise=0.15)))
    exact, rounded = (learn(data, precision=name) for name in ("float32", "bfloat16"))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(rounded.params)} == {"float32"}
    errors = [scored(model, data, test)["mse"] for model in (exact, rounded)]
    assert 0 < abs(errors[1] / errors[0] - 1) < 0.05


@pytest.mark.long
def test_history_stands_in_for_a_missing_velocity():
    arrays = spring(40, 100)
    data, test = prepare(
        load_trajectories(
            {"observations": arrays["observations"][..., :1], "actions": arrays["actions"]}
        )
    )
    assert scored(learn(data, loss_horizon=12, history=8), data, test)["r2_mean"] > 0.9


@pytest.mark.long
@pytest.mark.parametrize("start", [-np.pi, 0.0])
def test_angles_wrap_and_discrete_actions_are_not_ordered(start):
    table = wheel(40)
    table["angle"] = (table["angle"] - start) % (2 * np.pi) + start
    recordings = load_trajectories(table, angles=["angle"], discrete=True)
    data, test = prepare(recordings)
    model = learn(data, loss_horizon=4)
    assert scored(model, data, test)["r2_mean"] > 0.99

    spinning = np.array([[start + 2 * np.pi - 0.1, 1.0]])
    forecast = model.forecast(KEY, spinning, np.zeros((3, 1)), horizon=3)
    np.testing.assert_allclose(
        forecast.mean[:, 0], start - 0.1 + np.cumsum([0.285, 0.27, 0.255]), atol=0.05
    )
    assert outside_range(model.coordinates, spinning + np.array([2 * np.pi, 0]), None) == []


@pytest.mark.long
def test_gaussian_networks_tell_noise_from_ignorance():
    random = np.random.default_rng(0)
    states = np.zeros((60, 100, 1))
    for step in range(99):
        states[:, step + 1] = 0.8 * states[:, step] + 3 * random.normal(size=(60, 1))
    data, _ = prepare(load_trajectories({"observations": states}), horizon=1)
    model = learn(data, loss="nll", members=4)
    near, far = (model.uncertainty(np.array([[x]]), horizon=1) for x in (0.0, 80.0))
    assert near.aleatoric[0, 0] == pytest.approx(3**2, rel=0.2)
    assert near.epistemic[0, 0] < 0.05 * near.aleatoric[0, 0]
    assert far.epistemic[0, 0] > 20 * near.epistemic[0, 0]


def test_free_weights_take_the_place_of_beta():
    data, _ = prepare(load_trajectories(spring()))
    by_beta, by_weights, by_others = (
        learn(data, hparams, loss_horizon=3, hidden=(4,)).params["transition"]["layers"]["head"][
            "kernel"
        ]
        for hparams in (
            {"beta": 0.5},
            {"weights": horizon_weights(0.5, 3)},
            {"weights": [0.0, 0.0, 1.0]},
        )
    )
    np.testing.assert_allclose(by_beta, by_weights, atol=1e-3)
    assert np.abs(by_beta - by_others).max() > 1e-2


@pytest.mark.long
def test_members_have_their_own_bootstrap_and_keep_their_best_weights():
    recordings = load_trajectories(spring())
    # Validation runs the other way, so the more a member learns the worse it does there.
    backward = load_trajectories(spring() | {"actions": -spring()["actions"]})
    data = TrainingData.from_trajectories(recordings, backward)
    learner = EnsembleLearner(members=2, hidden=(8,), patience=2)
    blocks = learner.init(KEY, {}, data).members.blocks
    assert (blocks[0] != blocks[1]).any()
    assert len(np.unique(blocks[0])) / blocks.shape[1] == pytest.approx(1 - np.exp(-1), abs=0.04)

    runs = [Run(0, {"learning_rate": 1e-3})]
    training = train(learner, data, runs, steps=1000, log_every=20)
    stopped = training.history["step"][-1, 0]
    assert stopped < 1000
    # Neither member has improved in its last two validations.
    early = train(learner, data, runs, steps=stopped - 40, log_every=20)
    jax.tree.map(np.testing.assert_array_equal, training.models[0].params, early.models[0].params)


def test_the_linear_baseline_finds_a_system_of_second_order():
    random = np.random.default_rng(0)
    actions, states = random.normal(size=(10, 80, 1)), np.zeros((10, 80, 1))
    for t in range(1, 79):
        states[:, t + 1] = (
            1.6 * states[:, t] - 0.8 * states[:, t - 1] + actions[:, t] + 0.5 * actions[:, t - 1]
        )
    data, test = prepare(
        load_trajectories({"observations": states[:, 2:], "actions": actions[:, 2:]})
    )
    model = fit_linear(data.coordinates, data.train, data.validation)
    assert scored(model, data, test)["mse"] < 1e-6
    repeated = np.mean((test.targets - test.context[:, -1:]) ** 2)
    assert scored(model.persistence(), data, test)["mse"] == pytest.approx(repeated, rel=1e-4)
