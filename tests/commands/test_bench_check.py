"""``fmrl bench --check``. Most tests put a quick program in the place of the commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fmrl_jax import cli
from fmrl_jax.backend import process
from fmrl_jax.commands.bench.check import run as checking
from fmrl_jax.commands.bench.check import running
from fmrl_jax.commands.bench.check.parts import PARTS, Part

STAND_IN = """
import json, os, sys, time
fault = sys.argv[1] if os.getcwd().endswith("device") else "none"
if fault == "crash":
    os.abort()
if fault == "error":
    sys.exit("<b>out of memory</b>")
if fault == "hang":
    time.sleep(60)
value = {"rounding": 2.01, "wrong": 2.5, "diverge": None}.get(fault, 2.0)
print(json.dumps({"out": ".", "runs": [{"metrics": {"mse": value}}]}))
"""
DEVICES = {"device": "abacus", "devices": 1, "platform": "gpu"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "configure_process", lambda: None)  # The backend has started.


@pytest.fixture
def faults(monkeypatch):
    """Makes a part of each fault, which only the device's side has."""
    python = running.python
    monkeypatch.setattr(
        running, "python", lambda words, *rest: python(["-c", STAND_IN, words[2]], *rest)
    )
    monkeypatch.setattr(checking, "_devices", lambda work: (DEVICES, []))

    def use(*names):
        parts = {name: Part("A stand-in", {name: "mse"}, 0.01) for name in names}
        parts["absent"] = Part("Never run", {"crash": "mse"}, needs=("json", "no_such_package"))
        monkeypatch.setattr(checking, "PARTS", parts)

    return use


def test_each_fault_is_reported_and_none_stops_the_rest(faults, capsys):
    faults("crash", "error", "wrong", "diverge", "rounding")
    assert cli.main(["bench", "--check", "--out", "a"]) == 1
    result = json.loads(Path("a/result.json").read_text())
    assert [run["status"] for run in result["runs"]] == [
        *("failed", "failed", "differs", "differs", "passed", "skipped")
    ]
    assert result["runs"][2]["metrics"]["difference"] == pytest.approx(0.25)
    text, page = Path("a/report.txt").read_text(), Path("a/report.html").read_text()
    for report in (capsys.readouterr().out, text, page):
        for phrase in ("4 of 5 parts did not pass", "SIGABRT", "by 25.00%", "no_such_package"):
            assert phrase in report
    for phrase in ("Fatal Python error", "<b>out of memory</b>", "mse: 2.5 (CPU: 2)", "jaxlib: "):
        assert phrase in text
    assert "&lt;b&gt;out of memory" in page


def test_a_skipped_part_is_no_failure_and_a_folder_is_checked_anew(faults, monkeypatch):
    faults("rounding")
    assert cli.main(["bench", "--check", "--out", "a"]) == 0
    monkeypatch.setitem(checking.PARTS, "rounding", Part("Stricter", {"rounding": "mse"}, 0.001))
    assert cli.main(["bench", "--check", "--out", "a"]) == 1


def test_a_command_that_hangs_is_ended(faults, monkeypatch, tmp_path):
    monkeypatch.setattr(running, "TIME_LIMIT", 0.2)
    outcome = running.run_commands({"hang": "mse"}, {}, tmp_path / "device")
    assert outcome.failure == "fmrl hang did not end within 0.2 s"


@pytest.mark.parametrize(
    ("found", "wanted"), [([], []), ([1, 2], [1]), ([1], [np.nan]), ([np.inf], [1]), ([0], [0])]
)
def test_numbers_that_show_nothing_do_not_pass(found, wanted):
    assert running.difference(np.array(found, float), np.array(wanted, float)) == np.inf


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [("pca", "no part 'pca'"), ("--batch-sizes 8", "--batch-sizes does not apply to --check")],
)
def test_bad_input_is_refused(flags, phrase, capsys):
    assert cli.main(["bench", *flags.split(), "--check"]) == 2
    assert phrase in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_every_command_of_a_part_parses_and_every_job_has_a_part():
    unchecked = {"bench", "export", "report", "render"}
    lines = [line.split() for part in PARTS.values() for line in part.commands]
    assert {cli.parse(words)[0] for words in lines} == set(cli.COMMANDS) - unchecked


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("part", PARTS)
def test_every_part_passes_on_the_devices_at_hand(part, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    status = cli.main(["bench", part, "--check", "--out", "a"])
    assert status == 0, Path("a/report.txt").read_text()


@pytest.mark.slow
@pytest.mark.long
def test_it_runs_from_a_checkout_that_is_not_installed(tmp_path, request):
    shutil.copytree(request.config.rootpath / "fmrl_jax", tmp_path / "checkout" / "fmrl_jax")
    # The same packages, less ours and those that are hardest to get without a network.
    (packages := tmp_path / "packages").mkdir()
    for path in Path(np.__file__).parents[1].iterdir():
        if not any(name in path.name for name in ("fmrl", "brax", "pgx")):
            (packages / path.name).symlink_to(path)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    done = subprocess.run(
        [
            tmp_path / "bare/bin/python",
            "-m",
            "fmrl_jax",
            "bench",
            "--check",
            "evaluate",
            "dqn",
            "--json",
        ],
        cwd=tmp_path / "checkout",
        env=os.environ | {"PYTHONPATH": str(packages)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr + done.stdout
    result = json.loads(done.stdout)
    assert [run["status"] for run in result["runs"]] == ["passed", "skipped"]
    assert result["software"]["fmrl-jax"] == cli.__version__
