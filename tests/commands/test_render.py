"""MuJoCo chooses its OpenGL when it is imported, so films that need it get a process."""

import ctypes.util
import json
import os
import subprocess
import sys

import imageio.v2 as imageio
import jax
import mujoco
import numpy as np
import pytest

from fmrl_jax import InputError, jobs
from fmrl_jax.envs import film_forecast, film_policy, filming, make_env
from fmrl_jax.envs.wrapper import unwrapped
from tests.probes import Lamp, Slider

KEY = jax.random.key(0)
OPENGL = pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="It needs OSMesa.")
TINY = {"steps": 20, "hidden": (4,), "batch_size": 4, "test_episodes": 1}


@pytest.fixture
def poses(monkeypatch):
    """Each picture is then one row of the positions that would have been drawn."""
    monkeypatch.setattr(filming, "_drawn", lambda shots, view: (np.array(x.qpos) for _, x in shots))


@pytest.mark.parametrize("name", ["cartpole-swingup", "hopper", "swimmer"])
def test_the_observations_give_the_simulator_s_own_positions(name):
    env = make_env(name, physics="mujoco", noise=0.1)
    episode, task = filming._play(env, KEY, None, 10), unwrapped(env)
    found, truth = task.poses(episode.clean), np.stack([x.physics.qpos for x in episode.states])
    if name != "cartpole-swingup":  # Each of their steps starts from the origin.
        truth[0, : task.hidden_positions] = 0
        truth[:, : task.hidden_positions] = truth[:, : task.hidden_positions].cumsum(axis=0)
    np.testing.assert_allclose(np.exp(1j * found), np.exp(1j * truth), atol=0.05)


def test_a_task_on_the_host_is_replayed_in_real_time(poses):
    env = make_env("dmc:cartpole-swingup")
    film, seen = film_policy(env, KEY, steps=20), np.stack(filming._play(env, KEY, None, 20).seen)
    assert (film.rate, film.steps) == (pytest.approx(50), 20)
    np.testing.assert_allclose([qpos[0] for qpos in film.frames], seen[::2, 0], atol=1e-6)


def test_the_forecast_stands_on_the_right_of_the_truth(poses):
    class Upright:
        def forecast(self, key, observations, actions, *, horizon):
            assert (len(observations), len(actions)) == (3, 2 + horizon)
            return type("Forecast", (), {"mean": np.tile([1.0, 0, 0], (horizon, 1))})

    env = make_env("pendulum")
    frames = np.array(list(film_forecast(env, KEY, Upright(), context=3, horizon=5).frames))
    cos, sin, _ = np.stack(filming._play(env, KEY, None, 7).seen)[2:].T
    np.testing.assert_allclose(frames[:, 0], np.arctan2(sin, cos), atol=1e-6)
    assert frames[:, 1] == pytest.approx([frames[0, 0], 0, 0, 0, 0, 0])


def test_a_model_is_given_the_actions_as_they_were_asked_for_and_not_as_they_arrived(poses):
    given = []

    class Listening:
        def forecast(self, key, observations, actions, *, horizon):
            given.append(actions)
            return type("Forecast", (), {"mean": np.tile(observations[-1], (horizon, 1))})

    for delay in (0, 2):
        env = make_env("pendulum", randomise={"delay": (delay, delay)})
        film_forecast(env, KEY, Listening(), context=2, horizon=3)
    np.testing.assert_array_equal(*given)
    np.testing.assert_array_equal(filming._play(env, KEY, None, 4).arrived[2:], given[0][:2])


def test_what_cannot_be_drawn_is_refused(monkeypatch):
    with pytest.raises(InputError, match="does not say what it looks like"):
        film_policy(Slider(), KEY)
    with pytest.raises(InputError, match="do not say where its bodies are"):
        film_forecast(make_env("gym:CartPole-v1"), KEY, None)
    monkeypatch.delattr(mujoco, "Renderer", raising=False)
    with pytest.raises(InputError, match="libosmesa6"):
        next(film_policy(make_env("pendulum"), KEY, steps=1).frames)


@pytest.mark.slow
def test_a_policy_on_images_is_filmed_without_opengl(tmp_path, recwarn):
    env = Lamp(size=10, length=1)
    jobs.train(jobs.DqnConfig(env, num_envs=1, out=tmp_path / "run", **TINY))
    for name in ("a.mp4", "a.gif"):
        result = jobs.render(
            jobs.RenderConfig(tmp_path / "run", task=env, height=40, out=tmp_path / name)
        )
        frames = imageio.mimread(result["out"])
        assert frames[0].shape[:2] == (40, 40)
        assert abs(frames[0][:, :20].mean() - frames[0][:, 20:].mean()) > 100
    assert sorted(x.name for x in tmp_path.iterdir()) == ["a.gif", "a.mp4", "run"]
    assert not [warning for warning in recwarn if "os.fork" in str(warning.message)]
    with pytest.raises(InputError, match=r"ends in \.mp4 or \.gif"):
        jobs.render(jobs.RenderConfig(tmp_path / "run", out=tmp_path / "a.avi"))


@pytest.mark.slow
@pytest.mark.long
@OPENGL
@pytest.mark.parametrize("task", ["pendulum", "dmc:reacher-easy", "gym:HalfCheetah-v5", "fit"])
def test_the_command_draws_a_moving_scene(task, tmp_path):
    if task == "fit":
        sizes = {"history": 1, "loss_horizon": 1, "activation": "silu", "steps": 50}
        jobs.fit(jobs.FitConfig(("pendulum",), episodes=5, out=tmp_path / "run", **sizes))
    else:
        jobs.train(jobs.SacConfig(task, out=tmp_path / "run", **TINY))
    flags = [
        "--steps",
        "8",
        "--width",
        "96",
        "--height",
        "64",
        "--out",
        tmp_path / "a.mp4",
        "--json",
    ]
    command = [sys.executable, "-m", "fmrl_jax", "render", tmp_path / "run", *flags]
    result = json.loads(subprocess.check_output(command, env=os.environ | {"MUJOCO_GL": "osmesa"}))
    frames = np.array(imageio.mimread(result["out"]), float)
    assert frames.shape[1:] == (64, 192 if task == "fit" else 96, 3)
    assert frames[0].std() > 5
    assert task.startswith("dmc") or abs(frames[-1] - frames[0]).max() > 20
