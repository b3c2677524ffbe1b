"""``fmrl report``."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fmrl_jax.commands.common.messages import command
from fmrl_jax.commands.common.sources import as_paths
from fmrl_jax.commands.report.across import across_tasks, read_references
from fmrl_jax.commands.report.config import ReportConfig
from fmrl_jax.commands.report.published import read_published
from fmrl_jax.commands.report.report import report_figures, report_verdict
from fmrl_jax.commands.report.tasks import name_tasks, scores_of
from fmrl_jax.commands.sweeps.merging import merge_shards
from fmrl_jax.errors import InputError
from fmrl_jax.reports.page import render_page
from fmrl_jax.reports.summaries import metric_of, summarise
from fmrl_jax.reports.sweep_report import runs_csv, sweep_figures
from fmrl_jax.reports.tables import across_table, summary_table
from fmrl_jax.reports.verdict import swept
from fmrl_jax.runs.files import check_output, plain, write_text
from fmrl_jax.runs.folder import RESULT, new_folder, read_config, read_result
from fmrl_jax.runs.stopwatch import Stopwatch

_TRAINING = ("train", "imitate", "fit", "forecast", "reward")


@command
def report(config: ReportConfig) -> dict[str, Any]:
    """Write one page that compares run folders, and one table of all their runs.

    Args:
        config: The command's flags.

    Returns:
        The result object, whose ``out`` is the page. For runs on several tasks, ``across_tasks``
        has the normalised scores and what is made of them.
    """
    with Stopwatch() as stopwatch:
        if config.out is not None:
            check_output(Path(config.out), ".html")
            _check_table(Path(config.out).with_suffix(".csv"))
        results = merge_shards(_read(as_paths(config.folders)))
        if not results:
            raise InputError("Name the run folders to compare, as in: fmrl report runs/a runs/b")
        metrics = {metric_of(result): name for name, result in results.items()}
        if len(metrics) > 1:
            kinds = " and ".join(f"{name} by {metric}" for metric, name in metrics.items())
            raise InputError(f"The runs are scored differently: {kinds}. Report them apart.")
        sources = list(dict.fromkeys(result["data"]["source"] for result in results.values()))
        missing = [line for one in results.values() for line in one.get("missing", ())]
        result = {
            "command": "report",
            "config": asdict(config),
            "data": {"source": ", ".join(sources)},
            "metric": next(iter(metrics)),
            "swept": list(dict.fromkeys(name for one in results.values() for name in swept(one))),
            "runs": [run for one in results.values() for run in one["runs"]],
            "baselines": {},
            "notes": [],
            "warnings": missing,
        }
        result = plain(result)
        first, *others = results.values()
        lone_sweep = not others and "parts" in first
        rows = [
            (one, row)
            for name, one in results.items()
            for row in (one["summary"] if lone_sweep else summarise(one, name))
        ]
        _add_tasks(result, list(results.values()), rows, config.references)
        tasks = list(dict.fromkeys(run["task"] for run in result["runs"]))
        if config.published:
            if result["metric"] != "return":
                raise InputError("`published` holds returns, and these runs have none. Omit it.")
            curves, absent = read_published(as_paths(config.published), tasks)
            result |= {"published": plain(curves), "warnings": result["warnings"] + absent}
        one_task = len(tasks) == 1
        if lone_sweep:
            result["baselines"] = first["baselines"]
        own_verdict = lone_sweep and "across_tasks" not in result
        result["verdict"] = first["verdict"] if own_verdict else report_verdict(result)
        out = Path(config.out or new_folder("report") / "report.html")
        result |= {"out": str(out), "timing": stopwatch.timing() | {"resumed_steps": 0}}
        out.parent.mkdir(parents=True, exist_ok=True)
        write_text(out.with_suffix(".csv"), runs_csv(result))
        plots = (sweep_figures(first) if one_task and not others else []) + report_figures(result)
        tables = [across_table(result["across_tasks"])] if "across_tasks" in result else []
        tables.append(summary_table(result))
        write_text(out, render_page(result, plots, tables[0], raw=tables[-1]))
        return result


def _add_tasks(
    result: dict[str, Any],
    results: list[dict[str, Any]],
    rows: list[tuple[dict[str, Any], dict[str, Any]]],
    references: Sequence[str],
) -> None:
    """Name the task of each run and of each row of the summary, and compare across several."""
    tasks = name_tasks([(one, run["hparams"]) for one in results for run in one["runs"]])
    for run, task in zip(result["runs"], tasks, strict=True):
        run["task"] = task
    named = name_tasks([(one, _shared(one) | row["setting"]) for one, row in rows])
    result["summary"] = [row | {"task": task} for (_, row), task in zip(rows, named, strict=True)]
    given = read_references(references, dict.fromkeys(tasks))
    if len(set(tasks)) == 1:
        if given:
            raise InputError(f"All runs are on {tasks[0]}, so `references` has no use. Omit it.")
        return
    across, warnings = across_tasks(scores_of(results, tasks), given)
    result["warnings"] += warnings
    if across is not None:
        result["across_tasks"] = across


def _shared(result: dict[str, Any]) -> dict[str, Any]:
    """The values that a sweep gives all its runs."""
    return {k: v for k, v in result["runs"][0]["hparams"].items() if k not in swept(result)}


def _read(folders: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each run says where ``load`` finds it. A shard that has yet to finish counts as absent."""

    def pending(folder: Path) -> bool:
        return bool(read_config(folder)["config"].get("shard")) and not (folder / RESULT).exists()

    results = {}
    for name in [name for name in folders if not pending(Path(name))] or folders:
        results[name] = read_result(Path(name), _TRAINING)
        for index, run in enumerate(results[name]["runs"]):
            run |= {"folder": name, "run_in_folder": index}
    return results


def _check_table(path: Path) -> None:
    """A page named like the user's data must not cost them that file."""
    check_output(path, ".csv")
    if path.exists():
        with path.open("rb") as file:
            if not file.readline().startswith(b"run,folder,"):
                raise InputError(f"The table of runs would overwrite {path}. Change --out.")
