import inspect
import os
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax import InputError
from fmrl_jax.runs import Run, grid, train, waves
from fmrl_jax.runs.trainer import Trainer
from tests.runs.test_runner import TARGET, Counters, Descent, Killed

RUNS = grid(range(10), {"rate": 0.1})


def sizes_of(learner, runs, **options):
    logs = []
    training = train(learner, TARGET, runs, steps=2, on_log=logs.append, **options)
    return training, [len(log["run"]) for log in logs]


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 8))
def test_waves_cover_the_runs_in_the_fewest_turns(runs, most, devices):
    plan, sizes = waves.Waves(runs, most, [None] * devices, None), []
    while sum(sizes) < runs:
        sizes.append(len(plan.starting_at(sum(sizes))))
    assert (sum(sizes), len(sizes)) == (runs, -(-runs // most))
    assert max(sizes) <= most


def test_a_run_s_numbers_do_not_depend_on_its_wave(caplog):
    runs = [*RUNS[:7], Run(7, {"rate": 1e30}), *RUNS[8:]]
    with jax.log_compiles():
        whole, one = sizes_of(Descent(), runs)
    assert caplog.text.count("Finished XLA compilation of jit(chunk)") == 1
    parts, several = sizes_of(Descent(), runs, wave_size=4)
    assert (one, several) == ([10], [4, 4, 2])
    assert parts.statuses == whole.statuses == ["finished"] * 7 + ["diverged"] + ["finished"] * 2
    np.testing.assert_allclose(parts.models, whole.models, rtol=1e-6)
    jax.tree.map(np.testing.assert_allclose, parts.history, whole.history)


def test_a_wave_that_stops_early_keeps_its_place_in_the_history():
    runs = grid([0], sweep={"enough": [2, 6]})
    training = train(Counters(2), None, runs, steps=99, log_every=2, wave_size=1)
    assert training.history["step"].T.tolist() == [[2, 4, 6]] * 2
    assert training.history["stopped"].T.tolist() == [[1, 1, 1], [0, 0, 1]]


class Hoarder(Descent):
    def init(self, key, hparams, data):
        return super().init(key, hparams, data) | {"hoard": jnp.zeros(250_000)}


class Sorter(Descent):
    """A small state, and large working arrays."""

    def step(self, state, hparams, data):
        state, info = super().step(state, hparams, data)
        return state, info | {"middle": jnp.sort(jnp.sin(state["walk"] + jnp.arange(250_000)))[9]}


@pytest.mark.parametrize("learner", [Hoarder, Sorter])
def test_waves_shrink_until_they_fit(learner, monkeypatch):
    monkeypatch.setattr(waves, "SHARE", 5e6 / waves.psutil.virtual_memory().total)
    training, sizes = sizes_of(learner(), RUNS)  # Each run takes a megabyte or more.
    assert sum(sizes) == len(training.models) == 10
    assert max(sizes) <= 4


def test_finished_waves_survive_a_kill_and_another_wave_size(tmp_path):
    options = {"steps": 4, "log_every": 2, "checkpoints": tmp_path, "checkpoint_every": 0}

    def die(log):
        if log["run"][0] == 4:
            raise Killed

    with pytest.raises(Killed):
        train(Descent(), TARGET, RUNS, on_log=die, wave_size=4, **options)
    resumed = train(Descent(), TARGET, RUNS, devices=jax.devices()[:1], **options)
    assert resumed.resumed_steps == 4 + 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["runs-0-3", "runs-4-7", "runs-8-9"]
    unbroken = train(Descent(), TARGET, RUNS, steps=4)
    np.testing.assert_allclose(resumed.models, unbroken.models, rtol=1e-6)


def test_the_trainer_names_each_wave_s_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(waves, "SHARE", 0)
    runs = dict(zip((7, 5, 3), RUNS, strict=False))
    Trainer(tmp_path, 60).train("a", "A", Descent(), TARGET, runs, steps=1, log_every=1)
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert [line.split(", ")[1] for line in lines] == [f'"run": {run}' for run in runs]
    assert (tmp_path / "checkpoints" / "a" / "runs-2-2").is_dir()


def test_an_empty_wave_is_refused():
    with pytest.raises(InputError, match="at least one run"):
        train(Descent(), TARGET, RUNS, steps=1, wave_size=0)


class Preempted(Descent):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def validate(self, state, hparams, data):
        jax.debug.callback(lambda: self.number and os.kill(os.getpid(), self.number))
        return state, {}


PROGRAM = """
import os, resource, signal, sys
import jax
import jax.numpy as jnp
from fmrl_jax.runs import grid, train

{}
def fill_the_disk(log):
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

runs, target = grid([0, 1], {{"rate": 0.1}}), jnp.array([1.0, -2.0])
train({}, target, runs, steps=4, log_every=2, checkpoints=sys.argv[1], {})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blanks", "status", "said"),
    [
        (("Preempted(signal.SIGTERM)", "checkpoint_every=1e9, wave_size=1"), -signal.SIGTERM, ""),
        (("Preempted(None)", "on_log=fill_the_disk, checkpoint_every=0"), 1, "is the disk full?"),
    ],
    ids=["sigterm", "full disk"],
)
def test_a_process_that_must_leave_keeps_its_work(blanks, status, said, tmp_path):
    source = inspect.getsource(Descent) + inspect.getsource(Preempted)
    ended = subprocess.run(
        [sys.executable, "-B", "-c", PROGRAM.format(source, *blanks), tmp_path],
        capture_output=True,
        text=True,
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        timeout=300,
    )
    assert (ended.returncode, said in ended.stderr) == (status, True), ended.stderr
    resumed = train(Preempted(None), TARGET, RUNS[:2], steps=4, log_every=2, checkpoints=tmp_path)
    assert resumed.resumed_steps == 2
    unbroken = train(Descent(), TARGET, RUNS[:2], steps=4)
    np.testing.assert_allclose(resumed.models, unbroken.models, rtol=1e-6)
