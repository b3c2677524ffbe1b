"""``fmrl bench``."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fmrl_jax.backend.memory import check_memory
from fmrl_jax.commands.bench.check.run import check
from fmrl_jax.commands.bench.config import BenchConfig
from fmrl_jax.commands.bench.device import hardware, matrix_peak
from fmrl_jax.commands.bench.measuring import measure
from fmrl_jax.commands.bench.report import bench_page, bench_verdict, machine
from fmrl_jax.commands.bench.workloads import CASES
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.errors import InputError
from fmrl_jax.reports.numbers import counted
from fmrl_jax.runs.files import plain, write_json, write_text
from fmrl_jax.runs.folder import open_folder, read_result
from fmrl_jax.runs.ledger import Ledger
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings

BATCH_SIZES = (64, 256, 1024)
MOST_BATCH_SIZES = 64
UNSTEADY = 0.25
"""Rounds that differ by more than this share of their median get a warning."""


@dataclass(frozen=True)
class _Saved:
    machine: str
    throughputs: dict[tuple[str, int], float]
    """By case and batch size."""


@command
def bench(config: BenchConfig) -> dict[str, Any]:
    """Measure each case at each batch size, or check each kind of job, and write a run folder.

    To time a cold start it calls ``jax.clear_caches``, so the caller's programs compile again.

    Args:
        config: The command's flags.

    Returns:
        The result object, with a run for each case and batch size, or for each part of the check.
        The check's also says whether it has ``passed``.
    """
    check_settings(config)
    if config.check:
        return check(config)
    out = None if config.out is None else Path(config.out)
    saved = None if config.against is None else _read_saved(Path(config.against), out)
    config, devices = _completed(config, saved), hardware()
    sizes = config.batch_sizes
    settings = {"cases": config.cases, "batch_sizes": sizes, "hardware": devices}
    with Stopwatch() as stopwatch, open_folder(out, "bench", settings) as folder:
        folder.begin("")
        announce(config, [], [], folder.path)
        ledger = Ledger(folder.path, checkpoint_every=0)
        (peak,) = ledger.run("peak", "The matrix peak", 1, _peak)["flops_per_s"]
        runs = []
        for name in config.cases:
            found = ledger.run(name, f"Timing {name}", len(sizes), partial(_measure, name, sizes))
            for at, size in enumerate(sizes):
                row = {key: values[at] for key, values in found.items()}
                runs.append(_entry(name, size, row, peak, saved))
        resumed = max(ledger.resumed_items - 1, 0)  # The first item is the peak.
        result = {
            "command": "bench",
            "config": asdict(config),
            "data": {"source": machine(devices)},
            "hardware": devices,
            "peak_gflops": peak / 1e9,
            "cases": {x: {"step": CASES[x].step, "unit": CASES[x].unit} for x in config.cases},
            "runs": runs,
            "baselines": {},
            "notes": _notes(resumed, saved),
            "warnings": _warnings(runs),
            "out": folder.path,
            "timing": stopwatch.timing() | {"resumed_steps": 0, "resumed_items": resumed},
        }
        result = plain(result)
        result["verdict"] = bench_verdict(result)
        write_text(folder.path / "report.html", bench_page(result))
        write_json(folder.path / "result.json", result)
        return result


def _read_saved(path: Path, out: Path | None) -> _Saved:
    if out is not None and path.resolve() in (out.resolve(), out.resolve() / "result.json"):
        raise InputError(f"--against names the result in --out, {out}. Give --out a new folder.")
    remedy = "Give --against a run folder of bench, or its JSON."
    result = read_result(path, ["bench"]) if path.is_dir() else None
    try:
        result = json.loads(path.read_bytes()) if result is None else result
        throughputs = {
            (run["name"], int(run["hparams"]["batch_size"])): float(run["metrics"]["throughput"])
            for run in result["runs"]
        }
        if not throughputs or not all(0 < x < math.inf for x in throughputs.values()):
            raise ValueError
        return _Saved(machine(result["hardware"]), throughputs)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). {remedy}") from error
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is damaged, or no result of bench. {remedy}") from error


def _completed(config: BenchConfig, saved: _Saved | None) -> BenchConfig:
    """The config with its defaults filled in, once it is known to fit."""
    named = [config.cases] if isinstance(config.cases, str) else config.cases
    names = {name.strip().lower() for name in named}
    if unknown := names - set(CASES):
        raise InputError(f"There is no case {min(unknown)!r}. Choose from {', '.join(CASES)}.")
    earlier = saved.throughputs if saved else {}
    names = names or {name for name, _ in earlier} or set(CASES)
    cases = tuple(name for name in CASES if name in names)
    sizes = sorted({*config.batch_sizes} or {size for _, size in earlier} or BATCH_SIZES)
    if saved and not any((name, size) in earlier for name in cases for size in sizes):
        raise InputError(
            f"{config.against} has none of these cases at these batch sizes. Leave both out to "
            "repeat its own."
        )
    if len(sizes) > MOST_BATCH_SIZES:
        raise InputError(
            f"That makes {len(sizes):,} batch sizes; the limit is {MOST_BATCH_SIZES}. Give fewer."
        )
    check_settings(config := replace(config, cases=cases, batch_sizes=tuple(sizes)))
    largest = max(cases, key=lambda name: CASES[name].bytes_each)
    check_memory(
        f"smaller --batch-sizes for {largest}", shared=CASES[largest].bytes_each * sizes[-1]
    )
    return config


def _peak(_: int) -> Mapping[str, Any]:
    return {"flops_per_s": matrix_peak()}


def _measure(name: str, sizes: tuple[int, ...], at: int) -> Mapping[str, Any]:
    return {"batch_size": sizes[at]} | measure(CASES[name].build(sizes[at]))


def _entry(
    name: str, size: int, found: dict[str, Any], peak: float, saved: _Saved | None
) -> dict[str, Any]:
    metrics = {key: found[key] for key in ("compile_s", "step_s", "spread", "peak_memory_bytes")}
    metrics["throughput"] = size / found["step_s"]
    metrics["fraction_of_peak"] = found["flops"] / found["step_s"] / peak
    if saved:
        metrics["speedup"] = metrics["throughput"] / saved.throughputs.get((name, size), math.nan)
    hparams = {"batch_size": size}
    return {"name": name, "seed": 0, "hparams": hparams, "status": "finished", "metrics": metrics}


def _notes(resumed: int, saved: _Saved | None) -> list[str]:
    notes = [f"The saved result is from {saved.machine}."] if saved else []
    if resumed > 0:
        kept = counted(resumed, "measurement")
        notes.append(f"This folder already held {kept}. To measure anew, give another --out.")
    return notes


def _warnings(runs: list[dict[str, Any]]) -> list[str]:
    names = dict.fromkeys(run["name"] for run in runs if run["metrics"]["spread"] > UNSTEADY)
    text = f"The rounds of {', '.join(names)} differ by over {UNSTEADY:.0%}. Is the machine busy?"
    return [text] * bool(names)
