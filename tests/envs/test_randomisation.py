import copy
from dataclasses import replace
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy import stats

from fmrl_jax import InputError, jobs
from fmrl_jax.data import load_trajectories
from fmrl_jax.envs import Excitation, collect_episodes, make_env, rollout
from fmrl_jax.envs.randomisation import arriving_action, drawn_by
from fmrl_jax.envs.tasks.pendulum import Pendulum

KEY = jax.random.key(0)
WIDE = dict.fromkeys(("mass", "length", "gravity"), (0.5, 2))
SLED = """<mujoco><option timestep="0.01"/><worldbody><geom type="plane" size="9 9 1"/>
<body name="sled" pos="0 0 0.1"><joint name="x" type="slide" axis="1 0 0" damping="1"/>
<joint name="z" type="slide" axis="0 0 1"/><geom size="0.1" mass="2" friction="0.3"/>
<body name="arm">
<joint name="hinge" axis="0 1 0" damping="0.1" frictionloss="0.05" armature="0.02"/>
<geom size="0.02" pos="0.1 0 0.3" mass="0.3" contype="0" conaffinity="0"/></body></body></worldbody>
<actuator><motor name="push" joint="x" gear="60" ctrlrange="-1 1"/>
<motor name="turn" joint="hinge" ctrlrange="-1 1"/></actuator></mujoco>"""


def test_collect_stores_the_factors_that_gymnasiums_pendulum_needs_to_repeat_an_episode(tmp_path):
    terms = tuple(f"{name}=0.5,2" for name in WIDE)
    out = jobs.collect(
        jobs.CollectConfig("pendulum", episodes=300, randomise=terms, out=tmp_path / "a.npz")
    )
    arrays = np.load(out["out"])
    factors = np.array([arrays[f"factor_{name}"] for name in WIDE])
    assert stats.kstest(np.log2(factors).ravel(), "uniform", (-1, 2)).pvalue > 0.01
    assert np.abs(np.corrcoef(factors) - np.eye(3)).max() < 0.2
    theirs = gymnasium.make("Pendulum-v1").unwrapped
    for episode in (0, 299):
        theirs.m, theirs.l, theirs.g = factors[:, episode] * [1, 1, 10]
        cos, sin, speed = arrays["observations"][row := 200 * episode + 7]
        theirs.state = np.array([np.arctan2(sin, cos), speed])
        found, reward, *_ = theirs.step(arrays["actions"][row])
        np.testing.assert_allclose(arrays["next_observations"][row], found, atol=1e-5)
        assert arrays["rewards"][row] == pytest.approx(reward, abs=1e-4)
    schema = load_trajectories(out["out"]).schema
    assert (schema.observations, schema.actions) == (("cos", "sin", "velocity"), ("torque",))


@pytest.mark.long
@pytest.mark.parametrize(
    "name", ["mass", "mass:arm", "damping:each", "friction", "armature", "gear:turn", "gravity"]
)
def test_each_factor_does_what_it_does_in_c_mujoco(tmp_path, name):
    (path := tmp_path / "sled.xml").write_text(SLED)
    env, nominal = make_env(path, randomise={name: (2, 3)}), mujoco.MjModel.from_xml_string(SLED)
    data = collect_episodes(env, KEY, episodes=1, policy=Push())
    model, factor = copy.copy(nominal), data[f"factor_{name}"][0]
    kind, _, part = name.partition(":")
    rows = slice(None) if part in ("", "each") else -1
    fields = {"mass": "body_mass body_inertia", "gear": "actuator_gear", "gravity": ""}
    for field in (fields | {"friction": "dof_frictionloss"}).get(kind, f"dof_{kind}").split():
        getattr(model, field)[rows] *= factor
    model.opt.gravity *= factor if kind == "gravity" else 1
    model.geom_friction[:, 0] *= factor if kind == "friction" else 1
    mujoco.mj_setConst(model, mujoco.MjData(model))

    def miss(model):
        state = mujoco.MjData(model)
        (state.qpos, state.qvel), state.ctrl = np.split(data["observations"][0], 2), 1
        mujoco.mj_step(model, state, 15)
        return np.abs(state.qvel - data["next_observations"][14, 3:]).max()

    assert miss(model) < 0.1 * miss(nominal)


class Push:
    def reset(self, key):
        return None

    def act(self, key, memory, observation):
        return None, jnp.ones(2)


@pytest.mark.long
@pytest.mark.parametrize("task", ["brax:inverted_pendulum", "playground:CartpoleBalance"])
def test_the_tasks_of_other_packages_take_factors_too(task):
    def first_change(**options):
        env = make_env(task, **options)
        push = jax.jit(lambda x: env.step(KEY, env.reset(KEY)[0], x)[1].next_observation)
        return push(jnp.full(1, 0.2)) - push(jnp.zeros(1))

    np.testing.assert_allclose(
        first_change(randomise={"gear": (2, 2)}), 2 * first_change(), atol=2e-3
    )


def test_sensors_and_delays_vary_and_leave_the_reward_alone():
    env = make_env("pendulum", randomise=["noise=0.001,0.01", "offset=-0.1,0.1", "delay=0,3"])
    clean, actions = make_env("pendulum"), jax.random.uniform(KEY, (150, 1), minval=-2, maxval=2)

    def play(env, key, actions):
        state = env.reset(key)[0]
        steps = jax.random.split(key, len(actions)), actions
        return drawn_by(state), jax.lax.scan(lambda x, y: env.step(y[0], x, y[1]), state, steps)[1]

    keys = jax.random.split(KEY, 24)
    drawn, seen = jax.vmap(lambda key: play(env, key, actions))(keys)
    assert set(drawn["delay"].tolist()) == {0, 1, 2, 3}
    late = np.array([np.pad(actions, ((x, 0), (0, 0)))[:150] for x in drawn["delay"].tolist()])
    _, truth = jax.vmap(lambda *given: play(clean, *given))(keys, late)
    np.testing.assert_array_equal(seen.action[5], actions)
    np.testing.assert_array_equal(seen.observation[:, 1:], seen.next_observation[:, :-1])
    np.testing.assert_allclose(seen.reward[:, :20], truth.reward[:, :20], atol=1e-3)
    errors = np.asarray(seen.next_observation - truth.next_observation)[:, :60] / [2, 2, 16]
    np.testing.assert_allclose(errors.mean(axis=1), drawn["offset"], atol=5e-3)
    np.testing.assert_allclose(errors.std(axis=1).mean(axis=1), drawn["noise"], rtol=0.25)


def test_a_new_episode_is_a_new_system_under_every_wrapper():
    goal = {"done_fn": lambda a, b, c: jnp.array(False), "action_repeat": 50, "noise": 0.01}
    env = make_env("pendulum", randomise=WIDE | {"delay": (1, 1)}, **goal)

    def advance(state, key):
        state, row = env.step(key, state, jnp.zeros(1))
        return state, (drawn_by(state)["mass"], row.truncated)

    masses, ended = jax.lax.scan(advance, env.reset(KEY)[0], jax.random.split(KEY, 9))[1]
    assert np.flatnonzero(ended).tolist() == [3, 7]
    assert np.flatnonzero(np.diff(masses)).tolist() == [2, 6]


def test_excitation_is_white_held_smooth_and_swept_within_the_bounds():
    env = make_env("pendulum")
    keys = jax.random.split(KEY, 200)
    actions = np.asarray(
        jax.vmap(lambda x: rollout(env, x, 200, Excitation(env.spec)).action[:, 0])(keys)
    )
    assert 1.99 < np.abs(actions).max() <= 2
    held = (np.diff(actions) == 0).mean(axis=1) > 0.3
    memory = np.mean(actions[:, 1:] * actions[:, :-1], axis=1) / np.mean(actions**2, axis=1)
    assert np.mean(np.abs(memory) < 0.25) == pytest.approx(0.25, abs=0.08)
    assert held.mean() == pytest.approx(0.25, abs=0.08)
    assert np.mean(~held & (memory > 0.4)) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("task", "terms", "message"),
    [
        ("pendulum", ["mass=2"], "Write NAME=LOW,HIGH"),
        ("pendulum", ["mass=2,1"], "LOW up to HIGH"),
        ("pendulum", ["mass=0,1"], "from 1e-06"),
        ("pendulum", ["delay=0,1.5"], "whole steps"),
        ("pendulum", ["mass=1,2", "MASS=1,3"], "twice"),
        ("pendulum", ["damping=1,2"], "no factor of pendulum called 'damping'"),
        ("pendulum", ["mass:rod=1,2"], "no part with a mass called 'rod'"),
        ("gym:CartPole-v1", ["mass=1,2"], "cannot be randomised"),
    ],
)
def test_what_cannot_vary_is_refused(task, terms, message):
    with pytest.raises(InputError, match=message):
        make_env(task, randomise=terms)


def test_c_mujoco_is_refused():
    with pytest.raises(InputError, match="takes MJX"):
        make_env(Path("any.xml"), physics="mujoco", randomise={"mass": (1, 2)})


def test_a_task_whose_wrappers_would_be_lost_is_refused():
    with pytest.raises(InputError, match="made with other options"):
        make_env(make_env("pendulum", action_repeat=4), randomise={"mass": (1, 2)})


def test_the_action_that_arrives_is_the_one_that_was_asked_for_before():
    env, key = make_env("pendulum", randomise={"delay": (1, 1)}), jax.random.key(0)
    state, _ = env.step(key, env.reset(key)[0], np.array([0.5]))
    assert arriving_action(state, np.array([-1.0])) == 0.5


class Unranged(Pendulum):
    spec = replace(Pendulum.spec, observation_range=None, max_steps=8)


@pytest.mark.parametrize("options", [{}, {"action_repeat": 2, "action_bounds": (0, 1)}])
def test_noise_is_a_share_of_the_nominal_tasks_range(options):
    nominal = make_env(Unranged, noise=0.1, **options).spec.observation_range
    ranges = {"gravity": (5, 9), "offset": (1, 1), "delay": (2, 2)}
    varied = make_env(Unranged, randomise=ranges, **options)
    for env in (
        make_env(Unranged, noise=0.1, randomise=ranges, **options),
        make_env(varied, noise=1),
    ):
        assert env.spec.observation_range == pytest.approx(nominal)
    offset = varied.reset(KEY)[1] - make_env(Unranged, **options).reset(KEY)[1]
    np.testing.assert_allclose(offset, nominal, rtol=1e-5)
