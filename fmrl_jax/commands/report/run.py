"""``fmrl report``."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fmrl_jax.commands.common.messages import command
from fmrl_jax.commands.common.sources import as_paths
from fmrl_jax.commands.report.config import ReportConfig
from fmrl_jax.commands.report.report import report_verdict
from fmrl_jax.commands.sweeps.merging import merge_shards
from fmrl_jax.commands.train.report import curve_figures
from fmrl_jax.errors import InputError
from fmrl_jax.reports.page import render_page
from fmrl_jax.reports.summaries import metric_of, summarise
from fmrl_jax.reports.sweep_report import runs_csv, sweep_figures
from fmrl_jax.reports.tables import summary_table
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
        The result object, whose ``out`` is the page.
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
            "warnings": ["The runs are on different tasks or data."] * (len(sources) > 1) + missing,
        }
        result = plain(result)
        first, *others = results.values()
        figures = [] if others else sweep_figures(first)
        if not others and "parts" in first:
            result |= {name: first[name] for name in ("summary", "baselines", "verdict")}
        else:
            result["summary"] = [x for name, one in results.items() for x in summarise(one, name)]
            result["verdict"] = report_verdict(result)
        out = Path(config.out or new_folder("report") / "report.html")
        result |= {"out": str(out), "timing": stopwatch.timing() | {"resumed_steps": 0}}
        out.parent.mkdir(parents=True, exist_ok=True)
        write_text(out.with_suffix(".csv"), runs_csv(result))
        plots = figures + curve_figures(result["summary"])
        write_text(out, render_page(result, plots, summary_table(result)))
        return result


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
