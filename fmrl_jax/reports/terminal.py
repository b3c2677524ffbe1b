"""A result on the terminal."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from fmrl_jax.reports.tables import remarks, score_table


def print_result(result: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if result["baselines"] or "summary" in result:
        header, *rows = score_table(result)
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for index, title in enumerate(header):
            side: Any = "right" if index else "left"
            table.add_column(title, justify=side, no_wrap=bool(index), overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.print(table, soft_wrap=False)
    console.print(result["verdict"], style="bold")
    for line in remarks(result):
        console.print(line)
    out = Path(result["out"])
    if result.get("forecast_run") is not None:
        console.print(f"Forecast: {out / 'forecast.csv'}")
    if (out / "adapter").is_dir():
        console.print(f"Adapter: {out / 'adapter'}")
    console.print(f"Report: {out / 'report.html'}" if out.is_dir() else f"Wrote {out}")
