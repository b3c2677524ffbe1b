"""Gymnasium's tasks coming in, and models going out to Gymnasium and brax."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from fmrl_jax import InputError, envs
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import EnsembleLearner, ModelEnv, TrainingData, model_spec
from fmrl_jax.envs import collect_episodes, make_env, rollout
from fmrl_jax.runs import Run, train

KEY = jax.random.key(0)


class Counter(gymnasium.Env):
    """Adds up its actions, which are numbered from 5 or have no limits."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, discrete):
        spaces = gymnasium.spaces
        self.action_space = spaces.Discrete(2, start=5) if discrete else self.observation_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.total = np.zeros(1, np.float32)
        return self.total, {}

    def step(self, action):
        self.total = self.total + np.float32(action)
        return self.total, 1, False, False, {}


gymnasium.register("Choices-v0", Counter, max_episode_steps=4, kwargs={"discrete": True})
gymnasium.register("Unbounded-v0", Counter, max_episode_steps=4, kwargs={"discrete": False})


def test_collected_transitions_are_gymnasium_s_own_in_any_layout():
    env = make_env("gym:CartPole-v1")
    data = collect_episodes(env, KEY, episodes=9, num_envs=4)
    alone = collect_episodes(env, KEY, episodes=9, num_envs=1)
    assert all(np.array_equal(data[name], alone[name]) for name in data)
    assert data["terminals"].sum() == 9
    theirs = gymnasium.make("CartPole-v1").unwrapped
    for index, observation in enumerate(data["observations"]):
        theirs.reset()
        theirs.state = observation.astype(float)
        following, reward, terminated, *_ = theirs.step(int(data["actions"][index, 0]))
        np.testing.assert_allclose(data["next_observations"][index], following, atol=1e-5)
        assert (reward, terminated) == (data["rewards"][index], data["terminals"][index])


def test_equal_keys_under_vmap_get_environments_of_their_own():
    env = make_env("gym:Choices-v0")
    found = jax.vmap(lambda key: rollout(env, key, 8))(jnp.stack([KEY, KEY]))
    totals = np.cumsum(5 + found.action.reshape(2, 2, 4), axis=2)
    np.testing.assert_array_equal(found.next_observation.reshape(2, 2, 4), totals)
    assert found.truncated.tolist() == [[False, False, False, True] * 2] * 2


def test_a_host_state_is_good_for_one_step():
    env, action = make_env("gym:Choices-v0"), jnp.zeros(1, int)
    state = env.step(KEY, env.reset(KEY)[0], action)[0]
    env.step(KEY, state, action)
    with pytest.raises(Exception, match="stepped before"):
        env.step(KEY, state, action)


def test_a_goal_of_one_s_own_replaces_the_reward_and_narrows_the_actions():
    env = make_env(
        "gym:Unbounded-v0",
        reward_fn=lambda observation, action, following: following[0],
        done_fn=lambda observation, action, following: following[0] > 5,
        action_bounds=(2, 3),
    )
    data = collect_episodes(env, KEY, episodes=20)
    assert 2 <= data["actions"].min() < data["actions"].max() <= 3
    np.testing.assert_array_equal(data["rewards"], data["next_observations"][:, 0])
    np.testing.assert_array_equal(data["terminals"], data["rewards"] > 5)
    assert data["terminals"].sum() == 20


@pytest.mark.parametrize(
    ("task", "options", "phrase"),
    [
        ("gym:Absent-v0", {}, "cannot be made"),
        ("gym:FrozenLake-v1", {}, "only a vector"),
        ("gym:Unbounded-v0", {}, "`action_bounds`"),
        ("gym:Choices-v0", {"action_bounds": (0, 1)}, "discrete"),
        ("pendulum", {"action_bounds": (-3, 1)}, "own limits, -2 to 2"),
        ("pendulum", {"action_bounds": (1, -1)}, "LOW before"),
        ("pendulum", {"action_bounds": (1, 2, 3)}, "3 numbers"),
        ("pendulum", {"reward_fn": lambda *step: step[0]}, r"shape \(3,\)"),
        ("pendulum", {"done_fn": lambda *step: float(step[0][0])}, "jax.numpy"),
        ("pendulum", {"reward_fn": lambda observation: 0}, "`reward_fn` failed"),
    ],
)
def test_what_cannot_work_is_refused(task, options, phrase):
    with pytest.raises(InputError, match=phrase):
        make_env(task, **options)


@pytest.fixture(scope="module")
def learned():
    real = make_env("pendulum")
    data = load_trajectories(collect_episodes(real, KEY, episodes=10))
    shared = TrainingData.from_trajectories(data, data)
    learner = EnsembleLearner(members=2, hidden=(32,), batch_size=128)
    (model,) = train(learner, shared, [Run(0, {"decay_steps": 600})], steps=600).models
    starts = data.observations[::50, None].astype(np.float32)
    return ModelEnv(model, starts, max_steps=5, spec=model_spec(model), reward_fn=real.reward_fn)


@pytest.mark.filterwarnings("ignore:.*WARN")  # Its advice on bounds and rendering.
def test_a_model_is_a_gymnasium_environment_like_the_task(learned):
    env, theirs = envs.GymnasiumEnv(learned), gymnasium.make("Pendulum-v1").unwrapped
    check_env(env)
    check_env(envs.GymnasiumEnv(make_env("gym:CartPole-v1")))
    assert env.action_space.high[0] == pytest.approx(2, abs=0.01)
    (cosine, sine, speed), _ = env.reset(seed=1)
    theirs.state, action = np.array([np.arctan2(sine, cosine), speed]), np.ones(1, np.float32)
    ours, expected = env.step(action), theirs.step(action)
    np.testing.assert_allclose(ours[0], expected[0], atol=0.05)
    assert ours[1] == pytest.approx(expected[1], abs=1e-4)
    assert [env.step(action)[3] for _ in range(4)] == [False, False, False, True]


@pytest.mark.slow
def test_a_model_runs_under_brax_s_own_wrappers(learned):
    exported = envs.BraxEnv(learned)
    from brax.envs.wrappers import training

    env = training.wrap(exported, episode_length=3)
    state = start = env.reset(jax.random.split(jax.random.PRNGKey(0), 4))
    step, action = jax.jit(env.step), jnp.full((4, 1), 0.5)
    state = step(state, action)
    torque = jnp.ones((4, 1))
    np.testing.assert_allclose(
        state.reward, jax.vmap(learned.reward_fn)(start.obs, torque, state.obs), atol=1e-3
    )
    pushed = start.obs[:, 2] + 0.05 * (15 * start.obs[:, 1] + 3)
    np.testing.assert_allclose(state.obs[:, 2], pushed, atol=0.05)
    state = step(step(state, action), action)
    assert state.done.all()
    np.testing.assert_array_equal(state.obs, start.obs)
