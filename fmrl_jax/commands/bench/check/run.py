"""Run each part on the device at hand and on one CPU device, and compare their numbers."""

import importlib.util
import json
import shutil
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fmrl_jax.backend.process import available_cores
from fmrl_jax.commands.bench.check import machine
from fmrl_jax.commands.bench.check.inputs import INPUTS
from fmrl_jax.commands.bench.check.parts import PARTS, Part
from fmrl_jax.commands.bench.check.report import check_page, check_text, check_verdict
from fmrl_jax.commands.bench.check.running import (
    ON_THE_CPU,
    ON_THE_DEVICE,
    Failed,
    Outcome,
    difference,
    python,
    run_commands,
)
from fmrl_jax.commands.bench.config import BenchConfig
from fmrl_jax.errors import InputError, reason_of
from fmrl_jax.runs.files import plain, write_json, write_text
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.progress import say
from fmrl_jax.settings import refuse_idle

MOST_AT_ONCE = 4
"""Commands on each side. Most of their time is compiling, which takes one core."""


def check(config: BenchConfig) -> dict[str, Any]:
    """It starts no backend in this process, and runs every part anew in a folder that has some."""
    refuse_idle(config, BenchConfig, {"`check`": ["batch_sizes", "against"]})
    named = [config.cases] if isinstance(config.cases, str) else config.cases
    names = {name.strip().lower() for name in named} or set(PARTS)
    if unknown := names - set(PARTS):
        raise InputError(f"The check has no part {min(unknown)!r}. Choose from {', '.join(PARTS)}.")
    config = replace(config, cases=tuple(name for name in PARTS if name in names))
    out, began = None if config.out is None else Path(config.out), time.monotonic()
    with open_folder(out, "bench", {"check": True, "cases": config.cases}) as folder:
        folder.begin("")
        say(f"Writing to {folder.path}")
        shutil.rmtree(work := folder.path.resolve() / "checks", ignore_errors=True)
        work.mkdir()
        devices, trouble = _devices(work)
        runs = _run_parts(config.cases, devices["platform"], work)
        result = {
            "command": "bench",
            "config": asdict(config),
            "data": {"source": "{devices} × {device}".format(**devices)},  # noqa: RUF001
            "hardware": devices,
            "software": machine.software(),
            "runs": runs,
            "baselines": {},
            "passed": not trouble and all(run["status"] in ("passed", "skipped") for run in runs),
            "notes": _notes(devices["platform"], folder.path),
            "warnings": trouble + [f"{x['name']}: {x['reason']}" for x in runs if x["reason"]],
            "out": folder.path,
            "timing": {"compile_s": 0.0, "total_s": time.monotonic() - began, "resumed_steps": 0},
        }
        result = plain(result)
        result["verdict"] = check_verdict(result)
        write_text(folder.path / "report.txt", check_text(result))
        write_text(folder.path / "report.html", check_page(result))
        write_json(folder.path / "result.json", result)
        return result


def _devices(work: Path) -> tuple[dict[str, Any], list[str]]:
    """What JAX finds, and a warning if it does not start."""
    try:
        return json.loads(python(["-m", machine.__name__], ON_THE_DEVICE, work)), []
    except Failed as error:
        reason, log = error.args
        unknown = {"devices": 0, "device": "unknown device", "platform": "unknown"}
        return unknown, [f"Asking JAX for its devices {reason}: {log.rpartition(chr(10))[2]}"]


def _run_parts(names: tuple[str, ...], platform: str, work: Path) -> list[dict[str, Any]]:
    at_once = min(max(available_cores() // 2, 1), MOST_AT_ONCE)
    with ExitStack() as stack:
        pools = [ThreadPoolExecutor(x) for x in (1 if platform == "tpu" else at_once, at_once)]
        for pool in pools:
            stack.callback(pool.shutdown)
        for pool in pools:  # An interrupt must stop both from starting more before it waits.
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        started = {name: _start(PARTS[name], work / name, *pools) for name in names}
        runs = []
        for name, sides in started.items():
            found = sides if isinstance(sides, dict) else _judge(PARTS[name], *sides)
            blank: dict[str, Any] = {"metrics": {}, "numbers": [], "reason": None, "log": ""}
            runs.append(
                {"name": name, "seed": 0, "hparams": {}, **_about(PARTS[name]), **blank} | found
            )
            say(f"{len(runs)} of {len(names)}, {name}: {found['status']}")
        return runs


def _about(part: Part) -> dict[str, Any]:
    return {"about": part.about, "commands": [f"fmrl {line}" for line in part.commands]}


def _start(
    part: Part, folder: Path, device: ThreadPoolExecutor, cpu: ThreadPoolExecutor
) -> tuple[Future[Outcome], Future[Outcome]] | dict[str, Any]:
    """The two sides under way, or what the part's entry says if it cannot run."""
    if missing := [name for name in part.needs if not _installed(name)]:
        return {"status": "skipped", "reason": f"skipped, as it needs {' and '.join(missing)}."}
    folder.mkdir()
    for name, write in INPUTS.items():
        try:
            if any(f"../{name}" in line for line in part.commands):
                write(folder / name)
        except Exception as error:  # Whatever a broken package raises belongs in the report.
            log = traceback.format_exc().replace(str(Path.home()), "~")
            reason = f"{name} could not be made ({reason_of(error)})."
            return {"status": "failed", "reason": reason, "log": log}
    reference = {line.replace(*part.on_the_cpu): names for line, names in part.commands.items()}
    return (
        device.submit(run_commands, part.commands, ON_THE_DEVICE, folder / "device"),
        cpu.submit(run_commands, reference, ON_THE_CPU, folder / "cpu"),
    )


def _installed(module: str) -> bool:
    """Without importing it, which may be what crashes."""
    package, _, inner = module.partition(".")
    spec = importlib.util.find_spec(package)
    if spec is None or not inner:
        return spec is not None
    return any(Path(place, inner).is_dir() for place in spec.submodule_search_locations or ())


def _judge(part: Part, *sides: Future[Outcome]) -> dict[str, Any]:
    device, cpu = (side.result() for side in sides)
    metrics = {"tolerance": part.tolerance, "seconds": device.seconds}
    if device.failure or cpu.failure:
        where = "both sides" if device.failure and cpu.failure else "the device"
        failed, where = (device, where) if device.failure else (cpu, "the CPU alone")
        reason = f"on {where}, {failed.failure}."
        return {"status": "failed", "metrics": metrics, "reason": reason, "log": failed.log}
    numbers: list[dict[str, Any]] = [
        {"name": name, "device": found, "cpu": cpu.numbers[name]}
        | {"difference": difference(found, cpu.numbers[name])}
        for name, found in device.numbers.items()
    ]
    worst = max(numbers, key=lambda entry: entry["difference"])
    found = {"metrics": metrics | {"difference": worst["difference"]}, "numbers": numbers}
    if worst["difference"] <= part.tolerance:
        return found | {"status": "passed"}
    gap = worst["difference"]
    how = f"differs from the CPU's by {gap:.2%}" if gap < float("inf") else "has no finite match"
    return found | {"status": "differs", "reason": f"{worst['name']} {how}."}


def _notes(platform: str, folder: Path) -> list[str]:
    alone = "JAX found no accelerator, so its CPU devices together were compared with one."
    return [alone] * (platform == "cpu") + [f"To report a bug, attach {folder / 'report.txt'}."]
