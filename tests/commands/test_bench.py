import json
from pathlib import Path

import psutil
import pytest

from fmrl_jax import InputError, cli, jobs
from fmrl_jax.backend import process
from fmrl_jax.commands.bench import measuring
from fmrl_jax.commands.bench import run as benching
from fmrl_jax.runs.stopwatch import Stopwatch


def save(name, case="bridge", size=8, throughput=100.0):
    run = {"name": case, "hparams": {"batch_size": size}, "metrics": {"throughput": throughput}}
    hardware = {"device": "abacus", "devices": 1, "jax": "0.1"}
    Path(name).write_text(json.dumps({"command": "bench", "hardware": hardware, "runs": [run]}))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "configure_process", lambda: None)  # The backend has started.
    monkeypatch.setattr(benching, "matrix_peak", lambda: 1e9)
    monkeypatch.setattr(measuring, "ROUND_SECONDS", 0.002)
    save("saved.json")


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("ppo", "no case 'ppo'"),
        ("--batch-sizes 64 1", "--batch-sizes is 1"),
        ("--batch-sizes 200000", "131,072"),
        ("--batch-sizes " + " ".join(map(str, range(2, 67))), "65 batch sizes"),
        ("pca multistep --batch-sizes 131072", "smaller --batch-sizes for multistep"),
        ("--against absent.json", "cannot be read"),
        ("--against .", "not a run folder"),
        ("--against cut.json", "no result of bench"),
        ("--against zero.json", "no result of bench"),
        ("--against huge.json", "--batch-sizes is 1,000,000"),
        ("pca --against saved.json", "none of these cases"),
        ("--against a/result.json --out a", "names the result in --out"),
        ("--out saved.json", "cannot be a run folder"),
    ],
)
def test_bad_input_gets_one_message_before_any_compiling(flags, phrase, capsys, monkeypatch):
    memory = psutil.virtual_memory()._replace(total=16 * 10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    Path("cut.json").write_text(Path("saved.json").read_text()[:-9])
    save("zero.json", throughput=0)
    save("huge.json", size=10**6)
    before = set(Path().iterdir())
    with Stopwatch() as stopwatch:
        assert cli.main(["bench", *flags.split()]) == 2
    out, error = capsys.readouterr()
    assert phrase in error
    assert (out, error.count("\n"), stopwatch.timing()["compile_s"]) == ("", 1, 0)
    assert set(Path().iterdir()) == before


@pytest.mark.slow
def test_an_interrupted_bench_goes_on_and_is_compared_with_a_saved_one(monkeypatch, capsys):
    def measure(work):
        calls.append(work)
        if len(calls) == 2:
            raise KeyboardInterrupt
        found = {"compile_s": 1.0, "step_s": 0.02, "spread": 0.5, "peak_memory_bytes": 10**7}
        return found | {"flops": 1e7}

    calls, command = [], ["bench", "bridge", "--batch-sizes", "8", "4", "--out", "a"]
    monkeypatch.setattr(benching, "measure", measure)
    assert cli.main(command) == 130
    assert cli.main([*command, "--against", "saved.json"]) == 0
    assert [len(work.arguments[0]) for work in calls] == [4, 8, 8]

    shown, page = " ".join(capsys.readouterr().out.split()), Path("a/report.html").read_text()
    assert "bridge 4 1.0 s 20.00 ms 200 10.0 MB 50% n/a" in shown
    assert "bridge 8 1.0 s 20.00 ms 400 10.0 MB 50% 4.00" in shown
    for phrase in ("4.00 times as fast", "1 abacus device", "held 1 measurement.", "machine busy"):
        assert phrase in shown
        assert phrase in page
    assert "<td>20.00 ms</td>" in page
    assert "data:image/png" in page

    monkeypatch.setattr(benching, "hardware", lambda: {"device": "abacus"})
    with pytest.raises(InputError, match="its hardware is"):
        jobs.bench(jobs.BenchConfig(("bridge",), batch_sizes=(4, 8), out=Path("a")))


@pytest.mark.slow
def test_real_work_is_measured_and_a_saved_folder_gives_the_cases_and_sizes(capsys):
    first = jobs.bench(jobs.BenchConfig(("bridge", "pca"), batch_sizes=(4,), out=Path("a")))
    assert cli.main(["bench", "--against", "a", "--json"]) == 0
    second = json.loads(capsys.readouterr().out)
    assert second == json.loads(Path(second["out"], "result.json").read_text())
    assert [run["name"] for run in second["runs"]] == ["pca", "bridge"]
    for old, new, floats in zip(first["runs"], second["runs"], (300 * 17, 17), strict=True):
        old, new = old["metrics"], new["metrics"]
        assert new["speedup"] == pytest.approx(old["step_s"] / new["step_s"])
        assert new["peak_memory_bytes"] == old["peak_memory_bytes"] >= 2 * 4 * 4 * floats
        assert new["compile_s"] > 0
        assert new["fraction_of_peak"] is None
