"""What every fitted world model promises."""

import functools
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import Dynamics, Env, InputError, WorldModel
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import Ensemble, EnsembleLearner, ModelEnv, TrainingData, rollout_forecast
from fmrl_jax.dynamics.baselines import fit_linear
from fmrl_jax.dynamics.scoring import calibrate
from fmrl_jax.envs import EnvSpec
from fmrl_jax.runs import train
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.models import save_models
from tests.systems import spring, wheel

KEY, CONTEXT, HORIZON = jax.random.key(0), 6, 5
SMALL = functools.partial(EnsembleLearner, members=3, hidden=(8,), loss_horizon=2, batch_size=8)
CASES = {
    "deterministic": lambda: (load_trajectories(spring()), SMALL(history=4)),
    "gaussian, discrete, angles": lambda: (
        load_trajectories(wheel(), angles=["angle"], discrete=True),
        SMALL(activation="gated", hidden=(7, 8), loss="nll", rollout="sampled"),
    ),
    "no actions": lambda: (
        load_trajectories({"observations": spring()["observations"]}),
        SMALL(history=3),
    ),
    "linear": lambda: (load_trajectories(spring(noise=0.05)), None),
}


@pytest.fixture(params=CASES)
def case(request):
    return trained(request.param)


@functools.cache
def trained(name):
    recordings, learner = CASES[name]()
    data = TrainingData.from_trajectories(recordings, recordings, context=4, horizon=HORIZON)
    if learner is None:
        model = fit_linear(data.coordinates, data.train, data.validation)
    else:
        (model,) = train(learner, data, steps=30).models
    actions = None if recordings.actions is None else recordings.actions[: CONTEXT - 1 + HORIZON]
    return calibrate(model, KEY, data.validation), recordings.observations[:CONTEXT], actions


def forecast(model, observations, actions, key=KEY):
    return model.forecast(key, observations, actions, horizon=HORIZON, num_samples=7)


def test_shapes_and_keys(case):
    model, observations, actions = case
    assert isinstance(model, WorldModel)
    assert isinstance(model, Dynamics)
    first, other = forecast(*case), forecast(*case, key=jax.random.key(1))
    chex.assert_shape([first.mean, first.samples], [(HORIZON, 2), (7, HORIZON, 2)])
    assert (first.rewards is not None) == (
        isinstance(model, Ensemble) and bool(model.schema.rewards)
    )
    chex.assert_tree_all_finite(first)
    chex.assert_trees_all_equal(first, forecast(model, observations, actions))
    np.testing.assert_array_equal(first.mean, other.mean)
    assert (first.samples != other.samples).any()


def test_passes_through_jit_vmap_and_grad_with_one_trace(case):
    model, observations, actions = case
    traces = []

    @jax.jit
    def program(model, batch):
        traces.append(None)

        def mean(rows):
            return forecast(model, rows, actions).mean

        return jax.vmap(mean)(batch), jax.grad(lambda rows: mean(rows).sum())(batch[0])

    program(model, np.stack([observations + 1] * 2))
    means, gradient = program(model, np.stack([observations] * 2))
    assert len(traces) == 1
    np.testing.assert_allclose(means[1], forecast(*case).mean, atol=1e-4)
    nudge = np.zeros_like(observations)
    nudge[-1, 1] = 1e-2
    above, below = (
        forecast(model, observations + sign * nudge, actions).mean.sum() for sign in (1, -1)
    )
    assert gradient[-1, 1] == pytest.approx((above - below) / 2e-2, rel=0.02, abs=0.01)


def test_one_row_is_context_enough(case):
    model, observations, actions = case
    found = forecast(model, observations[-1:], None if actions is None else actions[-HORIZON:])
    np.testing.assert_allclose(found.mean[0], forecast(*case).mean[0], atol=0.5)


def test_float64_in_gives_float64_out(case):
    model, observations, actions = case
    assert forecast(model, observations.tolist(), actions).mean.dtype == np.float64
    assert forecast(model, observations.astype(np.float32), actions).mean.dtype == np.float32
    state = model.start(KEY, observations[:1])
    assert model.step(KEY, state, None if actions is None else actions[0])[1].dtype == np.float64


def test_an_action_changes_only_what_follows_it(case):
    model, observations, actions = case
    if actions is None:
        with pytest.raises(InputError, match="pass None"):
            forecast(model, observations, np.ones((CONTEXT - 1 + HORIZON, 1)))
        return
    changed = actions.copy()
    changed[CONTEXT + 1] = 0 if changed[CONTEXT + 1] else 1
    moved = (forecast(model, observations, changed).mean != forecast(*case).mean).any(axis=1)
    assert moved.tolist() == [False, False, True, True, True]


def test_stepping_agrees_with_forecasting(case):
    model, observations, actions = case
    stepped = jax.jit(functools.partial(rollout_forecast, horizon=HORIZON, num_samples=2000))(
        model, KEY, observations, actions
    )
    np.testing.assert_allclose(stepped.mean, forecast(*case).mean, atol=0.05)


@pytest.mark.parametrize(("own", "limit"), [(None, 150), (3, 3)])
def test_an_episode_ends_at_the_spec_s_limit_unless_given_another(own, limit):
    still = SimpleNamespace(
        start=lambda key, rows, _: rows[-1], step=lambda key, x, _: (x, x, None)
    )
    spec = EnvSpec(observation_names=("x",), max_steps=150)
    env = ModelEnv(still, np.zeros((1, 1, 1)), max_steps=own, spec=spec)
    before = [env.reset(KEY)[0].replace(steps=limit - x) for x in (2, 1)]
    assert [env.step(KEY, state, None)[1].truncated for state in before] == [False, True]


def test_stands_in_for_a_task(case):
    model, observations, actions = case
    env = ModelEnv(
        model, observations[None], None if actions is None else actions[None, : CONTEXT - 1], 2
    )
    assert isinstance(env, Env)

    @jax.jit
    def play(env):
        action = jnp.ones(len(model.schema.actions))
        return jax.lax.scan(
            lambda state, key: env.step(key, state, action),
            env.reset(KEY)[0],
            jax.random.split(KEY),
        )[1]

    steps = play(env)
    np.testing.assert_allclose(
        steps.observation, [observations[-1], steps.next_observation[0]], rtol=1e-6
    )
    assert steps.truncated.tolist() == [False, True]


def test_wrong_sizes_are_refused(case):
    model, observations, actions = case
    with pytest.raises(InputError, match="fitted on 2"):
        forecast(model, observations[:, :1], actions)
    with pytest.raises(InputError, match="a row or more"):
        forecast(model, observations[:0], actions)
    if actions is not None:
        with pytest.raises(InputError, match="10 rows"):
            forecast(model, observations, actions[1:])
        with pytest.raises(InputError, match="needs the actions"):
            forecast(model, observations, None)


@pytest.mark.parametrize("case", [name for name in CASES if name != "linear"], indirect=True)
def test_survives_saving_and_moving(case, tmp_path):
    model, observations, actions = case
    with open_folder(tmp_path / "here", "fit", {}) as folder:
        folder.begin("digest")
        save_models(folder.path, [None, model])
    moved = (tmp_path / "here").rename(tmp_path / "there")
    chex.assert_trees_all_equal(
        forecast(fmrl_jax.load(moved, run=1), observations, actions), forecast(*case)
    )
    for run, message in ((0, "diverged"), (2, "from 0 to 1"), (-1, "from 0 to 1")):
        with pytest.raises(InputError, match=message):
            fmrl_jax.load(moved, run=run)
