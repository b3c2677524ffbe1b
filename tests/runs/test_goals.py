"""A stored policy never seems to take a goal that it will not follow."""

import json
import warnings

import jax
import jax.numpy as jnp
import pytest

import fmrl_jax
from fmrl_jax import InputError
from fmrl_jax.agents import FilteredActor, OfflineData, OfflineLearner
from tests.systems import lags_data, lags_ensemble


def toward(level, size=1.0):
    return lambda observation, action, following: -size * (following[0] - level) ** 2


def above(level):
    return lambda observation, action, following: following[1] > level


def stored(folder, **goal):
    data = OfflineData.from_trajectories(lags_data(), [lags_ensemble()], [-1], [1])
    learner = OfflineLearner(hidden=(4,), **goal)
    shapes = jax.eval_shape(lambda: learner.export(learner.init(jax.random.key(0), {}, data)))
    policy = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    policy = policy.replace(simulation=policy.simulation.replace(model=lags_ensemble()))
    fmrl_jax.save(policy, folder)
    return policy


@pytest.mark.parametrize("size", [1.0, 1e-8])
def test_an_offline_policy_refuses_another_goal(tmp_path, size):
    stored(tmp_path, reward_fn=toward(0.5, size), done_fn=above(0.3))
    with warnings.catch_warnings(action="error"):
        fmrl_jax.load(tmp_path, reward_fn=toward(0.5, size), done_fn=above(0.3))
    with pytest.raises(InputError, match="another `reward_fn`"):
        fmrl_jax.load(tmp_path, reward_fn=toward(0.51, size), done_fn=above(0.3))
    with pytest.raises(InputError, match="another `done_fn`"):
        fmrl_jax.load(tmp_path, reward_fn=toward(0.5, size), done_fn=above(0.31))


def test_a_function_is_another_goal_than_a_learned_reward(tmp_path):
    stored(tmp_path)
    assert fmrl_jax.load(tmp_path).simulation.reward_fn is None
    with pytest.raises(InputError, match="another `reward_fn`"):
        fmrl_jax.load(tmp_path, reward_fn=toward(0))


def test_a_folder_without_a_fingerprint_loads_with_a_warning(tmp_path):
    stored(tmp_path, reward_fn=toward(0.5))
    described = json.loads((path := tmp_path / "checkpoints" / "models.json").read_text())
    del described[0]["model"]["goal"]
    path.write_text(json.dumps(described))
    with pytest.warns(UserWarning, match="no record of the reward_fn"):
        assert fmrl_jax.load(tmp_path, reward_fn=(new := toward(0))).simulation.reward_fn is new


def test_a_policy_that_does_not_plan_says_that_it_ignores_one(tmp_path):
    whole = stored(tmp_path / "whole")
    for name, policy in {
        "a": whole.policy,
        "b": FilteredActor(whole.simulation, whole.policy),
    }.items():
        fmrl_jax.save(policy, tmp_path / name)
        with pytest.warns(UserWarning, match="Actor .* makes no use of a reward_fn"):
            fmrl_jax.load(tmp_path / name, reward_fn=toward(0))
