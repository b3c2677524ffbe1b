"""A URL is refused wherever an output or a run folder is named, and nothing is written."""

import dataclasses
from pathlib import Path

import pytest

import fmrl_jax
from fmrl_jax import InputError, jobs
from fmrl_jax.cli import COMMANDS, parse
from fmrl_jax.runs import Trainer, train
from fmrl_jax.settings import local_path

URL = "gs://bucket/run"
REFUSAL = f"is the URL {URL}, and only local paths"


@pytest.fixture(autouse=True)
def _nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_one_as_its_output(command):
    kind = jobs.SacConfig if command == "train" else COMMANDS[command]
    needed = [x.name for x in dataclasses.fields(kind) if x.default is dataclasses.MISSING]
    with pytest.raises(InputError, match=f"^--out {REFUSAL}"):
        getattr(jobs, command)(kind(**dict.fromkeys(needed, "unread"), out=Path(URL)))


@pytest.mark.parametrize(
    "line",
    [
        "predict {} log.csv",
        "robustness {}",
        "report local {}",
        "collect pendulum --policy {}",
        "compare pendulum --models linear {}",
        "train mpc pendulum --model {}",
        "bench --against {}",
    ],
)
def test_one_is_refused_as_a_run_folder(line):
    command, config, _ = parse(line.format(URL).split())
    with pytest.raises(InputError, match=REFUSAL):
        getattr(jobs, command)(config)


@pytest.mark.parametrize("given", [URL, Path(URL)])
@pytest.mark.parametrize(
    "call",
    [
        fmrl_jax.load,
        Trainer,
        lambda folder: fmrl_jax.save({"weight": 1.0}, folder),
        lambda folder: train(None, None, steps=1, checkpoints=folder),
    ],
)
def test_python_refuses_one_too(call, given):
    with pytest.raises(InputError, match=REFUSAL):
        call(given)


@pytest.mark.parametrize("path", ["C:/runs", "/mnt/gs:/bucket", "runs/12:30/a", "beta:0.5"])
def test_a_local_path_may_hold_a_colon(path):
    assert local_path("`out`", path) == Path(path)
