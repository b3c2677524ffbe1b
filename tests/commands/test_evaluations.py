"""``--eval-every``, ``--action-repeat`` and published curves, through the commands."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError, jobs
from fmrl_jax.agents import train_agent
from fmrl_jax.agents.sac import Sac
from fmrl_jax.agents.training import EVAL_SEED
from fmrl_jax.commands.report.published import read_published
from fmrl_jax.commands.train.learners import sized
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.runs.folder import RunFolder

pytestmark = pytest.mark.slow
SIZES = {"num_envs": 4, "rollout_steps": 5, "hidden": (8,), "minibatches": 2, "epochs": 1}
PPO = jobs.PpoConfig("pendulum", steps=440, action_repeat=2, test_episodes=2, **SIZES)
ENV = make_env("pendulum", action_repeat=2)


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    config = replace(PPO, eval_every=160, eval_episodes=2, out=tmp_path_factory.mktemp("ppo"))
    return config, jobs.train(config)


def test_the_curve_has_the_returns_of_the_policy_and_changes_no_training(evaluated):
    config, result = evaluated
    curve, policy = result["runs"][0]["evaluations"], fmrl_jax.load(config.out)
    assert curve["steps"] == [160, 320, 440]
    played = collect_episodes(ENV, jax.random.key(EVAL_SEED), episodes=2, policy=policy)
    assert curve["values"][-1] == pytest.approx(played["rewards"].sum() / 2, rel=1e-4)
    assert result["runs"][0]["metrics"]["episode_length"] == 100
    lines = map(json.loads, (config.out / "metrics.jsonl").read_text().splitlines())
    assert [x["eval_return"] for x in lines if x["eval_return"]] == curve["values"]
    assert "Returns without exploration" in (config.out / "report.html").read_text()
    jax.tree.map(np.testing.assert_array_equal, policy, train_agent("ppo", ENV, 440, **SIZES))


def test_the_curve_is_resumed_and_a_policy_keeps_its_repeat(evaluated, tmp_path):
    config, result = evaluated
    assert jobs.train(config)["runs"] == result["runs"]
    with pytest.raises(InputError, match="hold each action for 2 steps"):
        jobs.collect(jobs.CollectConfig("pendulum", policy=config.out, out=tmp_path / "a.npz"))


def test_published_curves_are_averaged_over_seeds_and_drawn(evaluated, tmp_path):
    rows = ["Theirs;Pendulum;100;-900,5", "Theirs;Pendulum;100;-700,5", "Theirs;walker-walk;100;7"]
    (tmp_path / "a.csv").write_text("\n".join(["Agent;Task;Step;Reward", *rows]))
    (tmp_path / "other.csv").write_text("step,return,seed\n300,-5,1\n0,-9,1\n")
    files = tmp_path / "a.csv", tmp_path / "other.csv"
    result = jobs.report(
        jobs.ReportConfig((evaluated[0].out,), published=files, out=tmp_path / "r.html")
    )
    assert [(x["name"], x["steps"], x["values"]) for x in result["published"]] == [
        ("Theirs", [100], [-800.5]),
        ("other", [0, 300], [-9, -5]),
    ]
    assert "Grey lines are published" in (tmp_path / "r.html").read_text()
    assert "no figure for" in read_published([files[0]], ["hopper"])[1][0]
    with pytest.raises(InputError, match="column named task"):
        read_published([files[1]], ["hopper", "pendulum"])


@pytest.mark.long
def test_imitators_and_offline_agents_are_evaluated_too(tmp_path):
    recorded = collect_episodes(make_env("pendulum"), jax.random.key(0), episodes=5)
    shared = {"steps": 20, "eval_every": 10, "eval_episodes": 1, "test_episodes": 1, "hidden": (4,)}
    cloned = jobs.imitate(
        jobs.ImitateConfig("pendulum", method="bc", out=tmp_path / "a", **shared), recorded
    )
    model = {"history": 1, "loss_horizon": 1, "activation": "silu", "model_steps": 20, "members": 2}
    offline = jobs.train(
        jobs.OfflineConfig(out=tmp_path / "b", horizon=2, **shared, **model), recorded
    )
    for result in (cloned, offline):
        assert result["runs"][0]["evaluations"]["steps"] == [10, 20]


@pytest.mark.long
def test_ppo_learns_the_real_task_in_a_fitted_model(tmp_path):
    sizes = {"history": 1, "loss_horizon": 4, "activation": "gated", "members": 2}
    jobs.fit(jobs.FitConfig(("pendulum",), out=tmp_path / "model", **sizes))
    result = jobs.train(
        jobs.PpoConfig("pendulum", model=str(tmp_path / "model"), out=tmp_path / "run")
    )
    assert result["runs"][0]["metrics"]["return"] > -400
    assert "learned in the model alone" in result["notes"][-1]


def test_a_folder_from_before_residual_critics_keeps_plain_ones(tmp_path):
    record = {"format_version": 1, "command": "train", "config": {}}
    (tmp_path / "config.json").write_text(json.dumps(record))
    folder = RunFolder(tmp_path, "train", {"critic": "auto"})
    recipe, _ = sized(Sac(), make_env("hopper", physics="mujoco"), "hopper", folder)
    assert recipe.critic == "plain"
