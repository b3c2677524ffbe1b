import jax
import numpy as np
import pytest

from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.envs.physics.state import initial_state


@pytest.fixture(scope="module")
def data():
    env = make_env("cartpole-swingup", physics="mujoco")
    return collect_episodes(env, jax.random.key(0), episodes=50)


def test_the_reward_is_the_product_of_four_tolerances(data):
    position, cosine, _, _, spin = data["next_observations"].T.astype(float)

    def tolerance(value, margin):
        """A Gaussian bump that falls to 0.1 at the margin."""
        return np.exp(-0.5 * (value / margin * np.sqrt(-2 * np.log(0.1))) ** 2)

    effort = (4 + (1 - data["actions"][:, 0] ** 2)) / 5
    expected = (1 + cosine) * (1 + tolerance(position, 2)) * (1 + tolerance(spin, 5)) * effort / 8
    np.testing.assert_allclose(data["rewards"], expected, atol=1e-6)


def test_the_pole_starts_hanging_and_episodes_last_1000_steps(data):
    assert np.flatnonzero(data["timeouts"]).tolist() == list(range(999, 50_000, 1000))
    starts = data["observations"][::1000]
    np.testing.assert_allclose(starts.mean(axis=0), [0, -1, 0, 0, 0], atol=0.005)
    np.testing.assert_allclose(starts.std(axis=0), [0.01, 0, 0.01, 0.01, 0.01], atol=0.003)


def test_the_stated_range_is_that_of_fifty_random_episodes(data):
    stated = make_env("cartpole-swingup", physics="mujoco").spec.observation_range
    np.testing.assert_allclose(np.ptp(data["observations"], axis=0), stated, rtol=0.05)


@pytest.mark.slow
def test_mjx_steps_as_c_mujoco_does_also_at_the_end_of_the_rail():
    data = collect_episodes(make_env("cartpole-swingup"), jax.random.key(0), episodes=50)
    reference = make_env("cartpole-swingup", physics="mujoco", auto_reset=False)

    def replay(observation, action):
        position, cosine, sine = observation[:3]
        qpos = jax.numpy.stack([position, jax.numpy.arctan2(sine, cosine)])
        return reference.observe(reference.advance(initial_state(qpos, observation[3:]), action))

    expected = jax.jit(jax.vmap(replay))(data["observations"], data["actions"])
    errors = np.abs(expected - data["next_observations"]).max(axis=1)
    at_the_end = np.abs(data["observations"][:, 0]) > 1.8
    assert at_the_end.sum() > 100
    assert np.percentile(errors[at_the_end], 99) < 1e-5
    assert np.percentile(errors, 99.9) < 1e-5
