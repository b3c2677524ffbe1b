"""The user's own ``Env`` and MJCF files as the task of a command."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from examples import own_task
from fmrl_jax import InputError, jobs
from fmrl_jax.commands.common.goals import task_fingerprint
from fmrl_jax.commands.common.sources import Sources

pytestmark = pytest.mark.slow

NAME = "examples.own_task:Tank"
TINY = {"episodes": 10, "steps": 100, "horizon": 5, "loss_horizon": 1, "history": 1}
TINY |= {"members": 2, "hidden": (16,), "batch_size": 32}


class Begun(Exception):
    """The run folder has accepted a job."""


@pytest.fixture
def begin(tmp_path, monkeypatch):
    """Runs ``fit`` in one folder, up to where it would train."""

    def stop(sources, folder):
        raise Begun

    def begin(task, **settings):
        with pytest.raises(Begun):
            jobs.fit(jobs.FitConfig(task, out=Path("run"), **TINY, **settings))

    monkeypatch.setattr(Sources, "keep", stop)
    monkeypatch.chdir(tmp_path)
    return begin


def test_collect_plays_the_same_episodes_by_name_and_by_object(tmp_path):
    files = []
    for index, task in enumerate((NAME, own_task.Tank())):
        out = tmp_path / f"{index}.npz"
        result = jobs.collect(jobs.CollectConfig(task, episodes=10, noise=0.02, out=out))
        assert json.loads(json.dumps(result))["config"]["task"] == NAME
        files.append(dict(np.load(out)))
    np.testing.assert_equal(*files)
    assert np.flatnonzero(files[0]["timeouts"]).tolist() == list(range(39, 400, 40))
    assert (files[0]["observation_names"].tolist(), files[0]["dt"]) == (["level"], 0.2)
    assert result["runs"][0]["metrics"]["return"] == pytest.approx(own_task.main())


def test_fit_learns_the_same_model_by_name_and_by_object(tmp_path):
    named = jobs.fit(jobs.FitConfig(NAME, out=tmp_path / "run", **TINY))
    assert named["data"]["source"] == NAME
    assert named["runs"][0]["metrics"]["r2_mean"] > 0.9
    resumed = jobs.fit(jobs.FitConfig(own_task.Tank(), out=tmp_path / "run", **TINY))
    assert resumed["timing"]["resumed_steps"] > 0
    passed = jobs.fit(jobs.FitConfig(out=tmp_path / "other", **TINY), own_task.Tank())
    assert named["runs"] == resumed["runs"] == passed["runs"]


def test_compare_and_evaluate_take_an_own_task(tmp_path):
    sizes = {"context": 20, "episodes": 3, "samples": 4}
    config = jobs.CompareConfig(NAME, models=("linear",), horizon=3, out=tmp_path / "a", **sizes)
    assert jobs.compare(config)["data"]["transitions"] == 120
    config = jobs.EvaluateConfig(model="mean", out=tmp_path / "b", **sizes)
    assert jobs.evaluate(config, own_task.Tank())["data"]["source"] == NAME


def test_a_refusal_names_the_fault_and_leaves_no_folder(tmp_path):
    with pytest.raises(InputError, match="Give it an attribute `spec`"):
        jobs.fit(jobs.FitConfig("examples.own_learner:Tank", out=tmp_path / "run"))
    with pytest.raises(InputError, match="--reward-fn returns the shape"):
        jobs.collect(jobs.CollectConfig(NAME), reward_fn=lambda *step: step[0])
    with pytest.raises(InputError, match="--network does not apply to random actions"):
        jobs.collect(jobs.CollectConfig(NAME, network="mine:Net"))
    assert not list(tmp_path.iterdir())


def test_an_edited_env_does_not_resume_the_old_run(begin):
    file = Path(shutil.copy(own_task.__file__, "edited_plant.py"))
    try:
        for name in ("edited_plant.py:Tank", f"{file.absolute()}:Tank"):
            begin(name)
        file.write_text(file.read_text().replace("0.6 *", "0.61 *"))
        del sys.modules["edited_plant"]
        with pytest.raises(InputError, match="another task: its code or its files have changed"):
            begin("edited_plant.py:Tank")
    finally:
        sys.modules.pop("edited_plant", None)


def test_an_edited_include_does_not_resume_the_old_run(begin):
    body = '<body><joint axis="0 1 0"/><geom size="0.1" pos="0 0 -1"/></body>'
    Path("main.xml").write_text('<mujoco><include file="world.xml"/></mujoco>')
    Path("world.xml").write_text(
        '<mujoco><worldbody><include file="ball.xml"/></worldbody></mujoco>'
    )
    Path("ball.xml").write_text(f"<mujoco>{body}</mujoco>")
    begin("main.xml", physics="mujoco")
    Path("ball.xml").write_text(f"<mujoco>{body.replace('-1', '-2')}</mujoco>")
    with pytest.raises(InputError, match="another task: its code or its files have changed"):
        begin("main.xml", physics="mujoco")


@pytest.mark.long
@pytest.mark.parametrize("task", ["tests.probes:Lamp", "gym:gymnasium.envs:CartPole-v1"])
def test_images_and_tasks_on_the_host_have_a_fingerprint_too(task):
    first = task_fingerprint(task)
    assert np.isfinite(first).all()
    assert task_fingerprint(task) == first
    assert task_fingerprint("gym:CartPole-v1") is task_fingerprint("pendulum") is None
