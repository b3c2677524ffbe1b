"""Collection, rollouts and the wrappers, mostly on a task that is not one of ours."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from fmrl_jax.envs import AutoReset, ObservationNoise, collect_episodes, make_env, rollout
from fmrl_jax.errors import InputError

KEY = jax.random.key(0)


class Counter(struct.PyTreeNode):
    """Acts with the number of steps since its reset, times a weight."""

    weight: float

    def reset(self, key):
        return jnp.zeros(1), key

    def act(self, key, memory, observation):
        return (memory[0] + 1, key), self.weight * memory[0]


@pytest.fixture(scope="module")
def data(countdown):
    return collect_episodes(countdown, KEY, episodes=41)


def ends(data):
    return data["terminals"] | data["timeouts"]


def test_rows_are_whole_episodes_one_after_another(data):
    assert list(data) == [
        *("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    ]
    last = np.flatnonzero(ends(data))
    assert (len(last), last[-1]) == (41, len(data["rewards"]) - 1)
    left, labels = data["observations"][np.r_[0, last[:-1] + 1]].T
    assert len(set(labels)) == 41
    np.testing.assert_array_equal(np.diff(last, prepend=-1), np.minimum(left, 30))
    np.testing.assert_array_equal(data["terminals"][last], left <= 30)
    np.testing.assert_array_equal(data["timeouts"][last], left > 30)
    np.testing.assert_array_equal(
        data["next_observations"], data["observations"] - np.float32([1, 0])
    )
    assert np.unique(data["actions"]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("num_envs", [1, 5])
def test_an_episode_depends_only_on_the_key_and_its_number(countdown, data, num_envs):
    shares = []
    fewer = collect_episodes(
        AutoReset(countdown), KEY, episodes=13, num_envs=num_envs, on_progress=shares.append
    )
    rows = np.flatnonzero(ends(data))[12] + 1
    chex.assert_trees_all_equal(fewer, {name: column[:rows] for name, column in data.items()})
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_short_episodes_do_not_pay_for_the_time_limit():
    chunks = []
    env = make_env("hopper", physics="mujoco")
    collect_episodes(env, KEY, episodes=100, on_progress=chunks.append)
    assert len(chunks) <= 6


def test_a_policy_starts_each_episode_with_a_new_memory(countdown):
    data = collect_episodes(countdown, KEY, episodes=6, num_envs=2, policy=Counter(1.0))
    steps = rollout(countdown, KEY, 100, Counter(1.0))
    rolled = steps.action, steps.terminated | steps.truncated
    for actions, ended in ((data["actions"], ends(data)), rolled):
        assert ended.sum() > 2
        np.testing.assert_array_equal(actions[1:, 0], np.where(ended, 0, actions[:, 0] + 1)[:-1])


def test_new_weights_and_further_chunks_compile_nothing(countdown, caplog):
    with jax.log_compiles():
        for weight in (1.0, 2.0):
            data = collect_episodes(countdown, KEY, episodes=8, num_envs=4, policy=Counter(weight))
    assert data["actions"].max() > 30
    assert sum("Compiling jit(_run_chunk)" in message for message in caplog.messages) == 1


def test_a_policy_need_not_be_a_pytree(countdown):
    class Constant:
        def reset(self, key):
            return ()

        def act(self, key, memory, observation):
            return memory, jnp.array([self.choice])

    policy = Constant()
    for policy.choice in (1, 2):
        data = collect_episodes(countdown, KEY, episodes=1, policy=policy)
        assert (data["actions"] == policy.choice).all()


def test_noise_is_drawn_once_and_leaves_the_clean_trajectory_alone(countdown, data):
    env = ObservationNoise(countdown, 0.05)
    noisy = collect_episodes(env, KEY, episodes=41)
    for name in ("actions", "rewards", "terminals", "timeouts"):
        np.testing.assert_array_equal(noisy[name], data[name])
    inside = np.flatnonzero(~ends(data))
    np.testing.assert_array_equal(
        noisy["next_observations"][inside], noisy["observations"][inside + 1]
    )
    np.testing.assert_allclose(env.spec.observation_range, [40, 1], rtol=0.2)
    errors = (noisy["observations"] - data["observations"]) / env.spec.observation_range
    np.testing.assert_allclose(errors.std(axis=0), 0.05, rtol=0.1)
    assert abs(np.corrcoef(errors[1:, 0], errors[:-1, 0])[0, 1]) < 0.1


@pytest.mark.parametrize("noise_outside", [False, True])
def test_the_wrappers_compose_in_either_order(noise_outside):
    task = make_env("pendulum", auto_reset=False)
    noisy = ObservationNoise(AutoReset(task) if noise_outside else task, 0.001)

    def play(env):
        def advance(state, key):
            return env.step(key, state, jnp.ones(1))

        return jax.lax.scan(advance, env.reset(KEY)[0], jax.random.split(KEY, 450))[1]

    clean, seen = play(AutoReset(task)), play(noisy if noise_outside else AutoReset(noisy))
    assert np.flatnonzero(seen.truncated).tolist() == [199, 399]
    assert 0 < np.abs(seen.observation - clean.observation).max() < 0.1
    assert 0 < np.abs(seen.next_observation - clean.next_observation).max() < 0.1


def test_a_rollout_has_a_gradient():
    env = make_env("pendulum")
    total = jax.jit(lambda weight: rollout(env, KEY, 10, Counter(weight)).reward.sum())
    slope = (total(0.11) - total(0.09)) / 0.02
    assert float(jax.grad(total)(0.1)) == pytest.approx(float(slope), rel=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"episodes": 0}, "one or more"),
        ({"episodes": 1, "num_envs": 0}, "Ask for 1 to"),
        ({"episodes": 10**10}, "GB of memory"),
        ({"episodes": 1, "policy": Counter(np.nan)}, "action is not finite at step 0 of episode 0"),
    ],
)
def test_an_impossible_collection_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        collect_episodes(make_env("pendulum"), KEY, **settings)
