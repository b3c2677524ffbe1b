"""What a release stored opens in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError, jobs
from fmrl_jax.data import load_trajectories
from fmrl_jax.runs.folder import FORMAT_VERSION, read_result
from tests.stored_work import ARCHIVES, COMMANDS, WITH_MODELS, answer, command


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), autouse=True)
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVES / f"format-{request.param}.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_MODELS)
def test_a_model_answers_as_it_did(name):
    then = json.loads(Path("answers.json").read_text())[name]
    np.testing.assert_allclose(answer(Path(name)), then, rtol=1e-3, atol=1e-4)


def test_episodes_and_results_are_read():
    assert load_trajectories("episodes.npz").num_transitions == 1000
    assert load_trajectories("sac/replay-0.npz").num_transitions == 60
    for name in list(COMMANDS)[1:]:
        assert read_result(Path(name), COMMANDS[name].split()[:1])["runs"]
    folders = tuple(map(Path, ("sac", "pets", "mbpo", "mpc", "offline", "imitate")))
    assert len(jobs.report(jobs.ReportConfig(folders))["summary"]) == 6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "compare", "finetune"])
def test_a_job_goes_on_from_its_checkpoints(name):
    then = read_result(Path(name), COMMANDS[name].split()[:1])
    now = command(name, name)
    assert now["timing"]["resumed_steps"] or now["timing"]["resumed_items"]
    assert now["runs"][0]["metrics"] == pytest.approx(then["runs"][0]["metrics"], rel=0.01)


def test_a_newer_format_is_refused_and_left_alone():
    path = Path("sac", "config.json")
    newer = json.dumps(json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1})
    path.write_text(newer)
    for use in (
        lambda: fmrl_jax.load("sac"),
        lambda: command("sac", "sac"),
        lambda: command("robustness", "other"),
        lambda: jobs.report(jobs.ReportConfig((Path("sac"),))),
        lambda: jobs.collect(jobs.CollectConfig("pendulum", policy=Path("sac"))),
    ):
        with pytest.raises(InputError, match="Upgrade fmrl-jax"):
            use()
    assert path.read_text() == newer
