"""What a release stored opens in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError, jobs
from fmrl_jax.data import load_trajectories
from fmrl_jax.runs.files import flat_metrics
from fmrl_jax.runs.folder import FORMAT_VERSION, read_result
from tests.stored_work import ARCHIVES, COMMANDS, SINCE, WITH_MODELS, answer, command

VERSIONS = range(1, FORMAT_VERSION + 1)


def in_each_format(names, further=()):
    """All kinds of the first format, and of a later one its new kinds, are in the default tier."""
    cases = [
        pytest.param(
            version,
            name,
            marks=[pytest.mark.long] * (version > SINCE.get(name, 1) or name in further),
        )
        for version in VERSIONS
        for name in (*names, *further)
        if version >= SINCE.get(name, 1)
    ]
    return pytest.mark.parametrize(("version", "name"), cases)


@pytest.fixture(autouse=True)
def unpacked(version, tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVES / f"format-{version}.tar.xz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@in_each_format(WITH_MODELS)
def test_a_model_answers_as_it_did(name):
    then = json.loads(Path("answers.json").read_text())[name]
    np.testing.assert_allclose(answer(Path(name)), then, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("version", VERSIONS)
def test_episodes_and_results_are_read(version):
    assert load_trajectories("episodes.npz").num_transitions == 1000
    assert load_trajectories("sac/replay-0.npz").num_transitions == 60
    for name in [name for name in list(COMMANDS)[1:] if SINCE.get(name, 1) <= version]:
        assert read_result(Path(name), COMMANDS[name].split()[:1])["runs"]
    folders = tuple(map(Path, ("sac", "pets", "mbpo", "mpc", "offline", "imitate")))
    assert len(jobs.report(jobs.ReportConfig(folders))["summary"]) == 6


@pytest.mark.slow
@in_each_format(
    ["fit", "sac", "compare", "finetune"],
    [
        *("own", "dqn", "pets", "mbpo", "mpc", "offline", "imitate", "forecast", "reward", "sweep"),
        *("state-space", "inputs", "context", "init", "tdmpc", "ppo", "words"),
    ],
)
def test_a_job_goes_on_from_its_checkpoints(name):
    then = read_result(Path(name), COMMANDS[name].split()[:1])
    now = command(name, name)
    assert now["timing"]["resumed_steps"] or now["timing"]["resumed_items"]
    found, stored = (flat_metrics(result["runs"][0]["metrics"]) for result in (now, then))
    assert {name: found[name] for name in stored} == pytest.approx(stored, rel=0.01)


@pytest.mark.parametrize("version", VERSIONS)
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
