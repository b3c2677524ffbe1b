"""What a user's own goal, columns and task do to ``train``, short of training."""

from dataclasses import replace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax import InputError, jobs
from fmrl_jax.commands.common.goals import Goal
from fmrl_jax.commands.train.offline import _read, _recorded_return
from fmrl_jax.data import load_trajectories
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.runs.folder import RunFolder

PENDULUM = make_env("pendulum")


def past(limit):
    return lambda observation, action, following: abs(following[0]) > limit


def test_the_fingerprint_tells_thresholds_apart():
    goals = [Goal(None, past(x), None) for x in (2.4, 2.4, 2.5)]
    first, same, other = (goal.digest("pendulum", PENDULUM.spec) for goal in goals)
    assert first == same != other
    assert first != goals[0].digest("hopper", PENDULUM.spec)
    assert first != goals[0].digest("pendulum", PENDULUM.spec, "data")


def test_observations_keep_their_names_where_an_action_has_another(tmp_path):
    names = PENDULUM.spec.observation_names
    table = {name: np.arange(9.0) + index for index, name in reversed(list(enumerate(names)))}
    config = jobs.OfflineConfig("pendulum", actions=("u",))
    folder = RunFolder(tmp_path, "train", {})
    data, _ = _read(config, folder, "log", table | {"u": np.ones(9)}, PENDULUM)
    assert data.observations[0].tolist() == [0, 1, 2]


def test_the_recorded_return_is_of_whole_episodes():
    table = {"x": [*range(11), *range(4)], "action": [0] * 15, "reward": [1] * 15}
    data = load_trajectories(table | {"episode": [0] * 11 + [1] * 4})

    def earned(steps, done_fn=None):
        spec = replace(PENDULUM.spec, max_steps=steps)
        return _recorded_return(data, Goal(None, done_fn, None), spec)

    assert (earned(3), earned(8), earned(20), earned(20, past(1.5))) == (3, 8, None, 2)


def test_a_bad_reward_is_named_as_the_cause():
    with pytest.raises(InputError, match=r"`reward_fn` failed \(IndexError"):
        make_env("pendulum", reward_fn=lambda observation, action, following: following[3])
    env = make_env("pendulum", reward_fn=lambda *step: jnp.log(step[2][0] - 2))
    with pytest.raises(InputError, match="The reward is not finite"):
        collect_episodes(env, jax.random.key(0), episodes=1)


class Unseeded(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    draws = np.random.default_rng(0)

    def reset(self, seed=None, options=None):
        return self.draws.random(1, np.float32), {}


def test_gymnasium_tasks_that_cannot_be_played_are_refused(tmp_path):
    gymnasium.register("Unseeded-v0", Unseeded, disable_env_checker=True)
    with pytest.raises(InputError, match="starts differently"):
        make_env("gym:Unseeded-v0")
    with pytest.raises(InputError, match="at most 1,024 episodes at once"):
        jobs.train(jobs.DqnConfig("gym:CartPole-v1", num_envs=512, seeds=3, out=tmp_path / "run"))
