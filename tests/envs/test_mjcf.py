import jax
import mujoco
import numpy as np
import pytest

from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.errors import InputError

KEY = jax.random.key(0)
BALL = '<body><joint name="swing" axis="0 1 0"/><geom size="0.1" pos="0 0 -1"/></body>'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(world=BALL, rest=""):
        path = tmp_path / "model.xml"
        path.write_text(f"<mujoco><worldbody>{world}</worldbody>{rest}</mujoco>")
        return path

    return write


@pytest.mark.parametrize(
    "physics", ["mujoco", pytest.param("mjx", marks=[pytest.mark.slow, pytest.mark.long])]
)
def test_an_arm_moves_as_in_a_plain_mujoco_loop(arm_file, physics):
    env = make_env(arm_file, physics=physics)
    schema = schema_of(env)
    assert schema.observations[1:3] == ("elbow_position", "shoulder_velocity")
    assert (schema.actions, schema.angles) == (("drive", "action_1"), ("shoulder_position",))
    assert (schema.rewards, schema.dt) == (None, 0.01)

    data = collect_episodes(env, KEY, episodes=1)
    model = mujoco.MjModel.from_xml_path(str(arm_file))
    state = mujoco.MjData(model)
    state.qpos, state.qvel = data["observations"][0].reshape(2, 2)
    for action in data["actions"][:100]:
        state.ctrl = action
        mujoco.mj_step(model, state)
    assert state.qpos[0] > np.pi
    expected = [np.angle(np.exp(1j * state.qpos[0])), state.qpos[1], *state.qvel]
    np.testing.assert_allclose(data["next_observations"][99], expected, atol=2e-3)
    assert np.abs(data["observations"][:, 0]).max() <= np.float32(np.pi)
    assert env.spec.observation_range[0] == pytest.approx(2 * np.pi, abs=0.01)


@pytest.mark.long
def test_noisy_angles_stay_within_one_turn(arm_file):
    data = collect_episodes(make_env(arm_file, noise=0.1, physics="mujoco"), KEY, episodes=1)
    assert 3.1 < np.abs(data["observations"][:, 0]).max() <= np.float32(np.pi)


@pytest.mark.long
def test_a_passive_free_body_starts_near_its_keyframe(write):
    path = write(
        '<body><freejoint name="stone"/><geom size="0.1"/></body>',
        '<keyframe><key qpos="0 0 5 1 0 0 0" qvel="3 0 0 0 0 0"/></keyframe>',
    )
    env = make_env(path, physics="mujoco")
    data = collect_episodes(env, KEY, episodes=2)
    assert data["actions"].shape == (2000, 0)
    assert not data["rewards"].any()
    start = dict(zip(env.spec.observation_names, data["observations"][0], strict=True))
    assert (start["stone_z"], start["stone_qw"]) == (5, 1)
    assert start["stone_vx"] == pytest.approx(3, abs=0.1)


def test_a_hinge_under_a_servo_is_no_angle_and_keeps_its_own_name(write):
    servo = '<actuator><position name="swing_position" joint="swing" ctrlrange="-9 9"/></actuator>'
    spec = make_env(write(rest=servo), physics="mujoco").spec
    assert spec.angles == ()
    assert spec.action_names == ("swing_position_action",)


@pytest.mark.parametrize(
    ("world", "rest", "message"),
    [
        ("<body>", "", "cannot load .*model.xml"),
        ('<geom size="1"/>', "", "Add a joint"),
        (
            BALL,
            '<actuator><motor name="m" joint="swing"/></actuator>',
            ": m. Give each a ctrlrange",
        ),
        (BALL, '<option solver="PGS"/>', 'MJX lacks.*PGS.*`physics="mujoco"`'),
    ],
)
def test_an_unusable_model_is_refused_with_the_remedy(write, world, rest, message):
    with pytest.raises(InputError, match=message):
        make_env(write(world, rest))


def test_a_diverging_model_is_refused_and_leaves_no_trace(write, tmp_path, capfd):
    path = write('<body><joint type="slide" stiffness="1e9"/><geom size="0.1"/></body>')
    with pytest.raises(InputError, match=r"model\.xml.*diverged.*smaller time step"):
        make_env(path, physics="mujoco")
    assert list(tmp_path.iterdir()) == [path]
    assert capfd.readouterr().out == ""
