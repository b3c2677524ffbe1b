"""Collected transitions, stepped again in Gymnasium."""

import gymnasium
import jax
import numpy as np
import pytest
from scipy.stats import ks_2samp

from fmrl_jax.envs import collect_episodes, make_env

# Each task's name in Gymnasium, and the episodes that give about 2,000 transitions.
LOCOMOTION = {
    "halfcheetah": ("HalfCheetah-v5", 2),
    "hopper": ("Hopper-v5", 100),
    "walker2d": ("Walker2d-v5", 100),
    "swimmer": ("Swimmer-v5", 2),
}


def check_replay(data, rows, reference, place, tolerance):
    replayed = []
    for row in rows:
        place(data["observations"][row].astype(float))
        replayed.append(reference.step(data["actions"][row])[:3])
    observations, rewards, terminals = map(np.array, zip(*replayed, strict=True))
    state_errors = np.abs(observations - data["next_observations"][rows]).max(axis=1)
    reward_errors = np.abs(rewards - data["rewards"][rows])
    print(f"{len(rows)} transitions; median, 99th percentile and greatest error")
    for name, errors in (("state", state_errors), ("reward", reward_errors)):
        print(name, *(f"{error:.1e}" for error in np.percentile(errors, [50, 99, 100])))
        assert np.median(errors) < tolerance
        assert np.percentile(errors, 95) < 10 * tolerance
    np.testing.assert_array_equal(terminals, data["terminals"][rows])


@pytest.mark.parametrize(
    "physics", ["mujoco", pytest.param("mjx", marks=[pytest.mark.slow, pytest.mark.long])]
)
@pytest.mark.parametrize(
    "task", [x if x == "hopper" else pytest.param(x, marks=pytest.mark.long) for x in LOCOMOTION]
)
def test_locomotion_replays(task, physics):
    name, episodes = LOCOMOTION[task]
    env = make_env(task, physics=physics)
    data = collect_episodes(env, jax.random.key(0), episodes=episodes)
    reference = gymnasium.make(name).unwrapped
    reference.reset(seed=0)
    hidden = reference.observation_structure["skipped_qpos"]
    shown = reference.observation_structure["qpos"]

    def place(observation):
        reference.set_state(np.r_[np.zeros(hidden), observation[:shown]], observation[shown:])

    # A clipped velocity does not give the state back.
    rows = np.flatnonzero((np.abs(data["observations"]) != 10).all(axis=1))
    assert len(rows) > 300
    check_replay(data, rows, reference, place, tolerance=1e-4)
    assert data["terminals"].sum() == (episodes if env.ends_early else 0)


def test_pendulum_replays():
    data = collect_episodes(make_env("pendulum"), jax.random.key(0), episodes=10)
    reference = gymnasium.make("Pendulum-v1").unwrapped

    def place(observation):
        reference.state = np.array([np.arctan2(observation[1], observation[0]), observation[2]])

    check_replay(data, np.arange(2000), reference, place, tolerance=1e-5)


@pytest.mark.parametrize("task", [*LOCOMOTION, "pendulum"])
def test_starts_and_limits_are_those_of_gymnasium(task):
    env = make_env(task, physics="mujoco")
    reference = gymnasium.make(LOCOMOTION[task][0] if task in LOCOMOTION else "Pendulum-v1")
    ours = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 1000))[1]
    theirs = np.array([reference.reset(seed=seed)[0] for seed in range(1000)])
    assert ks_2samp(np.asarray(ours), theirs).pvalue.min() > 1e-4
    assert env.spec.max_steps == reference.spec.max_episode_steps
    assert env.spec.dt == reference.unwrapped.dt
    np.testing.assert_array_equal(env.spec.action_low, reference.action_space.low)
    np.testing.assert_array_equal(env.spec.action_high, reference.action_space.high)
