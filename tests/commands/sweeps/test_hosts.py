"""Real processes, which meet on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from tests.systems import spring_table, write_csv

pytestmark = pytest.mark.slow
FLAGS = (
    "fit log.csv --episode trial --horizon 5 --history 1 --loss-horizon 1 --members 2 --hidden 8 "
    "--activation silu --steps 600 --seeds 2 --sweep learning_rate=0.01,0.003 --json "
    "--optimiser adamw"  # With it, no run stops before its last step.
)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder, started = tmp_path_factory.mktemp("hosts"), []
    write_csv(folder / "log.csv", spring_table(10))

    def start(out, *extras, devices=1, slurm=False):
        """A process for each of the extra flags."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        environment = os.environ | {"XDG_CACHE_HOME": str(folder), "JAX_PLATFORMS": "cpu"}
        environment |= {
            "JAX_NUM_CPU_DEVICES": str(devices),
            "JAX_COORDINATOR_BIND_ADDRESS": address,
        }
        for index, extra in enumerate(extras):
            meeting = f"--coordinator {address} --processes {len(extras)} --process-id {index}"
            if slurm:
                meeting, (host, port) = "--coordinator auto", address.split(":")
                job = {
                    "JOB_ID": 1,
                    "STEP_NODELIST": host,
                    "NTASKS": 2,
                    "PROCID": index,
                    "LOCALID": 0,
                }
                environment |= {f"SLURM_{name}": str(value) for name, value in job.items()}
                environment["JAX_COORDINATOR_PORT"] = port
            flags = f"{FLAGS} --out {out} {extra} {meeting * (len(extras) > 1)}".split()
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            command = [sys.executable, "-m", "fmrl_jax", *flags]
            started.append(subprocess.Popen(command, cwd=folder, env=environment, **pipes))
        return started[-len(extras) :]

    start.folder = folder
    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process, status=0):
    out, error = process.communicate(timeout=400)
    assert (process.returncode, "Traceback" in error) == (status, False), error
    return error if status else json.loads(out)


def scores(result):
    ours = [run["metrics"]["r2_mean"] for run in result["runs"]]
    return ours + [row["r2_mean"] for row in result["baselines"].values()]


@pytest.fixture(scope="module")
def alone(start):
    return finish(*start("alone", ""))


def test_two_processes_give_the_numbers_of_one_in_one_folder(start, alone):
    first, second = map(finish, start("two", "", ""))
    assert first == second == json.loads((start.folder / "two/result.json").read_text())
    assert scores(first) == pytest.approx(scores(alone), rel=1e-3)
    assert [run["part"] for run in first["runs"]] == [0, 0, 1, 1]
    assert not list(start.folder.glob("two/.hosts*"))


@pytest.mark.long
def test_two_processes_of_slurm_take_up_the_folder_of_one(start, alone):
    for result in map(finish, start("alone", "", "", slurm=True)):
        assert (result["runs"], result["timing"]["resumed_steps"]) == (alone["runs"], 600)


@pytest.mark.long
@pytest.mark.parametrize(
    ("victim", "how", "phrase"),
    [
        (0, signal.SIGKILL, "Another process is lost"),
        (1, signal.SIGTERM, "Process 1 was told to stop"),
    ],
)
def test_after_a_loss_the_other_stops_and_one_process_goes_on(start, alone, victim, how, phrase):
    out = f"lost-{victim}"
    processes = start(out, *["--checkpoint-every 0"] * 2)
    while not list(start.folder.glob(f"{out}/parts/{victim}/checkpoints/*/*0")):
        assert processes[victim].poll() is None, processes[victim].communicate()
        time.sleep(0.01)
    processes[victim].send_signal(how)
    assert phrase in finish(processes[1 - victim], 1)
    assert not (start.folder / out / "result.json").exists()
    resumed = finish(*start(out, "", devices=2))
    assert resumed["timing"]["resumed_steps"] > 0
    assert scores(resumed) == pytest.approx(scores(alone), rel=1e-3)


@pytest.mark.long
@pytest.mark.parametrize(
    ("extras", "phrase"),
    [(("", "--seed 1"), "different settings"), (["--actions absent"] * 2, "absent")],
)
def test_every_process_gives_the_refusal(start, extras, phrase):
    assert all(phrase in finish(process, 2) for process in start("refused", *extras))
    assert not (start.folder / "refused").exists()


@pytest.mark.long
def test_two_processes_share_what_a_folder_gains(start):
    old, _ = map(finish, start("grown", "--seeds 1", "--seeds 1"))
    first, second = map(finish, start("grown", "", ""))
    assert first == second
    assert first["runs"][:2] == old["runs"]
    assert [(run["seed"], run["part"]) for run in first["runs"]] == [(0, 0), (0, 1), (1, 2), (1, 3)]
    assert first["timing"]["resumed_steps"] == 1200
