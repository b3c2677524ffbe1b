"""The last step of a job that has a run folder."""

from pathlib import Path
from typing import Any

from fmrl_jax.errors import as_flags
from fmrl_jax.reports.page import Plot, render_page
from fmrl_jax.reports.sweep_report import runs_csv, sweep_figures
from fmrl_jax.runs.files import write_json, write_text
from fmrl_jax.runs.stopwatch import Stopwatch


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
    page = render_page(result, sweep_figures(result) + plots)
    write_text(Path(result["out"], "report.html"), page)
    write_json(Path(result["out"], "result.json"), result)
    return result
