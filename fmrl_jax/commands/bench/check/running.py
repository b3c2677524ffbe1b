"""One side of a part: its commands, each in a process that may crash alone, and their numbers."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

TIME_LIMIT = 420
"""Seconds after which a command counts as hung."""
FIRST_STEPS = 12
"""Of an episode. Contacts are chaotic, so later ones may rightly differ."""
LOG_LINES = 40
ON_THE_DEVICE = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
"""Several commands share a GPU."""
ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "CUDA_VISIBLE_DEVICES": ""}


class Failed(Exception):
    """Carries a sentence on what went wrong, and the end of the command's log."""


@dataclass
class Outcome:
    numbers: dict[str, np.ndarray] = field(default_factory=dict)
    seconds: float = 0.0
    failure: str | None = None
    log: str = ""


def python(arguments: Sequence[str], variables: Mapping[str, str], folder: Path) -> str:
    """The last line that it prints. It imports what this process would, installed or not."""
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    environment = {**os.environ, **variables, "PYTHONPATH": path, "PYTHONFAULTHANDLER": "1"}
    with (log := folder / "log.txt").open("ab") as errors:
        try:
            done = subprocess.run(
                [sys.executable, *arguments],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                timeout=TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"did not end within {TIME_LIMIT} s", _end_of(log)) from None
    if done.returncode < 0:
        raise Failed(f"was ended by {signal.Signals(-done.returncode).name}", _end_of(log))
    if done.returncode or not done.stdout.strip():
        raise Failed(f"ended with status {done.returncode}", _end_of(log))
    return done.stdout.decode(errors="replace").strip().splitlines()[-1]


def run_commands(
    commands: Mapping[str, str], variables: Mapping[str, str], folder: Path
) -> Outcome:
    """Up to the first that fails."""
    folder.mkdir()
    outcome, began = Outcome(), time.monotonic()
    for line, names in commands.items():
        words = line.split()
        try:
            result = json.loads(python(["-m", "fmrl_jax", *words, "--json"], variables, folder))
            for name in names.split():
                found = read_numbers(result, folder / result["out"], name)
                outcome.numbers[f"{words[0]} {name}"] = found
        except Failed as error:
            outcome.failure, outcome.log = f"fmrl {words[0]} {error.args[0]}", error.args[1]
        except (OSError, ValueError, KeyError) as error:
            outcome.failure = f"the result of fmrl {words[0]} cannot be read ({error!r})"
        if outcome.failure:
            break
    outcome.seconds = time.monotonic() - began
    return outcome


def read_numbers(result: dict[str, Any], out: Path, name: str) -> np.ndarray:
    """The first steps of episodes, the cells of a table, or a number for each run.

    That is its metric of this name or else, from the log, its mean over the first stage.
    """
    if out.suffix == ".npz":
        with np.load(out) as arrays:
            return arrays[name][:FIRST_STEPS].astype(float).ravel()
    if out.suffix == ".csv":
        with out.open(encoding="utf-8") as file:
            return np.array([x for row in list(csv.reader(file))[1:] for x in row[1:] if x], float)
    if any(name in run["metrics"] for run in result["runs"]):
        return np.array([run["metrics"].get(name) for run in result["runs"]], float)
    lines = map(json.loads, (out / "metrics.jsonl").read_bytes().splitlines())
    if not (logged := [line for line in lines if name in line]):
        raise KeyError(name)
    by_run: dict[int, list[float | None]] = {}
    for line in logged:
        if line["stage"] == logged[0]["stage"]:
            by_run.setdefault(line["run"], []).append(line[name])
    return np.array([np.array(by_run[run], float).mean() for run in sorted(by_run)])


def difference(found: np.ndarray, wanted: np.ndarray) -> float:
    """The greatest gap, as a share of the greatest wanted value. What cannot be compared differs.

    >>> difference(np.array([1.0, -3.0]), np.array([1.0, -4.0]))
    0.25
    """
    if found.shape != wanted.shape or not np.isfinite([found, wanted]).all() or not wanted.any():
        return np.inf
    return float(np.abs(found - wanted).max() / np.abs(wanted).max())


def _end_of(log: Path) -> str:
    """A crash prints its innermost frame first, so that part is kept from its start."""
    text = log.read_text(encoding="utf-8", errors="replace").replace(str(Path.home()), "~")
    _, crash, rest = text.partition("Fatal Python error")
    lines = (crash + rest).splitlines()[:LOG_LINES] if crash else text.splitlines()[-LOG_LINES:]
    return "\n".join(lines)
