"""The rows of a study as a Markdown table."""

from typing import Any


def show(result: dict[str, Any]) -> str:
    rows = result["rows"]
    keys = [key for key, value in rows[0].items() if not isinstance(value, list | dict)]
    cells = [[row.get(key, "") for key in keys] for row in rows]
    lines = [keys, ["---"] * len(keys), *cells]
    return "\n".join(
        f"| {' | '.join(f'{x:.4g}' if isinstance(x, float) else str(x) for x in line)} |"
        for line in lines
    )
