"""The results of a sweep's parts as one, and those of its shards."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.sweeps.growth import Growth
from fmrl_jax.commands.sweeps.parts import Part
from fmrl_jax.commands.sweeps.points import Point, names_of
from fmrl_jax.commands.train.report import curve_figures
from fmrl_jax.errors import InputError
from fmrl_jax.reports.summaries import metric_of
from fmrl_jax.reports.sweep_verdict import conclude
from fmrl_jax.reports.verdict import validation_score
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import part_folder, read_config, read_result
from fmrl_jax.runs.stopwatch import Stopwatch


def merge_parts(
    command: str,
    config: Any,
    points: Sequence[Point],
    growth: Growth,
    parts: Sequence[Part],
    spared: Sequence[bool],
    sweep: dict[str, Any],
    stopwatch: Stopwatch,
) -> dict[str, Any]:
    """Write the sweep's own result. ``spared`` says which parts had finished before."""
    folders = [part_folder(config.out, number) for number in range(len(parts))]
    results = [read_result(folder, [command]) for folder in folders]
    kept = {place: index for index, place in enumerate(growth.order)}
    places = [[kept[place] for place in part.places(config.seeds)] for part in parts]
    order = {place: index for index, place in enumerate(sorted(x for one in places for x in one))}
    indices = [[order[place] for place in one] for one in places]
    runs = [
        run
        | {"hparams": run["hparams"] | dict(part.static), "steps": one["config"]["steps"]}
        | {"metric": metric_of(one), "place": place, "part": number, "run_in_part": index}
        for number, (part, one) in enumerate(zip(parts, results, strict=True))
        for index, (run, place) in enumerate(zip(one["runs"], places[number], strict=True))
    ]
    own = {name: getattr(config, name) for name in ("seed", "seeds", "sweep", "shard", "out")}
    sources = ", ".join(dict.fromkeys(one["data"]["source"] for one in results))
    result = {
        "command": command,
        "config": asdict(config) | _common([one["config"] for one in results]) | own,
        "data": _common([one["data"] for one in results]) | {"source": sources},
        "metric": metric_of(results[0]),
        "sweep": sweep,
        "swept": [name for name in names_of(points) if len({x.get(name) for x in points}) > 1],
        "runs": sorted(runs, key=lambda run: run["place"]),
        "parts": [
            {
                "folder": folder.relative_to(config.out),
                "static": dict(part.static),
                "data_digest": read_config(folder)["data_digest"],
                **{name: one[name] for name in ("baselines", "verdict")},
            }
            for folder, part, one in zip(folders, parts, results, strict=True)
        ],
        "selection": sorted(
            (
                row | {"run": index[row["run"]]}
                for one, index in zip(results, indices, strict=True)
                for row in one.get("selection", ())
            ),
            key=lambda row: row["run"],
        ),
        "out": config.out,
    }
    for kind in ("notes", "warnings"):
        result[kind] = list(dict.fromkeys(line for one in results for line in one[kind]))
    if {"task", "sources", "file"}.intersection(result["swept"]):
        result["notes"].append(
            "These scores are raw. To compare across the tasks, give the folder to fmrl report."
        )
    windows = {(one["data"].get("context"), one["config"].get("horizon")) for one in results}
    if command == "fit" and "history" in result["swept"] and len(windows) > 1:
        result["warnings"].append(
            "The groups are scored on different windows, which their history and horizon decide. "
            "Compare their scores with care."
        )
    result = conclude(plain(result))
    if command == "forecast":
        _keep_forecast(result, results, indices, folders)

    resumed = 0
    with (config.out / "metrics.jsonl").open("w", encoding="utf-8") as file:
        for folder, one, index, was_done in zip(folders, results, indices, spared, strict=True):
            reached: dict[str, int] = {}
            for line in _lines(folder):
                reached[line["stage"]] = max(reached.get(line["stage"], 0), line["step"])
                print(json.dumps(line | {"run": index[line["run"]]}), file=file)
            resumed += sum(reached.values()) if was_done else one["timing"]["resumed_steps"]
    return write_result(result, curve_figures(result["summary"]), stopwatch, resumed)


def merge_shards(results: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The results by their folders' names, with the shards of each sweep as one."""
    sweeps: dict[Any, list[str]] = {}
    for name, result in results.items():
        sweep = result.get("sweep", {"shards": 1})
        key = name if sweep["shards"] == 1 else (sweep["id"], sweep["shards"])
        sweeps.setdefault(key, []).append(name)
    merged = {}
    for key, names in sweeps.items():
        label = names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
        shards = {name: results[name] for name in names}
        merged[label] = results[key] if isinstance(key, str) else _join(shards)
    return merged


def _join(shards: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    first, seen = next(iter(shards.values())), dict[int, str]()
    runs, parts = [], list[Any]()
    for name, one in shards.items():
        if (other := seen.setdefault(one["sweep"]["shard"], name)) != name:
            raise InputError(f"{other} and {name} hold the same shard. Leave one out.")
        runs += [run | {"part": run["part"] + len(parts)} for run in one["runs"]]
        parts += one["parts"]
    digests: dict[str, str] = {}
    for part in parts:
        if digests.setdefault(repr(part["static"]), part["data_digest"]) != part["data_digest"]:
            raise InputError(f"The shards {', '.join(shards)} saw different data. Run them anew.")
    count, warnings = first["sweep"]["shards"], []
    if missing := [f"{index}/{count}" for index in range(count) if index not in seen]:
        warnings = [
            f"{len(runs):,} of the sweep's {first['sweep']['runs']:,} runs are here. These "
            f"shards are missing: {', '.join(missing)}."
        ]
    sources = ", ".join(dict.fromkeys(one["data"]["source"] for one in shards.values()))
    whole = {"runs": sorted(runs, key=lambda run: run["place"]), "parts": parts}
    return conclude(first | whole | {"data": {"source": sources}, "missing": warnings})


def _common(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {k: v for k, v in records[0].items() if all(one.get(k) == v for one in records)}


def _lines(folder: Path) -> Iterator[dict[str, Any]]:
    with (folder / "metrics.jsonl").open(encoding="utf-8") as file:
        yield from map(json.loads, file)


def _keep_forecast(
    result: dict[str, Any], results: list[Any], indices: list[list[int]], folders: list[Path]
) -> None:
    """That of the run with the least validation error, if the runs have one problem."""
    offered = {
        indices[number][one["forecast_run"]]: folders[number]
        for number, one in enumerate(results)
        if one["forecast_run"] is not None
    }
    result["forecast_run"] = None
    if offered and sum(row["best"] for row in result["summary"]) == 1:
        best = max(sorted(offered), key=lambda index: validation_score(result["runs"][index]))
        shutil.copyfile(offered[best] / "forecast.csv", Path(result["out"], "forecast.csv"))
        result["forecast_run"] = best
