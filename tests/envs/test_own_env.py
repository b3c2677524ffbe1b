"""The user's own ``Env``: how it is named, checked, timed and recognised."""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fmrl_jax
from examples.own_task import Tank
from fmrl_jax import InputError, registry
from fmrl_jax.envs import AutoReset, EnvSpec, GymnasiumEnv, ObservationNoise, make_env, rollout
from fmrl_jax.envs.fingerprints import behaviour_of, mjcf_digest
from fmrl_jax.envs.make import is_built_in, is_own_task, is_task
from fmrl_jax.envs.time_limit import episodic
from fmrl_jax.envs.traits import TaskTraits, traits_of
from fmrl_jax.envs.wrapper import unwrapped
from tests.probes import Slider

KEY = jax.random.key(0)


def tank(step=None, **spec):
    """A tank with another spec, or whose steps pass through a function."""

    class Changed(Tank):
        def step(self, *arguments):
            found = super().step(*arguments)
            return found if step is None else step(*found)

    Changed.spec = dataclasses.replace(Tank.spec, **spec)
    return Changed()


class VagueSlider(Slider):
    done_fn = staticmethod(lambda observation, action, following: following > 1.5)

    def step(self, *arguments):
        return Slider().step(*arguments)


def changed(**fields):
    return tank(lambda state, transition: (state, transition.replace(**fields)))


@pytest.mark.parametrize(
    "task",
    [Tank(), Tank, lambda: AutoReset(Tank()), registry.Given(Tank), "examples.own_task:Tank"],
)
def test_an_object_a_class_a_factory_and_a_name_make_the_same_task(task):
    env = make_env(task)
    assert (type(env), type(env.env)) == (AutoReset, Tank)


def test_a_name_is_found_in_the_working_directory_or_by_its_file(tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    for path in ("plant_here.py", "lab/plant_there.py"):
        (tmp_path / path).write_text("from examples.own_task import Tank\nplant = Tank()")
    monkeypatch.chdir(tmp_path)
    assert make_env("plant_here:plant").env is sys.modules.pop("plant_here").plant
    assert make_env("lab/plant_there.py:plant").env is sys.modules.pop("plant_there").plant


def test_recordings_with_a_colon_in_their_name_are_no_task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "door:human").mkdir()
    assert not any(map(is_task, ["door:human", "run:a.csv", "12:30", "logs/a:b", "a:b.NPZ"]))
    own = ["a.b:C.make", "my lab/plant.py:Tank", "gym:plant:Tank-v0", "__main__:f.<locals>.Tank"]
    assert all(is_task(name) and is_own_task(name) for name in own)
    assert not any(map(is_own_task, ["pendulum", "gym:ALE/Pong-v5", "brax:ant", "a:b.xml"]))


def test_registered_tasks_and_families_are_made_and_listed(monkeypatch):
    monkeypatch.setattr(registry.TASKS, "_entries", dict(registry.TASKS._entries))
    fmrl_jax.register("task", "tank", "examples.own_task:Tank")
    fmrl_jax.register("task", "tanks:", lambda name, physics: tank(max_steps=int(name)))
    fmrl_jax.register("task", "broken", changed(reward=jnp.zeros(1)))
    assert type(make_env("tank").env) is Tank
    assert make_env("tanks:7").spec.max_steps == 7
    assert (is_own_task("tank"), is_built_in("tank")) == (False, False)
    with pytest.raises(InputError, match=r"Transition.reward from broken.step"):
        make_env("broken")
    with pytest.raises(InputError, match=r"pendulum, tank, broken, brax:NAME.*tanks:NAME, your"):
        make_env("tonk")


@pytest.mark.parametrize(
    ("task", "phrase"),
    [
        ("absent_module:Tank", "cannot be imported .ModuleNotFoundError"),
        ("examples.own_task:Tonk", "cannot be imported .AttributeError"),
        (lambda size: Tank(), "failed when called with no argument"),
        (3, "is no task: int lacks reset"),
        ("examples.own_learner:Tank", "Give it an attribute `spec`"),
        (tank(observation_names="level"), "a text in place of names"),
        (tank(action_names=("level",)), "a text of its own"),
        (tank(observation_names=()), "no observations"),
        (tank(max_steps=0), "max_steps=0"),
        (tank(dt=-1), "dt=-1"),
        (tank(angles=("tilt",)), "the angle 'tilt'"),
        (tank(observation_range=(1, 2)), "one observation_range for each"),
        (tank(action_low=()), "a low and a high"),
        (tank(action_low=(2,)), "a low and a high"),
        (tank(action_high=(np.inf,)), "have no limits"),
        (tank(num_actions=2, action_names=()), "discrete actions"),
        (tank(observation_names=("a", "b")), r"reset is .*\(1,\). Make it float of shape \(2,\)"),
        (tank(lambda state, transition: transition), "does not return a pair"),
        (tank(lambda state, transition: (state, (state, 0.0))), "a tuple after the state"),
        (tank(lambda state, transition: (state if state[0] else 0, transition)), "jnp.where"),
        (tank(lambda state, transition: (state[0], transition)), r"shape \(\) after step"),
        (changed(terminated=0.0), "terminated .* is float32 .* Make it bool"),
        (changed(reward=jnp.zeros(1)), r"reward .* of shape \(1,\). Make it"),
        (changed(truncated=None), "truncated .* is None"),
        (VagueSlider, "done_fn returns the shape"),
    ],
)
def test_a_task_that_breaks_the_contract_is_refused(task, phrase):
    with pytest.raises(InputError, match=phrase):
        make_env(task)


def test_lists_and_arrays_serve_in_a_spec():
    ends = {"action_low": np.zeros(1), "action_high": jnp.ones(1), "action_names": ["pump"]}
    spec = EnvSpec(observation_names=["level"], max_steps=40, dt=0.2, **ends)
    assert {spec} == {Tank.spec}


def test_the_time_limit_holds_wherever_a_task_is_stepped():
    env = changed(terminated=False, truncated=False)
    env.spec = dataclasses.replace(env.spec, max_steps=3, observation_range=(1.0,))
    for wrapped in (env, ObservationNoise(env, 0.1), make_env(env, noise=0.1)):
        assert np.flatnonzero(rollout(wrapped, KEY, 7).truncated).tolist() == [2, 5]
    exported = GymnasiumEnv(env)
    exported.reset(seed=0)
    assert [exported.step(np.ones(1))[3] for _ in range(3)] == [False, False, True]
    state, observation = AutoReset(env).reset(KEY)
    np.testing.assert_array_equal(state.inner, observation)


def test_a_termination_hides_the_time_limit_unless_a_goal_replaces_it():
    env = changed(terminated=True)
    env.spec = dataclasses.replace(env.spec, max_steps=1)
    own = make_env(
        env, done_fn=lambda *step: False, reward_fn=lambda *step: 5, action_bounds=[0, 0]
    )
    ended, late = rollout(env, KEY, 2), rollout(own, KEY, 2)
    assert (ended.terminated.all(), ended.truncated.any()) == (True, False)
    assert (late.terminated.any(), late.truncated.all()) == (False, True)
    assert (late.reward.tolist(), late.action.any()) == ([5, 5], False)


def test_a_task_that_keeps_time_keeps_its_state():
    env = make_env("pendulum", noise=0.1, action_bounds=(-1, 1))
    assert episodic(env) is env.env
    assert episodic(unwrapped(env)) is unwrapped(env)
    limited = episodic(Tank())
    assert episodic(limited) is limited


def test_traits_show_through_wrappers(countdown):
    task = Tank()
    task.clip_rewards = True
    traits = traits_of(make_env(task, action_bounds=(0, 1)))
    assert traits == TaskTraits(task.reward_fn, task.done_fn, clip_rewards=True)
    assert traits_of(countdown) == TaskTraits()


def test_a_fingerprint_notices_one_percent_in_the_motion_and_one_step_in_the_limit():
    first = behaviour_of(Tank())
    assert behaviour_of(tank()) == first
    for other in (tank(lambda state, step: (1.01 * state, step)), tank(max_steps=41)):
        assert not np.allclose(behaviour_of(other), first, rtol=1e-3, atol=1e-4)


def test_a_model_s_digest_covers_every_file_that_moves_it(tmp_path):
    files = {
        "main.xml": '<compiler meshdir="shapes"/><include file="parts/a&amp;b.xml"/>'
        '<!-- <include file="unused.xml"/> -->',
        "parts/a&b.xml": "<include file = 'inner.xml'/><model file='../tool/tool.xml'/>",
        "parts/inner.xml": '<mesh file="hull.obj"/><hfield name="a>b" file="ground.png"/>'
        '<texture file="paint.png"/><include file="main.xml"/>',
        "tool/tool.xml": '<mesh file="tip.stl"/>',
    } | dict.fromkeys(["shapes/hull.obj", "shapes/ground.png", "tool/tip.stl"], "")
    idle = ["unused.xml", "paint.png"]
    for name in (*files, *idle):
        (path := tmp_path / "lab" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(files.get(name, ""))
    digest = mjcf_digest(tmp_path / "lab/main.xml")
    folder = (tmp_path / "lab").rename(tmp_path / "moved")
    for name in (*idle, *files):
        (folder / name).write_text(files.get(name, "") + " ")
        before, digest = digest, mjcf_digest(folder / "main.xml")
        assert (digest == before) == (name in idle), name
