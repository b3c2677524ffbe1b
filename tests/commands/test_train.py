import json
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fmrl_jax
from benchmarks.papers.control import in_gymnasium
from fmrl_jax import DivergedError, InputError, jobs
from fmrl_jax.agents import train_agent, train_offline
from fmrl_jax.data import load_trajectories
from fmrl_jax.envs import collect_episodes
from fmrl_jax.runs import checkpoints
from tests.probes import Probe, Slider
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


@dataclass(frozen=True)
class Affine:
    """A network from outside the package."""

    gain: float = 1.0
    history = 1

    def init(self, key, obs_size, act_size):
        return jnp.zeros((obs_size + act_size, obs_size))

    def encode(self, params, observations, actions, mask):
        return observations[-1]

    def step(self, params, state, action):
        state = state + self.gain * jnp.concatenate([state, action]) @ params
        return state, state


def assert_same(first, second):
    assert type(first) is type(second)
    for ours, theirs in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_array_equal(ours, theirs)


SLIDER, CHOICE = Slider(), Probe(lambda cue, _, action: cue * action, length=4, discrete=True)
TINY_AGENT = {"hidden": [4], "batch_size": 8}
TINY_MODEL = {"members": 2, "model_steps": 20, "loss_horizon": 1}
TINY_PLANS = {"horizon": 2, "candidates": 4}


@pytest.mark.parametrize(
    ("algorithm", "kind", "env", "settings"),
    [
        ("sac", jobs.SacConfig, SLIDER, TINY_AGENT | {"critic": "residual", "hidden": [4, 4]}),
        pytest.param("sac", jobs.SacConfig, SLIDER, TINY_AGENT, marks=pytest.mark.long),
        ("dqn", jobs.DqnConfig, CHOICE, TINY_AGENT | {"num_envs": 2}),
        ("pets", jobs.PetsConfig, SLIDER, TINY_MODEL | TINY_PLANS | {"model_hidden": [4]}),
        ("tdmpc", jobs.TdmpcConfig, SLIDER, TINY_AGENT | TINY_PLANS | {"latent": 8, "history": 2}),
        ("mpc", jobs.MpcConfig, "pendulum", TINY_PLANS | {"model": "linear", "rounds": 1}),
        ("dicl-sac", jobs.DiclSacConfig, SLIDER, TINY_AGENT | {"model": "real"}),
        pytest.param(
            *("pets", jobs.PetsConfig, SLIDER, TINY_MODEL | TINY_PLANS | {"network": "gru"}),
            marks=pytest.mark.long,
        ),
        pytest.param(
            *("mbpo", jobs.MbpoConfig, SLIDER, TINY_MODEL | TINY_AGENT | {"network": "gru"}),
            marks=pytest.mark.long,
        ),
    ],
)
def test_the_recipe_gives_the_policy_that_the_command_stores(
    algorithm, kind, env, settings, tmp_path
):
    result = jobs.train(kind(env, steps=60, seed=3, test_episodes=1, out=tmp_path, **settings))
    assert result["runs"][0]["status"] == "finished"
    assert load_trajectories(tmp_path / "replay-0.npz").num_transitions == 60
    policy = train_agent(algorithm, env, 60, 3, **settings)
    functions = {"done_fn": SLIDER.done_fn} if env is SLIDER else {}
    assert_same(policy, fmrl_jax.load(tmp_path, **functions))
    assert len(repr(policy)) < 1200


def test_a_network_from_outside_runs_in_mbpo_and_resumes_only_unchanged(tmp_path):
    settings = TINY_MODEL | TINY_AGENT | {"network": Affine(), "branches": 4, "updates": 1}
    config = jobs.MbpoConfig(SLIDER, steps=60, test_episodes=1, out=tmp_path, **settings)
    result = jobs.train(config)
    assert result["config"]["network"].endswith(":Affine")
    log = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    losses = [line["model_loss"] for line in log if line["model_loss"]]
    assert losses[-1] < losses[0] / 2
    assert_same(train_agent("mbpo", SLIDER, 60, **settings), fmrl_jax.load(tmp_path))
    with pytest.raises(InputError, match="another network"):
        jobs.train(replace(config, network=Affine(2.0)))

    changed = Slider()
    changed.done_fn = lambda observation, action, following: following[0] > 0
    with pytest.raises(InputError, match="another task"):
        jobs.train(replace(config, task=changed))


def test_offline_s_recipe_gives_the_policy_that_the_command_stores(tmp_path):
    data = load_trajectories(collect_episodes(SLIDER, KEY, episodes=20))
    settings = TINY_MODEL | TINY_AGENT | TINY_PLANS | {"network": Affine(), "branch_length": 2}
    config = jobs.OfflineConfig(SLIDER, steps=20, seed=3, test_episodes=1, out=tmp_path, **settings)
    assert jobs.train(config, data)["runs"][0]["status"] == "finished"
    policy = train_offline(data, SLIDER, 20, 3, **settings)
    assert_same(policy, fmrl_jax.load(tmp_path, network=Affine(), done_fn=SLIDER.done_fn))
    model = fmrl_jax.load(tmp_path / "model", network=Affine())
    assert_same(policy.simulation.model.params, model.params)


@pytest.mark.long
def test_a_stored_network_from_outside_is_given_again_to_plan_in_and_to_disturb(tmp_path):
    sizes = {"episodes": 20, "steps": 300, "members": 2, "loss_horizon": 1}
    fitted = jobs.fit(jobs.FitConfig((SLIDER,), network=Affine(), out=tmp_path / "fit", **sizes))
    config = jobs.MpcConfig(
        SLIDER, model=fitted["out"], steps=3, test_episodes=2, out=tmp_path / "mpc", **TINY_PLANS
    )
    with pytest.raises(InputError, match="Give it again as --network"):
        jobs.train(config)
    with pytest.raises(InputError, match="--network does not apply to --model kernel"):
        jobs.train(replace(config, model="kernel", network=Affine()))
    planned = jobs.train(replace(config, network=Affine()))
    assert planned["runs"][0]["metrics"]["return"] > planned["baselines"]["random"]["return"]

    shaken = jobs.RobustnessConfig(config.out, task=SLIDER, episodes=2, out=tmp_path / "shaken")
    with pytest.raises(InputError, match="Give it again as --network"):
        jobs.robustness(shaken)
    assert len(jobs.robustness(replace(shaken, network=Affine()))["runs"][0]["changes"]) == 5


def test_a_recipe_that_diverges_raises():
    with pytest.raises(DivergedError, match="Lower `learning_rate`"):
        train_agent("sac", SLIDER, 60, 3, learning_rate=1e30, **TINY_AGENT)


@pytest.fixture(scope="module")
def sac(tmp_path_factory):
    out = tmp_path_factory.mktemp("sac") / "run"
    return jobs.train(jobs.SacConfig("pendulum", steps=15_000, seeds=2, out=out))


@pytest.mark.long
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


@pytest.mark.long
def test_the_replay_file_holds_the_episodes_of_the_learning_curve(sac):
    replay = load_trajectories(Path(sac["out"], "replay-0.npz"))
    assert (replay.num_episodes, replay.num_transitions) == (75, 15_000)
    returns = np.add.reduceat(replay.rewards, replay.bounds[:-1])
    np.testing.assert_allclose(sac["runs"][0]["curve"]["values"], returns, rtol=1e-4)
    assert json.loads(Path(sac["out"], "result.json").read_text()) == sac
    assert Path(sac["out"], "report.html").read_text().count("<img") == 2


@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.long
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
