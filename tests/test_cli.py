import json
import os
import re
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from fmrl_jax import call_host, cli, jobs
from fmrl_jax.backend import process
from fmrl_jax.runs.stopwatch import Stopwatch
from tests.systems import spring_table, write_csv

FMRL = [sys.executable, "-m", "fmrl_jax"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "configure_process", lambda: None)  # The backend has started.
    table = spring_table(1, 300)
    del table["trial"]
    text = write_csv(tmp_path / "log.csv", table).read_text()
    write_csv(tmp_path / "short.csv", {name: values[:20] for name, values in table.items()})
    write_csv(tmp_path / "flat.csv", {"x": np.ones(300)})
    (tmp_path / "empty.csv").touch()
    (tmp_path / "cut.csv").write_text(text[:-50])
    return tmp_path


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("fit", "Name one task"),
        ("fit cartpole", "neither a file nor a task"),
        ("fit absent.csv", "absent.csv"),
        ("fit log.csv --actions torque", "torque"),
        ("fit empty.csv", "empty.csv"),
        ("fit short.csv", "short.csv is too short"),
        ("fit cut.csv", "cut.csv"),
        ("fit flat.csv", "ever changes"),
        ("fit log.csv --test log.csv", "repeat rows"),
        ("fit log.csv --test short.csv", "repeat rows"),
        ("fit log.csv --horizon 0", "--horizon is 0"),
        ("fit log.csv --horizon 200", "Lower --horizon"),
        ("fit log.csv --history 200", "--history"),
        ("fit log.csv --loss-horizon 999", "Lower --loss-horizon"),
        ("fit log.csv --beta -1", "--beta is -1"),
        ("fit log.csv --beta nan", "--beta is nan"),
        ("fit log.csv --beta 1 --weights 1 2", "one of the two"),
        ("fit log.csv --weights 0 0", "not all zero"),
        ("fit log.csv --rollout sampled", "--loss nll"),
        ("fit log.csv --network lstm", "--network is 'lstm'"),
        ("fit log.csv --network gru --hidden 8", "--hidden does not apply to the network gru"),
        ("fit log.csv --network absent:Net", "cannot be imported"),
        ("train pets pendulum --horizon 100000", "--horizon"),
        ("fit log.csv --members 0", "--members is 0"),
        ("fit log.csv --folds 1", "--folds is 1"),
        ("fit log.csv --noise 0.1", "--noise applies to a task"),
        ("fit log.csv --sweep seeds=1,2", "cannot vary"),
        ("fit log.csv --sweep beta=high", "Give numbers"),
        ("fit log.csv --sweep beta=1,0", "--sweep beta is 0"),
        ("fit log.csv --seeds 60000 --sweep beta=1,2", "120,000 runs"),
        ("fit log.csv --members 1000 --hidden 16000 16000", "GB of memory"),
        ("fit log.csv --out log.csv", "cannot be a run folder"),
        ("fit pendulum --noise -1", "oise"),
        ("fit pendulum --horizon 201", "at most 200 steps"),
        ("fit pendulum --observations height", "no column 'height'"),
        ("fit pendulum log.csv", "cannot be mixed"),
        ("collect pendulum --out log.csv", "ends in .npz"),
        ("collect pendulum --episodes 0", "--episodes is 0"),
        ("predict . log.csv", "not a run folder"),
        ("compare log.csv --models lineal", "neither a model nor a run folder"),
        ("compare log.csv --models .", "not a run folder"),
        ("compare log.csv --models mean mean", "each of them once"),
        ("compare log.csv --models dicl-s", "needs a language model"),
        ("compare log.csv --models dicl-s:./absent", "could not be loaded"),
        ("compare log.csv --models dicl-sa:gpt2", "needs actions"),
        ("compare log.csv --models dicl-s:gpt2 --components 9", "--components is 9"),
        ("compare log.csv --models ensemble --context 8", "16 or more"),
        ("compare log.csv --context 300 --horizon 20", "320 unbroken rows"),
        ("compare log.csv --context 1", "--context is 1"),
        ("compare log.csv --windows 0", "--windows is 0"),
        ("compare log.csv --digits 4", "--digits is 4"),
        ("compare flat.csv", "changes"),
        ("compare empty.csv", "empty.csv"),
        ("compare pendulum --context 300", "at most 200 steps"),
        ("train sac cartpole", "no task 'cartpole'"),
        ("train dqn pendulum", "Use sac"),
        ("train pets gym:CartPole-v1", "Use dqn"),
        ("train sac pendulum --steps 1", "--steps is 1, which leaves no step for learning"),
        ("train sac pendulum --steps 80 --action-repeat 8 --random-steps 20", "or 10 repeated"),
        ("train sac pendulum --discount 2", "--discount is 2"),
        ("train sac pendulum --sweep beta=1,2", "cannot vary"),
        ("train sac pendulum --reward-fn absent:reward", "cannot be imported"),
        ("train sac pendulum --reward-fn reward", "MODULE:NAME"),
        ("train sac pendulum --action-bounds -5 5", "own limits"),
        ("train mbpo pendulum --rollout sampled", "--loss nll"),
        ("train pets pendulum --loss-horizon 300", "at most 200 steps"),
        ("train dicl-sac pendulum --model linear", "Choose vicl:ID"),
        ("train dicl-sac pendulum --steps 100", "--context is 200"),
        ("train mpc pendulum --model mean", "ignores the actions"),
        ("train mpc pendulum --model ensemble", "train pets"),
        ("train mpc pendulum --model hybrid", "needs a time-series model"),
        ("train mpc pendulum --context 4", "16 steps"),
        ("train pets pendulum --planner mppi --elites 0.2", "--elites does not apply"),
        ("train mpc pendulum --planner random-shooting --elites 0.2", "--elites does not apply"),
        ("train mpc pendulum --digits 3", "--digits does not apply to --model kernel"),
        ("train mpc pendulum --model linear --components 2", "--components does not apply"),
        ("train mpc pendulum --transform ica", "--transform does not apply"),
        ("train mpc pendulum --model . --context 50", "--context does not apply"),
        ("train dicl-sac pendulum --components 2", "--components does not apply"),
        ("train dicl-sac pendulum --model real --rollout mean", "--rollout does not apply"),
        ("train mpc gym:Pendulum-v1", "--reward-fn"),
        ("compare log.csv --models tsfm:./absent", "could not be loaded"),
        ("forecast absent.csv", "absent.csv"),
        ("forecast empty.csv", "empty.csv"),
        ("forecast log.csv --level 2", "--level is 2"),
        ("reward log.csv", "--target"),
        ("reward log.csv --target x --entropy 0", "--entropy is 0"),
        ("reward log.csv --target height", "height"),
        ("reward cut.csv --target x", "cut.csv"),
        ("finetune absent.jsonl", "absent.jsonl"),
        ("finetune countdown --entropy -1", "from 0 to"),
        ("finetune countdown --entropy 0 --entropy-target 1", "--entropy-target does not apply"),
        ("finetune countdown --group-size 1", "--group-size is 1"),
        ("imitate pendulum", "--demos"),
        ("imitate pendulum --demos empty.csv", "empty.csv"),
        ("robustness .", "not a run folder"),
        ("bench --batch-sizes 1", "--batch-sizes is 1"),
        ("bench --against log.csv", "log.csv"),
        ("train offline pendulum", "--data log.csv"),
        ("train offline --data log.csv", "--actions"),
        ("train offline --data log.csv --actions force", "--reward-fn"),
        ("train offline --data log.csv --actions force --noise 0.1", "apply to a task"),
        ("train offline pendulum --data log.csv --actions force --time time", "2 observations"),
        ("train offline --data short.csv --actions force --rewards x", "short.csv is too short"),
        ("collect pendulum --policy .", "not a run folder"),
        ("report", "Name the run folders"),
        ("report .", "not a run folder"),
        ("report . --out log.csv", "ends in .html"),
        ("evaluate log.csv", "--rewards"),
        ("evaluate log.csv --rewards force --context 400", "--context"),
    ],
)
def test_bad_input_gets_one_message_before_any_compiling(files, capsys, command, phrase):
    before = {path: path.read_bytes() for path in files.iterdir()}
    with Stopwatch() as stopwatch:
        assert cli.main(command.split()) == 2
    out, error = capsys.readouterr()
    assert phrase in error
    assert (out, error.count("\n")) == ("", 1)
    assert stopwatch.timing()["compile_s"] == 0
    assert {path: path.is_file() and path.read_bytes() for path in files.iterdir()} == before


def test_flags_become_the_job_s_config():
    arguments = "fit a.csv b.csv --observations A B --loss-horizon 3 --sweep beta=1,2 --json"
    config = jobs.FitConfig(
        ("a.csv", "b.csv"), observations=("A", "B"), loss_horizon=3, sweep=("beta=1,2",)
    )
    assert cli.parse(arguments.split()) == ("fit", config, True)


@pytest.mark.parametrize("command", [*cli.COMMANDS, *(f"train {x}" for x in cli.ALGORITHMS)])
def test_help_shows_no_empty_default(command, capsys):
    with pytest.raises(SystemExit):
        cli.parse([*command.split(), "--help"])
    words = " ".join(capsys.readouterr().out.replace("│", " ").split())
    assert ("--json Print only" in words) == (command != "train")
    assert not re.search(r"default: (None|False|''|)\)", words)
    assert not re.search(r"[{,]None[,}]", words)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("fit", "[SOURCE ...]"),
        ("report", "RUN [RUN ...]"),
        ("bench", "[CASE ...]"),
        ("forecast", "--time-unit {d,h,min,s,ms,us,ns}"),
    ],
)
def test_help_shows_lists_and_choices_as_they_are_typed(command, shown, capsys):
    with pytest.raises(SystemExit):
        cli.parse([command, "--help"])
    assert shown in capsys.readouterr().out


def test_a_closed_pipe_gives_no_traceback():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([*FMRL, "fit", "--help"], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")


def test_collect_prints_only_json_when_asked(files, capsys):
    assert cli.main(["collect", "pendulum", "--episodes", "2", "--json"]) == 0
    with np.load(json.loads(capsys.readouterr().out)["out"]) as saved:
        assert saved["observations"].shape == (400, 3)
        assert np.flatnonzero(saved["timeouts"]).tolist() == [199, 399]


def test_parsing_imports_no_jax_and_importing_starts_nothing():
    program = """
import sys, fmrl_jax.cli
fmrl_jax.cli.parse(["fit", "hopper"])
assert "jax" not in sys.modules
import jax
settings = dict(jax.config.values)
for module in (fmrl_jax, fmrl_jax.jobs, fmrl_jax.runs, fmrl_jax.pretrained):
    for name in module.__all__:
        getattr(module, name)
assert all(jax.config.values[name] == value for name, value in settings.items())
assert not {"torch", "mujoco", "brax"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # An error, once a backend has started.
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_an_interrupt_inside_a_host_call_ends_like_any_other(files, monkeypatch, capsys):
    def interrupt(value):
        raise KeyboardInterrupt

    one = np.ones(1)
    monkeypatch.setattr(jobs, "fit", lambda _: call_host(interrupt, one, one).block_until_ready())
    assert cli.main(["fit", "log.csv"]) == 130
    assert capsys.readouterr().err.endswith("interrupted.\n")


@pytest.mark.long
@pytest.mark.slow
def test_a_killed_fit_goes_on_and_ends_on_the_unbroken_numbers(files):
    flags = "fit log.csv --history 2 --loss-horizon 2 --members 3 --activation silu --steps 1000"
    command = [*FMRL, *flags.split(), "--json", "--out"]
    environment = os.environ | {"XDG_CACHE_HOME": str(files), "JAX_NUM_CPU_DEVICES": "2"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def finish(out):
        done = subprocess.run([*command, out], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), (files / out / "metrics.jsonl").read_text()

    with subprocess.Popen([*command, "broken", "--checkpoint-every", "0"], env=environment) as job:
        while not list(files.glob("broken/checkpoints/*/*0")) and job.poll() is None:
            time.sleep(0.01)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    assert not (files / "broken" / "result.json").exists()

    (resumed, resumed_log), (unbroken, unbroken_log) = finish("broken"), finish("unbroken")
    assert 0 < resumed["timing"]["resumed_steps"] < 1000
    assert (resumed["runs"], resumed["baselines"]) == (unbroken["runs"], unbroken["baselines"])
    assert resumed_log == unbroken_log
    assert any((files / "fmrl-jax" / "compiled").iterdir())
