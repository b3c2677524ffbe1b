"""The three engines, and the choice among them."""

import importlib.util
import re

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.envs.collection import count_lanes
from fmrl_jax.envs.make import choose_physics
from fmrl_jax.envs.physics.model import make_engine
from fmrl_jax.envs.physics.state import initial_state
from fmrl_jax.errors import InputError

KEY = jax.random.key(0)
HAS_WARP = importlib.util.find_spec("warp") is not None
LONG = [pytest.mark.slow, pytest.mark.long]
WARP = [*LONG, pytest.mark.skipif(not HAS_WARP, reason="It needs the extra 'warp'.")]
TOWED = """
<mujoco>
  <option gravity="0 0 0"/>
  <worldbody>
    <body name="idle" mocap="true" pos="0 3 0"/>
    <body name="target" mocap="true"/>
    <body name="cart">
      <joint type="slide" axis="1 0 0" damping="1"/><joint axis="0 0 1" damping="0.01"/>
      <geom size="0.05"/>
    </body>
  </worldbody>
  <equality><weld body1="cart" body2="target"/></equality>
  <keyframe><key qpos="0.4 0.5" mpos="0 3 0 0.5 0 0" mquat="1 0 0 0 0.9553 0 0 0.2955"/></keyframe>
</mujoco>
"""


@pytest.mark.parametrize(
    "physics", ["mujoco", pytest.param("mjx", marks=LONG), pytest.param("warp", marks=WARP)]
)
def test_mocap_bodies_stand_where_the_keyframe_has_them(tmp_path, physics):
    (path := tmp_path / "towed.xml").write_text(TOWED)
    env = make_env(path, physics=physics, auto_reset=False)
    state, start = env.reset(KEY)
    step = jax.jit(env.step)
    model = mujoco.MjModel.from_xml_string(TOWED)
    mujoco.mj_resetDataKeyframe(model, expected := mujoco.MjData(model), 0)
    expected.qpos, expected.qvel = np.reshape(start, (2, 2))
    for _ in range(150):
        state, _ = step(KEY, state, jnp.zeros(0))
        mujoco.mj_step(model, expected)
    np.testing.assert_allclose(state.observation, [*expected.qpos, *expected.qvel], atol=1e-3)
    np.testing.assert_allclose(state.observation[:2], [0.5, 0.6], atol=0.01)


@pytest.mark.parametrize("physics", [pytest.param("warp", marks=WARP)])
def test_warp_steps_nested_batches_in_contact_as_c_mujoco_does(physics, capfd):
    ours, reference = (make_env("halfcheetah", physics=x) for x in (physics, "mujoco"))
    keys = jax.random.split(KEY, (4, 8))
    actions = jax.random.uniform(KEY, (4, 8, 6), minval=-1, maxval=1)
    step_ours, step_reference = (jax.jit(jax.vmap(jax.vmap(x.step))) for x in (ours, reference))
    states = jax.vmap(jax.vmap(reference.reset))(keys)[0]
    for _ in range(
        10
    ):  # By now the cheetahs have landed, with more contacts than one has room for.
        states = step_reference(keys, states, actions)[0]
    found, expected = (x(keys, states, actions)[1] for x in (step_ours, step_reference))
    np.testing.assert_allclose(found.next_observation, expected.next_observation, atol=5e-3)
    np.testing.assert_allclose(found.reward, expected.reward, atol=1e-3)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("physics", [pytest.param("warp", marks=WARP)])
def test_warp_collects_on_several_devices(physics):
    found, expected = (
        collect_episodes(make_env("hopper", physics=x), KEY, episodes=4)
        for x in (physics, "mujoco")
    )
    np.testing.assert_array_equal(found["terminals"], expected["terminals"])
    np.testing.assert_allclose(found["observations"], expected["observations"], atol=0.01)


@pytest.mark.parametrize("physics", [pytest.param("warp", marks=WARP)])
def test_warp_never_goes_on_without_some_contacts(physics):
    # Twelve flat capsules on one spot touch each other 66 times or more.
    stick = '<body><joint type="slide"/><geom type="capsule" size="0.1 0.1"/></body>'
    pile = f"<mujoco>{{}}<worldbody>{stick * 12}</worldbody></mujoco>"
    start = initial_state(0.001 * np.arange(12), np.zeros(12))
    tight, roomy = (
        make_engine(mujoco.MjModel.from_xml_string(pile.format(size)), physics)(start, np.zeros(0))
        for size in ("", '<size nconmax="200"/>')
    )
    assert np.isnan(tight.qvel).all()
    assert np.isfinite(roomy.qvel).all()


def test_warp_without_its_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[warp\]"'):
        make_env("swimmer", physics="warp")


@pytest.mark.parametrize(
    "task",
    [
        pytest.param("cartpole-swingup", marks=pytest.mark.slow),
        pytest.param("hopper", marks=LONG),
        pytest.param("brax:inverted_pendulum", marks=LONG),
        pytest.param("brax:reacher", marks=LONG),
    ],
)
def test_every_product_of_the_physics_asks_for_full_precision(task):
    env = make_env(task, auto_reset=False)

    def first_step(key):
        return env.step(key, env.reset(key)[0], jnp.zeros(len(env.spec.action_names)))

    program = jax.export.export(jax.jit(jax.vmap(first_step)), platforms=("cuda", "tpu"))
    text = program(jax.random.split(KEY, 2)).mlir_module()
    products = re.findall(r"stablehlo\.dot_general .*xf32>", text)
    assert products
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []


@pytest.mark.parametrize(
    ("task", "episodes", "on_a_cpu"),
    [
        ("halfcheetah", 50, "mujoco"),
        ("swimmer", np.inf, "mujoco"),
        ("arm.xml", np.inf, "mujoco"),
        ("cartpole-swingup", 50, "mujoco"),
        ("cartpole-swingup", 100_000, "mjx"),
        ("pendulum", 50, "mjx"),
        ("gym:Hopper-v5", 50, "mjx"),
        ("mine:Tank", 50, "mjx"),
    ],
)
def test_auto_takes_c_mujoco_only_on_a_cpu(task, episodes, on_a_cpu, monkeypatch):
    assert choose_physics(task, episodes) == on_a_cpu
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert choose_physics(task, episodes) == "mjx"


def test_make_env_stays_in_the_compiled_program_unless_asked():
    assert not make_env("cartpole-swingup").calls_host
    assert make_env("cartpole-swingup", physics="auto").calls_host


def test_an_accelerator_steps_more_environments_unless_they_are_given(monkeypatch):
    pure, hosted = make_env("pendulum"), make_env("hopper", physics="mujoco")
    monkeypatch.setattr(jax, "local_device_count", lambda: 2)
    assert count_lanes(pure, 2**14) == 512
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert count_lanes(pure, 2**14) == 8192
    assert count_lanes(pure, 2**14, random=False) == 2048
    assert count_lanes(pure, 2**14, 64) == 64
    assert count_lanes(pure, 50) == 50
    assert count_lanes(hosted, 2**14) == 512
