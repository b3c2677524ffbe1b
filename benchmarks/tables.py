"""The rows of a study as a Markdown table, and its figure as a file."""

from pathlib import Path
from typing import Any

FOLDER = Path("runs", "benchmarks")


def show(result: dict[str, Any]) -> str:
    rows = result["rows"]
    keys = [key for key, value in rows[0].items() if not isinstance(value, list | dict)]
    cells = [[row.get(key, "") for key in keys] for row in rows]
    lines = [keys, ["---"] * len(keys), *cells]
    table = "\n".join(
        f"| {' | '.join(f'{x:.4g}' if isinstance(x, float) else str(x) for x in line)} |"
        for line in lines
    )
    return table + (f"\nFigure: {result['figure']}" if "figure" in result else "")


def save_figure(figure: Any, name: str) -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    figure.savefig(path := FOLDER / f"{name}.png", dpi=130)
    return path
