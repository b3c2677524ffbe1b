"""dm_control's and Playground's tasks beside their own packages, and the action repeat."""

import jax
import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.envs.traits import traits_of
from tests.probes import Probe, Slider

KEY = jax.random.key(0)
LONG = pytest.mark.long


def stepped(env, actions):
    def advance(state, action):
        return env.step(KEY, state, action)

    start, first = jax.jit(env.reset)(KEY)
    return start, first, jax.jit(lambda: jax.lax.scan(advance, start, np.float32(actions))[1])()


@pytest.mark.parametrize(
    ("name", "repeat"),
    [
        ("reacher-easy", 3),
        pytest.param("walker-walk", 2, marks=LONG),
        pytest.param("finger-turn_hard", 1, marks=LONG),
    ],
)
def test_a_dmc_task_is_dm_control_s_own_to_its_time_limit(name, repeat):
    env = make_env(f"dmc:{name}", action_repeat=repeat, auto_reset=False)
    from dm_control import suite

    assert env.spec.max_steps == -(-1000 // repeat)
    shape = env.spec.max_steps, len(env.spec.action_names)
    actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    start, first, ours = stepped(env, actions)

    theirs = suite.load(*name.split("-"), task_kwargs={"random": int(start.seed)})
    theirs.task.random.seed(int(start.seed))
    steps = [theirs.reset(), *(theirs.step(x) for x in actions.repeat(repeat, axis=0)[:1000])]
    rows = np.array([np.hstack(list(map(np.ravel, x.observation.values()))) for x in steps])
    shown = np.minimum(repeat * np.arange(1, len(actions) + 1), 1000)
    rewards = np.add.reduceat([x.reward for x in steps[1:]], np.arange(0, 1000, repeat))
    np.testing.assert_allclose(first, rows[0], atol=1e-6)
    np.testing.assert_allclose(ours.next_observation, rows[shown], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(ours.reward, rewards, atol=1e-6)
    assert steps[-1].last()
    assert np.flatnonzero(ours.truncated).tolist() == [len(actions) - 1]
    assert not ours.terminated.any()
    assert env.spec.dt == pytest.approx(repeat * theirs.control_timestep())
    assert env.spec.observation_names[0].startswith(next(iter(steps[0].observation)))
    assert len(set(env.spec.observation_names)) == rows.shape[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PendulumSwingup", "ReacherEasy"])
@LONG
def test_a_playground_task_is_playground_s_own(name):
    env = make_env(f"playground:{name}", auto_reset=False)
    from mujoco_playground import registry

    actions = np.random.default_rng(0).uniform(-1, 1, (5, len(env.spec.action_names)))
    _, first, ours = stepped(env, actions)
    theirs = registry.load(name, config_overrides={"impl": "jax"})
    state, step = jax.jit(theirs.reset)(KEY), jax.jit(theirs.step)
    np.testing.assert_allclose(first, state.obs, atol=1e-6)
    for index, action in enumerate(np.float32(actions)):
        state = step(state, action)
        np.testing.assert_allclose(ours.next_observation[index], state.obs, atol=1e-4)
        assert ours.reward[index] == pytest.approx(float(state.reward), abs=1e-5)
    assert (env.spec.max_steps, env.spec.dt) == (1000, theirs.dt)
    played = collect_episodes(make_env(f"playground:{name}", action_repeat=300), KEY, episodes=2)
    assert played["timeouts"].tolist() == [False, False, False, True] * 2


def test_a_misspelt_task_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'walker-walk'"):
        make_env("dmc:walker_walk")


def test_a_repeat_takes_the_task_s_own_steps_and_adds_their_rewards():
    actions = np.random.default_rng(0).uniform(-2, 2, (67, 1))
    plain, held = (make_env("pendulum", action_repeat=k, auto_reset=False) for k in (1, 3))
    single, ours = stepped(plain, actions.repeat(3, axis=0)[:200])[2], stepped(held, actions)[2]
    shown = np.minimum(3 * np.arange(67) + 2, 199)
    np.testing.assert_allclose(ours.next_observation, single.next_observation[shown], atol=1e-3)
    np.testing.assert_array_equal(ours.observation[1:], ours.next_observation[:-1])
    rewards = np.add.reduceat(np.asarray(single.reward), np.arange(0, 200, 3))
    np.testing.assert_allclose(ours.reward, rewards, atol=1e-2)
    assert np.flatnonzero(ours.truncated).tolist() == [66]
    assert (held.spec.max_steps, held.spec.dt) == (67, pytest.approx(0.15))
    assert (traits_of(held).steps_per_action, traits_of(held).reward_fn) == (3, None)


def test_a_repeat_stops_at_a_termination():
    env = make_env(Probe(lambda *_: 1, length=5), action_repeat=3, noise=0.0)
    played = collect_episodes(env, KEY, episodes=2)
    assert played["rewards"].tolist() == [3, 2, 3, 2]
    assert played["terminals"].tolist() == [False, True] * 2
    assert played["next_observations"][:, 1].tolist() == [3, 5] * 2


def test_a_repeat_on_the_host_ends_with_the_episode():
    played = collect_episodes(make_env("gym:CartPole-v1", action_repeat=4), KEY, episodes=3)
    assert played["terminals"].sum() == 3
    assert (played["rewards"][~played["terminals"]] == 4).all()
    assert (played["rewards"][played["terminals"]] <= 4).all()


@LONG
def test_a_repeat_adds_one_frame_to_a_stack():
    env = make_env("atari:pong", action_repeat=2, auto_reset=False)
    rows = stepped(env, np.zeros((12, 1)))[2]
    np.testing.assert_array_equal(rows.next_observation[:, :-1], rows.observation[:, 1:])
    assert env.spec.dt == pytest.approx(2 / 15)


@pytest.mark.parametrize("repeat", [0, 10**6, 1.5])
def test_a_senseless_repeat_is_refused(repeat):
    with pytest.raises(InputError, match="action_repeat"):
        make_env("pendulum", action_repeat=repeat)


def test_a_termination_that_is_replaced_no_longer_cuts_a_repeat_short():
    env = make_env(Slider(), action_repeat=4, done_fn=lambda *_: False, auto_reset=False)
    _, first, rows = stepped(env, np.ones((5, 1)))
    np.testing.assert_allclose(
        rows.next_observation[:, 0], first + 1.2 * np.arange(1, 6), atol=1e-5
    )
    assert rows.truncated.tolist() == [False] * 4 + [True]
