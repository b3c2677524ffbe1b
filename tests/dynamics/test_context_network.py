import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge

from fmrl_jax.data import load_trajectories
from fmrl_jax.data.files.saving import with_schema
from fmrl_jax.dynamics import ContextNetwork, TrainingData, pretrain
from fmrl_jax.dynamics.networks.context import _regress
from fmrl_jax.dynamics.streaming import StreamLearner
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.incontext import compare_models
from fmrl_jax.planning import tracking_controller
from tests.systems import lags_data, untrained

KEY = jax.random.key(0)
WIDE = dict.fromkeys(("mass", "length", "gravity"), (0.5, 2))


def test_the_code_is_that_of_a_weighted_ridge_regression():
    random = np.random.default_rng(0)
    rows, precisions = random.normal(size=(20, 2, 4)), random.uniform(0.5, 9, (20, 2))
    flat = rows.reshape(-1, 4)
    code, covariance, errors = _regress(jnp.asarray(rows), jnp.asarray(precisions))
    wanted = Ridge(fit_intercept=False).fit(flat[:, :3], flat[:, 3], precisions.ravel())
    np.testing.assert_allclose(code, wanted.coef_, atol=1e-4)
    gram = flat[:, :3].T * precisions.ravel() @ flat[:, :3]
    np.testing.assert_allclose(covariance, np.linalg.inv(gram + np.eye(3)), atol=1e-5)
    np.testing.assert_allclose(errors.ravel(), flat[:, 3] - wanted.predict(flat[:, :3]), atol=1e-3)


@pytest.mark.parametrize("rows", [1, 6])
def test_padding_changes_nothing(rows):
    network, data = ContextNetwork(hidden=(8,), lags=2), lags_data()
    params = jax.tree.map(lambda x: x[0], untrained(network, data).params)
    observations, actions, mask = data.observations[:9], data.actions[:8], np.arange(9) >= 9 - rows
    encode = jax.jit(network.encode)
    padded = encode(params, np.where(mask[:, None], observations, 1e6), actions, mask)
    alone = encode(params, observations[-rows:], actions[9 - rows :], mask[-rows:])
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, atol=1e-5), padded, alone)


@pytest.mark.slow
def test_a_streams_windows_are_unbroken_steps_of_ever_new_systems():
    env = make_env("pendulum", randomise={"gravity": (0.1, 1)})
    arrays = collect_episodes(env, KEY, episodes=2)
    recorded = load_trajectories(with_schema(arrays, schema_of(env)))
    data = TrainingData.from_trajectories(recorded, recorded)
    learner = StreamLearner(env=env, num_envs=6, members=1, hidden=(), history=4, loss_horizon=5)

    @jax.jit
    def windows():
        def advance(stream, key):
            lanes, row = learner._advance(key, stream.lanes, data.coordinates)
            stream = stream.replace(lanes=lanes, replay=stream.replay.add(row))
            return stream, learner._windows(key, stream.replay, data.coordinates)

        stream = jax.tree.map(lambda x: x[0], learner.init(KEY, {}, data).streams)
        return jax.lax.scan(advance, stream, jax.random.split(KEY, 900))[1]

    found = jax.tree.map(lambda x: np.concatenate(x[::20]), windows())
    rows = data.coordinates.observations.inverse(np.hstack([found.context, found.targets]))
    torque = data.coordinates.actions.inverse(found.actions)[..., 0]
    real = np.hstack([found.context_mask, found.mask])
    usable = (
        real[:, 1:]
        & real[:, :-1]
        & (np.abs(rows[:, :-1, 1]) > 0.3)
        & (np.abs(rows[:, 1:, 2]) < 7.9)
    )
    gravity = (np.diff(rows[..., 2]) / 0.15 - torque) / (5 * rows[:, :-1, 1])
    gravity = np.ma.array(gravity, mask=~usable)
    assert gravity.std(axis=1).max() < 1e-3
    assert 0.099 < gravity.min() < gravity.max() < 1.001
    assert len(np.unique(gravity.mean(axis=1).compressed().round(2))) > 15
    assert real.mean() > 0.85


@pytest.fixture(scope="module")
def family():
    env = make_env("pendulum", randomise=WIDE)
    unseen = load_trajectories(collect_episodes(env, jax.random.key(9), episodes=40))
    return pretrain(env, steps=1200, members=2, horizon=20), unseen


@pytest.mark.long
def test_it_identifies_unseen_pendulums_and_its_intervals_narrow_and_hold(family):
    model, unseen = family
    assert isinstance(model.architecture, ContextNetwork)
    found = compare_models(
        unseen, {"ours": model, "kernel": "kernel"}, context=64, windows=40, context_lengths=1
    )
    ours, kernel = (run["metrics"] for run in found["runs"])
    assert ours["mse"] < 0.3 * kernel["mse"]
    assert 0.8 < ours["coverage_90"] < 0.98

    def width(rows):
        first = unseen.bounds[:-1, None] + np.arange(150 - rows, 169)
        request = unseen.observations[first[:, :rows]], unseen.actions[first]
        forecasts = jax.vmap(lambda *x: model.forecast(KEY, *x, horizon=20))(*request)
        return np.median(forecasts.samples.std(axis=1))

    widths = [width(rows) for rows in (1, 4, 16, 128)]
    assert (np.diff(widths) < 0).all()
    assert widths[-1] < 0.1 * widths[0]


@pytest.mark.long
def test_a_tracking_controller_holds_an_unseen_pendulum_off_its_rest(family):
    controller = tracking_controller(family[0], "sin", horizon=20)
    env = make_env(
        "pendulum", randomise={"mass": (0.6, 0.6), "gravity": (0.7, 0.7)}, auto_reset=False
    )
    state = env.reset(KEY)[0]
    state = state.replace(inner=state.inner.replace(physics=jnp.array([np.pi, 0.0])))

    def advance(carry, _):
        memory, action = controller.act(KEY, carry[0], carry[2], reference=0.4)
        state, row = env.step(KEY, carry[1], action)
        return (memory, state, row.next_observation), row.next_observation[1]

    start = controller.reset(KEY), state, jnp.array([-1.0, 0, 0])
    np.testing.assert_allclose(jax.lax.scan(advance, start, length=150)[1][-20:], 0.4, atol=0.02)
