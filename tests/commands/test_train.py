import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fmrl_jax
from benchmarks.control import in_gymnasium
from fmrl_jax import InputError, jobs
from fmrl_jax.data import load_trajectories
from fmrl_jax.runs import checkpoints
from tests.systems import spring_table, write_csv

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)
MODEL = {"members": 2, "model_hidden": (32,), "history": 1, "loss_horizon": 1, "activation": "silu"}
SLIDE = """
<mujoco>
  <option timestep="0.05"/>
  <worldbody><body><joint name="x" type="slide" axis="1 0 0" damping="2"/>
  <geom size="0.1" mass="1"/></body></worldbody>
  <actuator><motor name="push" joint="x" ctrlrange="-9 9"/></actuator>
</mujoco>
"""


def near_half(observation, action, following):
    return -((following[0] - 0.5) ** 2)


@pytest.fixture(scope="module")
def sac(tmp_path_factory):
    out = tmp_path_factory.mktemp("sac") / "run"
    return jobs.train(jobs.SacConfig("pendulum", steps=15_000, seeds=2, out=out))


def test_a_moved_policy_swings_gymnasium_s_pendulum_up(sac, tmp_path):
    policy = fmrl_jax.load(shutil.copytree(sac["out"], tmp_path / "moved"), run=1)
    # A policy may still stall from one start, and rounding decides whether it does.
    for returns in (in_gymnasium(policy, "Pendulum-v1", 10), sac["runs"][1]["episode_returns"]):
        assert np.median(returns) > -250
        assert np.mean(returns) > -400 > -1000 > sac["baselines"]["random"]["return"]
    assert "beats random actions" in sac["verdict"]
    observations = jnp.array([[1.0, 0.0, 0.5], [1.0, 0.0, -0.5]])
    slopes = jax.jit(jax.vmap(jax.grad(lambda seen: policy.act(KEY, None, seen)[1][0])))(
        observations
    )
    assert (slopes[:, 2] < 0).all()
    with pytest.raises(InputError, match=r"takes \(3,\)"):
        policy.act(KEY, None, observations)


def test_the_replay_file_holds_the_episodes_of_the_learning_curve(sac):
    replay = load_trajectories(Path(sac["out"], "replay-0.npz"))
    assert (replay.num_episodes, replay.num_transitions) == (75, 15_000)
    returns = np.add.reduceat(replay.rewards, replay.bounds[:-1])
    np.testing.assert_allclose(sac["runs"][0]["curve"]["values"], returns, rtol=1e-4)
    assert json.loads(Path(sac["out"], "result.json").read_text()) == sac
    assert Path(sac["out"], "report.html").read_text().count("<img") == 2


def test_a_policy_collects_and_other_commands_refuse_its_folder(sac, tmp_path):
    config = jobs.CollectConfig("pendulum", policy=sac["out"], episodes=8, out=tmp_path / "a.npz")
    collected = jobs.collect(config)["runs"][0]["metrics"]["return"]
    assert collected > sac["baselines"]["random"]["return"] / 2
    with pytest.raises(InputError, match="3 observations and 1 continuous"):
        jobs.collect(replace(config, task="gym:CartPole-v1"))
    with pytest.raises(InputError, match="a run of train"):
        jobs.predict(jobs.PredictConfig(sac["out"], config.out))
    with pytest.raises(InputError, match="a run of train"):
        jobs.compare(jobs.CompareConfig((config.out,), models=(sac["out"],), out=tmp_path / "c"))


def test_a_report_ranks_runs_and_a_diverged_setting_is_a_status(sac, tmp_path):
    sweep = ("learning_rate=1e-3,1e30",)
    short = jobs.train(jobs.SacConfig("pendulum", steps=400, sweep=sweep, out=tmp_path / "<b>"))
    assert [run["status"] for run in short["runs"]] == ["finished", "diverged"]
    page = tmp_path / "page.html"
    result = jobs.report(jobs.ReportConfig((short["out"], sac["out"]), out=page))
    assert f"highest return is that of {sac['out']}" in result["verdict"]
    first, second = (run["metrics"]["return"] for run in sac["runs"])
    reach = 12.706 * abs(first - second) / 2  # Student's t, for one degree of freedom
    expected = (first + second) / 2 + np.array([-reach, reach])
    np.testing.assert_allclose(result["summary"][2]["interval"], expected, rtol=1e-3)
    assert "&lt;b&gt; (learning_rate 1e+30), 1 diverged" in page.read_text()


def interrupted(config, monkeypatch, saves):
    """Train until just after so many checkpoints, and then run the same job again."""
    count, save = iter(range(saves - 1, -1, -1)), checkpoints.save_checkpoint

    def save_and_die(*arguments):
        save(*arguments)
        if not next(count):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save_checkpoint", save_and_die)
        with pytest.raises(KeyboardInterrupt):
            jobs.train(replace(config, checkpoint_every=0))
    return jobs.train(config)


def test_a_broken_run_resumes_with_its_buffers_and_ends_on_the_same_numbers(tmp_path, monkeypatch):
    config = jobs.MbpoConfig(
        "pendulum", steps=200, random_steps=20, updates=1, hidden=(16,), model_steps=20, **MODEL
    )
    whole = jobs.train(replace(config, out=tmp_path / "whole"))
    resumed = interrupted(replace(config, out=tmp_path / "broken"), monkeypatch, saves=9)
    assert resumed["timing"]["resumed_steps"] == 36
    assert resumed["runs"] == whole["runs"]
    for name in ("metrics.jsonl", "replay-0.npz"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "broken" / name).read_bytes()


def test_a_task_on_the_host_resumes_with_new_episodes(tmp_path, monkeypatch):
    config = jobs.DqnConfig("gym:CartPole-v1", steps=6000, num_envs=2, out=tmp_path / "run")
    result = interrupted(config, monkeypatch, saves=3)
    assert result["timing"]["resumed_steps"] == 360
    assert result["runs"][0]["metrics"]["return"] > 100
    with np.load(tmp_path / "run" / "replay-0.npz") as file:
        ended = file["terminals"] | file["timeouts"]
        assert ended[[179, 3179]].all()
        going = np.flatnonzero(~ended)
        np.testing.assert_array_equal(
            file["next_observations"][going], file["observations"][going + 1]
        )


def test_pets_reaches_a_user_s_goal_in_their_mjcf_file_and_no_folder_names_code(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("slide.xml").write_text(SLIDE)
    Path("my_goal.py").write_text("def reward(o, a, n):\n    return -((n[0] - 0.5) ** 2)\n")
    sizes = {"steps": 500, "horizon": 10, "candidates": 32, "test_episodes": 2, "physics": "mujoco"}
    config = jobs.PetsConfig(
        "slide.xml", reward_fn="my_goal:reward", action_bounds=(-2, 2), out="run", **sizes, **MODEL
    )
    result = jobs.train(config)
    assert (
        result["runs"][0]["metrics"]["return"]
        > -10
        > -100
        > result["baselines"]["random"]["return"]
    )

    del sys.modules["my_goal"]
    with pytest.raises(InputError, match="your own reward_fn"):
        fmrl_jax.load("run")
    for goal, push in ((near_half, 2), (lambda o, a, n: -n[0], -2)):
        policy = fmrl_jax.load("run", reward_fn=goal)
        assert push * policy.act(KEY, policy.reset(KEY), np.zeros(2))[1][0] > 1.5
    assert "my_goal" not in sys.modules
    with pytest.raises(InputError, match="other data"):
        jobs.train(config, reward_fn=lambda o, a, n: n[0])


def test_offline_without_a_task_calls_its_return_an_estimate(tmp_path):
    file = write_csv(tmp_path / "log.csv", spring_table(20, 60))
    config = jobs.OfflineConfig(
        data=(file,),
        actions=("force",),
        episode="trial",
        time="time",
        steps=1500,
        model_steps=500,
        horizon=5,
        candidates=16,
        penalty=0.1,
        discount=0.9,
        out=tmp_path / "run",
        **MODEL,
    )
    with pytest.raises(InputError, match=r"log\.csv has no reward"):
        jobs.train(config)
    assert not config.out.exists()
    result = jobs.train(config, reward_fn=near_half)
    metrics, baselines = result["runs"][0]["metrics"], result["baselines"]
    assert "return" not in metrics
    assert "The model estimates" in result["verdict"]
    assert metrics["estimated_return"] > baselines["recorded"]["estimated_return"] / 3

    policy = fmrl_jax.load(config.out, reward_fn=near_half)
    memory, x, v, late = policy.reset(KEY), 0.0, 0.0, []
    for key in jax.random.split(KEY, 60):
        memory, (force,) = policy.act(key, memory, np.array([x, v]))
        v += 0.05 * (4 * float(force) - 2 * x - 6 * x**3 - 0.2 * v)
        late.append(x := x + 0.05 * v)
    np.testing.assert_allclose(late[-20:], 0.5, atol=0.1)


def test_dicl_sac_runs_a_real_language_model_between_episodes(tmp_path):
    config = jobs.DiclSacConfig(
        "pendulum",
        steps=400,
        model="dicl-sa:distilbert/distilgpt2",
        context=100,
        out=tmp_path / "a",
    )
    result, control = (
        jobs.train(config),
        jobs.train(replace(config, model="real", out=tmp_path / "b")),
    )
    assert result["config"]["update_every"] == 200
    assert result["runs"][0]["status"] == "finished"
    assert result["runs"][0]["metrics"] != control["runs"][0]["metrics"]
