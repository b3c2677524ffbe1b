"""Tasks with images, and the stores that keep each frame once."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from fmrl_jax import InputError
from fmrl_jax.agents import DqnLearner
from fmrl_jax.data import load_trajectories
from fmrl_jax.data.files.frames import images_at
from fmrl_jax.data.frame_replay import FrameReplay
from fmrl_jax.envs import GymnasiumEnv, collect_episodes, make_env, rollout
from fmrl_jax.envs.tasks.minatar import GAMES
from tests.probes import Lamp

KEY = jax.random.key(0)


def rows_of(steps):
    """What a learner may read of each transition."""
    steps = jax.device_get(steps)
    following = steps.next_observation * ~steps.terminated[:, None, None, None]
    parts = zip(steps.observation, steps.action, following, steps.terminated, strict=True)
    return [b"".join(x.tobytes() for x in row) for row in parts]


@pytest.mark.parametrize(
    ("stack", "added"),
    [
        pytest.param(1, 70, marks=pytest.mark.long),
        (3, 70),
        pytest.param(3, 12, marks=pytest.mark.long),
    ],
)
def test_the_buffer_gives_back_whole_stacks_of_its_latest_steps(stack, added):
    lanes = jax.vmap(lambda key: rollout(Lamp(stack=stack, length=3), key, added), out_axes=1)
    steps = jax.jit(lanes)(jax.random.split(KEY, 4))
    replay = FrameReplay.create(jax.tree.map(lambda x: x[0], steps), 30, stack)
    replay, _ = jax.lax.scan(lambda replay, row: (replay.add(row), None), replay, steps)
    held = jax.tree.map(lambda x: np.asarray(x)[-30:].reshape(-1, *x.shape[2:]), steps)
    whole = np.array(~held.truncated)
    assert not whole[:-4].all()
    whole[-4:] = True
    wanted = {row for row, kept in zip(rows_of(held), whole, strict=True) if kept}
    assert set(rows_of(jax.jit(lambda replay: replay.sample(KEY, 3000))(replay))) == wanted


def test_collected_images_are_indices_that_a_world_model_refuses():
    played = collect_episodes(Lamp(stack=3), KEY, episodes=20)
    assert len(played["frames"]) == len(played["actions"]) + 20
    seen, after = (
        images_at(played["frames"], played[x]) for x in ("observations", "next_observations")
    )
    np.testing.assert_array_equal(seen[:, 1:], after[:, :-1])
    np.testing.assert_array_equal(
        played["rewards"], played["actions"][:, 0] == (seen[:, -1, 0, -1] > 100)
    )
    with pytest.raises(InputError, match=r"\(3, 6, 6\), which looks like images"):
        load_trajectories(played)


@pytest.mark.slow
@pytest.mark.parametrize(
    "game", [x if x == "breakout" else pytest.param(x, marks=pytest.mark.long) for x in GAMES]
)
def test_minatar_s_steps_fit_its_spec(game):
    env = make_env(f"minatar:{game}")
    _, step = jax.eval_shape(lambda: env.step(KEY, env.reset(KEY)[0], np.zeros(1, int)))
    assert (step.next_observation.shape, step.observation.dtype) == (env.spec.image_shape, "uint8")
    assert env.spec.image_shape[1:] == (10, 10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*render modes")
def test_breakout_pays_for_bricks_and_ends_when_the_ball_is_lost():
    env = make_env("minatar:Breakout")
    check_env(GymnasiumEnv(env))
    steps = jax.device_get(jax.jit(lambda: rollout(env, KEY, 500))())
    bricks = [x[:, 3].sum(axis=(1, 2)) / 255 for x in (steps.observation, steps.next_observation)]
    np.testing.assert_array_equal(steps.reward, bricks[0] - bricks[1])
    assert steps.reward.sum() > 5
    assert steps.next_observation[steps.terminated, 1, -1].any(axis=1).tolist().count(True) > 20


@pytest.mark.slow
def test_pong_has_the_frames_of_gymnasium_s_classic_version_and_fits_in_a_gigabyte():
    env = make_env("atari:pong", auto_reset=False)
    theirs = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("PongNoFrameskip-v4"))
    state, image = env.reset(KEY)
    frames, step = [theirs.reset(seed=int(state.seed))[0]] * 4, jax.jit(env.step)
    np.testing.assert_array_equal(image, frames)
    for action in np.random.default_rng(0).integers(6, size=(30, 1)):
        state, found = step(KEY, state, action)
        frames.append(theirs.step(action[0])[0])
    np.testing.assert_array_equal(found.next_observation, frames[-4:])
    replay = jax.eval_shape(DqnLearner(env=env).init, KEY, {}, None).replay
    assert replay.indices.shape == (100_000, 1)
    assert sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) < 0.72e9


@pytest.mark.parametrize(
    ("task", "settings", "phrase"),
    [
        ("minatar:pong", {}, "Choose from asterix"),
        ("atari:nothing", {}, "such as pong"),
        ("minatar:breakout", {"noise": 0.1}, "are images"),
    ],
)
def test_refusals(task, settings, phrase):
    with pytest.raises(InputError, match=phrase):
        make_env(task, **settings)
