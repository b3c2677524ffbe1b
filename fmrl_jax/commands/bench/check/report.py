"""The verdict and the table of the check, as a page and as plain text."""

from typing import Any

from fmrl_jax.reports.numbers import counted
from fmrl_jax.reports.page import render_page
from fmrl_jax.reports.tables import Table

SHOWN = 4
"""Of the values under one name. The result has them all."""


def check_verdict(result: dict[str, Any]) -> str:
    def having(*statuses: str) -> list[str]:
        return [run["name"] for run in result["runs"] if run["status"] in statuses]

    ran, bad, source = (
        having("passed", "differs", "failed"),
        having("differs", "failed"),
        result["data"]["source"],
    )
    skipped = f" Skipped: {', '.join(having('skipped'))}." * bool(having("skipped"))
    if not ran:
        return f"Nothing was checked on {source}.{skipped}"
    if bad:
        share = f"{len(bad)} of {counted(len(ran), 'part')}"
        return f"On {source}, {share} did not pass: {', '.join(bad)}.{skipped}"
    return f"On {source}, {counted(len(ran), 'part')} ran and gave the CPU's numbers.{skipped}"


def check_table(result: dict[str, Any]) -> Table:
    """A header, then each part."""
    cells = {"difference": "{:.1e}", "tolerance": "{:.0e}", "seconds": "{:.0f} s"}
    return [["Part", "Result", "Difference", "Limit", "Time"]] + [
        [run["name"], run["status"]]
        + ["" if (x := run["metrics"].get(key)) is None else cells[key].format(x) for key in cells]
        for run in result["runs"]
    ]


def check_page(result: dict[str, Any]) -> str:
    details = {run["name"]: _details(run) for run in result["runs"]}
    # With an empty summary, no row is bold.
    return render_page(
        result | {"summary": []}, [], check_table(result), details=details, facts=_facts(result)
    )


def check_text(result: dict[str, Any]) -> str:
    """All that a bug report needs."""
    table = check_table(result)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    blocks = [
        ["fmrl bench --check", result["verdict"], *result["warnings"]],
        ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table],
        [f"{name}: {value}" for name, value in _facts(result).items()],
        *([f"== {run['name']}: {run['status']}", _details(run)] for run in result["runs"]),
    ]
    return "\n\n".join(map("\n".join, blocks)) + "\n"


def _facts(result: dict[str, Any]) -> dict[str, Any]:
    return result["hardware"] | result["software"]


def _details(run: dict[str, Any]) -> str:
    def values(numbers: list[float | None]) -> str:
        shown = ["not finite" if x is None else f"{x:.6g}" for x in numbers[:SHOWN]]
        return " ".join(shown + ["..."] * (len(numbers) > SHOWN))

    lines = [f"{run['about']}.", *(f"$ {line}" for line in run["commands"])]
    for entry in run["numbers"]:
        lines.append(f"{entry['name']}: {values(entry['device'])} (CPU: {values(entry['cpu'])})")
    return "\n".join([*lines, *filter(None, (run["reason"], run["log"]))])
