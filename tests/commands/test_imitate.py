import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import fmrl_jax
from benchmarks.papers.control import in_gymnasium
from fmrl_jax import InputError, jobs
from fmrl_jax.backend import process
from fmrl_jax.cli import main
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.imitation import imitate, measure_robustness, prepare_imitator
from tests.imitation.test_learners import Script
from tests.probes import Probe
from tests.systems import write_csv

pytestmark = pytest.mark.slow
KEY, CARTPOLE, BREAKOUT = jax.random.key(0), "gym:CartPole-v1", "minatar:breakout"


MATCHING = Probe(lambda cue, _, action: action == (cue > 0), length=4, discrete=True)
MATCHER = Script(lambda x: (x[0] > 0).astype(int))
TINY = {"hidden": [8], "batch_size": 16, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def matched(tmp_path_factory):
    played = collect_episodes(MATCHING, KEY, episodes=8, policy=MATCHER)
    out = tmp_path_factory.mktemp("matched") / "run"
    config = jobs.ImitateConfig(MATCHING, steps=200, seed=3, test_episodes=2, out=out, **TINY)
    return played, jobs.imitate(config, played)


def test_the_recipe_gives_the_policy_that_the_command_stores(matched):
    played, result = matched
    assert result["runs"][0]["metrics"]["return"] == result["baselines"]["bc"]["return"] == 4
    policy = imitate(played, MATCHING, 200, 3, **TINY)
    jax.tree.map(np.testing.assert_array_equal, policy, fmrl_jax.load(result["out"]))
    assert len(repr(policy)) < 1200


def test_cloning_has_only_the_rates_that_it_reads(matched):
    setup = prepare_imitator(matched[0], MATCHING, method="bc")
    assert (setup.steps, setup.hparams) == (3000, {"learning_rate": 1e-3, "decay_steps": 3000})
    with pytest.raises(InputError, match='`discount` does not apply to `method="bc"`'):
        imitate(matched[0], MATCHING, method="bc", discount=0.5)


def test_robustness_asks_for_an_own_task_again_and_measures_as_its_recipe(matched, tmp_path):
    config = jobs.RobustnessConfig(Path(matched[1]["out"]), episodes=8, out=tmp_path / "run")
    with pytest.raises(InputError, match=r"does not import\. Name it again with --task"):
        jobs.robustness(config)
    result = jobs.robustness(replace(config, task=MATCHING))
    found = measure_robustness(fmrl_jax.load(config.folder), MATCHING, discount=0.99, episodes=8)
    assert found["metrics"] == pytest.approx(result["runs"][0]["metrics"])
    assert found["random"] == pytest.approx(result["baselines"]["random"])
    assert found["changes"] == result["runs"][0]["changes"]


def test_a_policy_of_one_s_own_loses_what_the_noise_hides():
    # Noise of a fifth of the cue's range hides its sign at 2.5 deviations, in 0.62% of the steps.
    found = measure_robustness(MATCHER, MATCHING, episodes=2000)
    assert (found["metrics"]["return"], found["changes"][0]["impact"]) == (4, 0)
    assert found["changes"][-1]["impact"] == pytest.approx(2 * 0.0062, abs=0.005)


@pytest.fixture(scope="module")
def balancing():
    script = Script(lambda x: (x @ np.array([0.1, 0.5, 10, 2]) > 0).astype(int))
    return collect_episodes(make_env(CARTPOLE), KEY, episodes=3, policy=script)


@pytest.fixture(scope="module")
def iq(balancing, tmp_path_factory):
    config = jobs.ImitateConfig(CARTPOLE, offline=True, steps=1500, test_episodes=2)
    config = replace(config, out=tmp_path_factory.mktemp("iq") / "run")
    return config, jobs.imitate(config, balancing)


@pytest.mark.long
def test_a_moved_policy_balances_gymnasium_s_pole_and_has_a_reward(iq, balancing, tmp_path):
    _, result = iq
    policy = fmrl_jax.load(shutil.copytree(result["out"], tmp_path / "moved"))
    assert in_gymnasium(policy, "CartPole-v1", 2).mean() > 400
    assert list(result["baselines"]) == ["random", "bc", "recorded"]
    assert result["baselines"]["bc"]["return"] > 400 > 60 > result["baselines"]["random"]["return"]
    seen, taken, after = (balancing[x] for x in ("observations", "actions", "next_observations"))
    shown, other = (jax.vmap(policy.reward)(seen, x, after) for x in (taken, 1 - taken))
    assert np.mean(shown > other) > 0.9
    assert json.loads(Path(result["out"], "result.json").read_text()) == result
    page = jobs.report(jobs.ReportConfig((result["out"],), out=tmp_path / "page.html"))
    assert page["summary"][0]["mean"] == result["runs"][0]["metrics"]["return"]


@pytest.mark.long
def test_it_resumes_only_on_the_same_demonstrations(iq, balancing):
    config, result = iq
    again = jobs.imitate(config, balancing)
    assert (again["runs"], again["timing"]["resumed_steps"]) == (result["runs"], 4500)
    with pytest.raises(InputError, match="other data"):
        jobs.imitate(config, balancing | {"actions": 1 - balancing["actions"]})


@pytest.mark.long
def test_a_vector_policy_loses_to_noise(iq, tmp_path):
    config = jobs.RobustnessConfig(Path(iq[1]["out"]), episodes=2, out=tmp_path / "noise")
    (run,) = jobs.robustness(config)["runs"]
    assert {row["change"] for row in run["changes"]} == {"noise"}
    assert run["changes"][0]["impact"] < 0.2 < run["changes"][-1]["impact"]
    assert 50 < run["metrics"]["discounted_return"] < 100
    timing = jobs.robustness(config)["timing"]
    assert (timing["resumed_steps"], timing["resumed_items"]) == (0, 5)
    with pytest.raises(InputError, match="Choose from noise"):
        jobs.robustness(replace(config, changes=("blur",), out=None))
    with pytest.raises(InputError, match="no model"):
        fmrl_jax.load(config.out)


@pytest.mark.long
def test_a_table_is_cloned_and_a_sweep_is_decided_on_other_episodes(tmp_path):
    states = np.random.default_rng(0).uniform(-1, 1, (300, 3)) * [1, 1, 8]
    columns = dict(zip(("cos", "sin", "speed"), states.T, strict=True)) | {"u": -states[:, 2] / 8}
    write_csv(tmp_path / "log.csv", columns)
    config = jobs.ImitateConfig(
        "pendulum", demos=tmp_path / "log.csv", actions=("u",), method="bc", steps=500
    )
    result = jobs.imitate(
        replace(config, sweep=("learning-rate=0.003,1e-9",), out=tmp_path / "run")
    )
    assert all(run["validation_return"] < 0 for run in result["runs"])
    assert result["runs"][0]["validation_return"] != result["runs"][0]["metrics"]["return"]
    action = fmrl_jax.load(result["out"]).act(KEY, None, np.array([0.5, 0.5, 4.0]))[1]
    assert action[0] == pytest.approx(-0.5, abs=0.05)


@pytest.mark.long
def test_from_dqn_on_pixels_to_the_robustness_of_its_imitator(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(process, "configure_process", lambda: None)  # The backend has started.

    def fmrl(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    dqn = fmrl(f"train dqn {BREAKOUT} --steps 16000 --hidden 32 --test-episodes 30 --out dqn")
    assert dqn["runs"][0]["metrics"]["return"] > 2 * dqn["baselines"]["random"]["return"]
    fmrl(f"collect {BREAKOUT} --policy dqn --episodes 20 --out demos.npz")
    flags = "--demos demos.npz --steps 4000 --hidden 32 --batch-size 16 --test-episodes 30"
    iq = fmrl(f"imitate {BREAKOUT} {flags} --harmonic --mask band --shift --out iq")
    assert iq["runs"][0]["name"] == "iq + harmonic + shift"
    assert iq["baselines"]["bc"]["return"] > 0.6 * iq["baselines"]["recorded"]["return"]
    (run,) = fmrl("robustness dqn --episodes 30 --changes frequency shift --out shaken")["runs"]
    assert [row["strength"] for row in run["changes"]] == [1, 2, 3, 4, 5, 0.25, 0.5, 1, 2]
    slight, great = run["changes"][5], run["changes"][-1]
    assert slight["impact"] < great["impact"] > 0.3
    assert 0 < slight["feature_distance"] < great["feature_distance"]
    assert Path("shaken/report.html").read_text().count("<img") == 3
    for command, phrase in {
        "fit demos.npz": "looks like images",
        f"fit {BREAKOUT}": "are images",
        f"train sac {BREAKOUT}": "are images",
        "collect minatar:asterix --policy iq": "images of (4, 10, 10) and 3 discrete",
        "imitate minatar:freeway --demos demos.npz": "(4, 10, 10), and the task's have shape (7,",
        "imitate pendulum": "--demos",
        "imitate pendulum --demos demos.npz --method sqil --offline": "its own steps",
        "imitate pendulum --demos demos.npz --method bc --reward-penalty 1": "does not apply",
        "robustness iq --frequencies 6": "1 to 5",
        "robustness shaken": "train or imitate",
    }.items():
        assert main(command.split()) == 2
        assert phrase in capsys.readouterr().err


def test_cloning_is_not_its_own_rival(matched, tmp_path):
    config = jobs.ImitateConfig(MATCHING, method="bc", hidden=(8,), test_episodes=2, out=tmp_path)
    assert "random actions" in jobs.imitate(config, matched[0])["verdict"]
