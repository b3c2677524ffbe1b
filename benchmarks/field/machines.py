"""Free runs on the public logs of machines, beside jax-sysid and deepSI at equal time."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import fmrl_jax
from benchmarks.field.machine_logs import MACHINES, Machine
from benchmarks.speed.peers.environment import python_with
from fmrl_jax.data import split_trajectories
from fmrl_jax.dynamics import TrainingData, free_run
from fmrl_jax.dynamics.baselines import fit_linear
from fmrl_jax.dynamics.training_data import standard_steps
from fmrl_jax.jobs import FitConfig, fit

SEEDS = (10, 11, 12)
WITH_PEERS = ("silverbox", "tanks", "emps")
PEERS = {
    "jax-sysid": (("jax-sysid==1.1.0", "numpy<2.2", "tqdm"),),
    "deepSI": (("torch==2.13.0", "deepSI==0.4.4"),),
}


def run(folder: str, *names: str) -> dict[str, Any]:
    """Those that are named, or all. The first seed of each compiles everything anew."""
    if unknown := set(names) - set(MACHINES):
        raise fmrl_jax.InputError(
            f"There is no {unknown.pop()}. Choose from {', '.join(MACHINES)}."
        )
    jax.config.update("jax_enable_compilation_cache", False)
    found = {}
    for name in names or MACHINES:
        jax.clear_caches()
        found[name] = ours(machine := MACHINES[name](Path(folder)))
        for peer in PEERS if name in WITH_PEERS else ():
            found[name][peer] = _peer(peer, machine, found[name])
        print(show({"machines": {name: found[name]}}), file=sys.stderr)
    return {"machines": found}


def ours(machine: Machine, seeds: tuple[int, ...] = SEEDS) -> dict[str, Any]:
    runs = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as out:
            config, began = (
                FitConfig(seed=seed, refit=True, out=Path(out), **machine.known),
                time.monotonic(),
            )
            result = fit(config, machine.train, test=next(iter(machine.tests.values())))
            seconds, model = time.monotonic() - began, fmrl_jax.load(out)
        about = {name: result["runs"][0].get(name) for name in ("network", "order", "linear")}
        runs.append(about | {"seconds": seconds, "rmse": _scores(model, machine)})
    # The baseline of fit, with the same knowledge and solved again on the same rows.
    split, coordinates = (
        split_trajectories(machine.train, test=False, min_steps=151),
        model.coordinates,
    )
    sizes = result["data"]["context"], result["config"]["horizon"]
    data = TrainingData.in_coordinates(coordinates, split.train, split.validation, *sizes)
    whole = standard_steps(coordinates, machine.train)
    linear = fit_linear(coordinates, data.train, data.validation, whole)
    return {
        "ours": runs,
        "linear": _scores(linear, machine),
        "feedthrough": coordinates.feedthrough,
    }


def _scores(model: Any, machine: Machine) -> dict[str, float]:
    return {
        f"{part} {column}": error
        for part, test in machine.tests.items()
        for column, error in free_run(model, test, context=machine.context).rmse.items()
    }


def _peer(name: str, machine: Machine, found: dict[str, Any]) -> dict[str, Any]:
    """A process on each core trains for at least our time, and validation chooses among them.

    A peer is told what we were: it learns an integrator's changes, and its forecasts are held
    within the bounds. It also gets our feedthrough, and our order or the next ones.
    """
    integrating, first = "integrators" in machine.known, found["ours"][0]
    split = split_trajectories(machine.train, test=False, min_steps=151)
    arrays: dict[str, Any] = {}
    for part, data in {
        "train": split.train,
        "validation": split.validation,
        **machine.tests,
    }.items():
        rows = data.observations
        arrays[f"{part}_y"] = rows
        if integrating:
            arrays[f"{part}_y"] = np.diff(rows, axis=0, prepend=2 * rows[:1] - rows[1:2])
        arrays[f"{part}_u"] = np.delete(np.asarray(data.actions), -1, axis=0)[
            np.minimum(np.arange(len(rows)), len(rows) - 2)
        ]
    python, began = python_with(PEERS[name]), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), **arrays)
        workers = []
        for place, core in enumerate(sorted(os.sched_getaffinity(0))):
            settings = {"seconds": first["seconds"], "context": machine.context, "seed": place}
            settings |= {
                "order": (first["order"] or 2) + place % 2,
                "feedthrough": found["feedthrough"],
            }
            worker = Path(__file__).with_name("machine_peers.py")
            command = [
                "taskset",
                "-c",
                str(core),
                python,
                worker,
                name,
                folder,
                json.dumps(settings),
            ]
            workers.append(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL))
        if sum(abs(worker.wait()) for worker in workers):
            raise RuntimeError(f"The peer {name} stopped; its message is above.")
        trials = [dict(np.load(path)) for path in Path(folder).glob("forecasts-*.npz")]

    def error(trial: dict[str, Any], part: str, rows: np.ndarray) -> float:
        path, start = trial[part][machine.context :], machine.context
        path = rows[start - 1] + path.cumsum(axis=0) if integrating else path
        for term in machine.known.get("bounds", ()):
            path = path.clip(*map(float, term.partition("=")[2].split(",")))
        return float(np.nan_to_num(np.sqrt(np.mean((path - rows[start:]) ** 2)), nan=np.inf))

    best = min(trials, key=lambda one: error(one, "validation", split.validation.observations))
    (column,) = machine.train.schema.observations
    errors = {f"{k} {column}": error(best, k, x.observations) for k, x in machine.tests.items()}
    return {"seconds": time.monotonic() - began, "trials": len(trials), "rmse": errors}


def show(result: dict[str, Any]) -> str:
    lines = []
    for name, found in result["machines"].items():
        times = {"ours": found["ours"][0], **{k: found[k] for k in PEERS if k in found}}
        lines.append(f"{name}: " + ", ".join(f"{k} {x['seconds']:.0f} s" for k, x in times.items()))
        for score, linear in found["linear"].items():
            seeds = [run["rmse"][score] for run in found["ours"]]
            rivals = {"linear": linear} | {k: found[k]["rmse"][score] for k in PEERS if k in found}
            lines.append(
                f"  {score}: {np.median(seeds):.3g} ({', '.join(f'{x:.3g}' for x in seeds)}); "
                + ", ".join(f"{rival} {error:.3g}" for rival, error in rivals.items())
            )
    return "\n".join(lines)
