"""A result on the terminal."""

import sys
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from fmrl_jax.commands.common.results import remarks, score_table
from fmrl_jax.reports.tables import across_table

UNLIMITED = 1_000_000
"""The width of a pipe or a file."""


def print_result(result: dict[str, Any]) -> None:
    width = None if sys.stdout.isatty() else UNLIMITED
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)
    lines = remarks(result)
    if result["command"] == "bench":
        console.print(_table(*score_table(result), padding=(0, 0, 0, 1)), soft_wrap=False)
        lines = [*result["notes"], *result["warnings"]]
    elif result["baselines"] or "summary" in result or "plan" in result:
        table = score_table(result)
        if result["command"] == "compare":  # Its intervals are left to the page.
            table = [[cell.partition("\n")[0] for cell in row] for row in table]
        console.print(_table(*table), soft_wrap=False)
    if "across_tasks" in result:
        console.print(_table(*across_table(result["across_tasks"])), soft_wrap=False)
    if result["command"] == "report":
        lines = result["warnings"]
    console.print(result["verdict"], style="bold")
    for line in lines:
        console.print(line)
    if "plan" in result:
        return
    out = Path(result["out"])
    if result.get("forecast_run") is not None:
        console.print(f"Forecast: {out / 'forecast.csv'}")
    if (out / "adapter").is_dir():
        console.print(f"Adapter: {out / 'adapter'}")
    written = " and ".join(result.get("files", [str(out)]))
    console.print(f"Report: {out / 'report.html'}" if out.is_dir() else f"Wrote {written}")


def _table(header: list[str], *rows: list[str], **style: Any) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, **style)
    for index, title in enumerate(header):
        side: Any = "right" if index else "left"
        table.add_column(title, justify=side, no_wrap=bool(index), overflow="fold")
    for row in rows:
        # A program that reads the table expects a line for each row.
        table.add_row(*(row if sys.stdout.isatty() else (cell.replace("\n", " ") for cell in row)))
    return table
