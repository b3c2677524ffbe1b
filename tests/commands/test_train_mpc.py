"""``train mpc``, with each kind of model."""

import shutil
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import fmrl_jax
from fmrl_jax import Forecast, InputError, jobs
from fmrl_jax.agents import MpcLearner
from fmrl_jax.data import Schema
from fmrl_jax.data.windows import Past
from fmrl_jax.envs import make_env
from fmrl_jax.incontext import DICL
from fmrl_jax.planning import ContextMPC
from fmrl_jax.pretrained import LanguageModel
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.models import save_models

KEY = jax.random.key(0)
TTM = "ibm-granite/granite-timeseries-ttm-r2"
SMALL = {"test_episodes": 2, "candidates": 48, "rounds": 2, "horizon": 15}


class Adding(struct.PyTreeNode):
    def forecast(self, key, observations, actions=None, *, horizon, num_samples=32):
        mean = observations[-1] + actions[-horizon:].cumsum(axis=0)
        return Forecast(mean, mean[None])


class Pushed(struct.PyTreeNode):
    schema: Schema | None = struct.field(pytree_node=False, default=None)

    def start(self, key, observations, actions=None):
        return observations[-1]

    def step(self, key, state, action):
        return state + action, state + action, action[0]


def height(observation, action, following):
    return following[0] + 1


def test_any_world_model_is_planned_in_up_to_a_termination():
    def first_action(done_fn):
        policy = ContextMPC(
            Adding(), Past.blank(2, 1, 1), -np.ones(1), np.ones(1), height, done_fn, 4
        )
        return policy.act(KEY, policy.reset(KEY), np.zeros(1))[1][0]

    assert first_action(None) > 0.9
    assert first_action(lambda observation, action, following: following[0] > 0.3) < 0.3


def test_a_planner_needs_the_reward_of_the_task_or_of_its_model():
    bare, columns = SimpleNamespace(), {"observations": ("x",), "actions": ("u",)}
    for model in (Adding(), Pushed(Schema(**columns))):
        MpcLearner(env=make_env("pendulum"), model=model)
        with pytest.raises(InputError, match="Give `reward_fn`"):
            MpcLearner(env=bare, model=model)
    for model in (Pushed(), Pushed(Schema(**columns, rewards="reward"))):
        MpcLearner(env=bare, model=model)


def test_a_dynamics_has_no_context_to_keep():
    learner = MpcLearner(env=make_env("pendulum"), model=Pushed())
    assert jax.eval_shape(learner.init, KEY, {}, None).agent is None


@pytest.mark.slow
@pytest.mark.long
def test_a_hybrid_swings_the_pendulum_up_and_is_stored(tmp_path):
    config = jobs.MpcConfig(
        "pendulum", model=f"hybrid:{TTM}", steps=300, out=tmp_path / "a", **SMALL
    )
    result = jobs.train(config)
    assert (
        result["runs"][0]["metrics"]["return"]
        > -500
        > -900
        > result["baselines"]["random"]["return"]
    )
    policy = fmrl_jax.load(shutil.move(tmp_path / "a", tmp_path / "b"))
    assert policy.experience.mask.sum() == 298  # Two episodes, each without its last step.
    falling = jnp.array([np.cos(0.1), np.sin(0.1), 0.5])
    assert policy.act(KEY, policy.reset(KEY), falling)[1][0] < -0.5


@pytest.mark.slow
@pytest.mark.long
def test_seeds_that_fit_side_by_side_on_two_devices_finish(tmp_path):
    sizes = {"steps": 210, "random_steps": 200, "seeds": 4, "candidates": 2, "horizon": 2}
    result = jobs.train(jobs.MpcConfig("pendulum", test_episodes=2, out=tmp_path, **sizes))
    assert len({run["metrics"]["return"] for run in result["runs"]}) == 4


@pytest.mark.slow
@pytest.mark.long
def test_a_fitted_model_is_planned_in_as_it_is(tmp_path):
    sizes = {"history": 1, "loss_horizon": 1, "activation": "silu", "members": 1, "horizon": 5}
    fitted = jobs.fit(
        jobs.FitConfig(("pendulum",), episodes=20, steps=500, out=tmp_path / "m", **sizes)
    )
    config = jobs.MpcConfig("pendulum", model=fitted["out"], steps=3, out=tmp_path / "p", **SMALL)
    assert jobs.train(config)["runs"][0]["metrics"]["return"] > -500

    shutil.rmtree(fitted["out"])
    jobs.fit(jobs.FitConfig(("pendulum",), episodes=20, steps=400, out=tmp_path / "m", **sizes))
    with pytest.raises(InputError, match="another model"):
        jobs.train(config)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        "mean",
        "persistence",
        pytest.param(f"tsfm:{TTM}", marks=pytest.mark.long),
        pytest.param("vicl:distilbert/distilgpt2", marks=pytest.mark.long),
    ],
)
def test_a_model_that_ignores_actions_is_refused(model, tmp_path):
    with pytest.raises(InputError, match="ignores the actions"):
        jobs.train(jobs.MpcConfig("pendulum", model=model, out=tmp_path / "run"))
    assert not any(tmp_path.iterdir())


def test_a_language_model_s_planner_is_stored_by_its_name(tmp_path):
    model = DICL(LanguageModel("some/name", 3), use_actions=True, angle_indices=(0,))
    with open_folder(tmp_path, "train", {}) as folder:
        folder.begin("")
    save_models(tmp_path, [ContextMPC(model, Past.blank(2, 1, 1), -np.ones(1), np.ones(1), height)])
    assert fmrl_jax.load(tmp_path, reward_fn=height).model == model
    with pytest.raises(InputError, match="your own reward_fn"):
        fmrl_jax.load(tmp_path)
