"""The last step of a job that has a run folder."""

import importlib.util
from pathlib import Path
from typing import Any, Protocol

from fmrl_jax.capabilities import follows
from fmrl_jax.errors import as_flags
from fmrl_jax.reports.page import Plot, render_page
from fmrl_jax.reports.sweep_report import runs_csv, sweep_figures
from fmrl_jax.reports.tables import Table, plan_table, summary_table
from fmrl_jax.runs.files import write_json, write_text
from fmrl_jax.runs.stopwatch import Stopwatch


class ListsCandidates(Protocol):
    """The ``report.py`` of a command that chooses among candidates."""

    def selection_table(self, result: dict[str, Any]) -> Table: ...


class MakesRemarks(Protocol):
    """The ``report.py`` of a command whose runs have more to say than their table holds."""

    def remarks(self, result: dict[str, Any]) -> list[str]: ...


def write_result(
    result: dict[str, Any],
    plots: list[Plot],
    stopwatch: Stopwatch,
    resumed_steps: int,
    **counts: int,
) -> dict[str, Any]:
    """Add the timing, and write the table, the report and then the result, which marks the end."""
    for kind in result.keys() & {"notes", "warnings"}:
        result[kind] = [as_flags(line, result["config"]) for line in result[kind]]
    result["timing"] = stopwatch.timing() | {"resumed_steps": resumed_steps} | counts
    write_text(Path(result["out"], "runs.csv"), runs_csv(result))
    extras: dict[str, Any] = {"remarks": remarks(result)}
    if "parts" not in result and follows(report := _report_of(result), ListsCandidates):
        extras["selection"] = report.selection_table(result)
    page = render_page(result, sweep_figures(result) + plots, score_table(result), **extras)
    write_text(Path(result["out"], "report.html"), page)
    write_json(Path(result["out"], "result.json"), result)
    return result


def score_table(result: dict[str, Any]) -> Table:
    """That of a dry run, of seeds taken together, or else the command's own."""
    if "plan" in result:
        return plan_table(result["plan"])
    return summary_table(result) if "summary" in result else _report_of(result).score_table(result)


def remarks(result: dict[str, Any]) -> list[str]:
    report = _report_of(result)
    return report.remarks(result) if follows(report, MakesRemarks) else []


def _report_of(result: dict[str, Any]) -> Any:
    """The command's ``report.py``, or None if it has none."""
    name = f"fmrl_jax.commands.{result['command']}.report"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None
