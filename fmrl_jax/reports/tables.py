"""The tables that several commands share, as rows of text for the terminal and for the page."""

from statistics import fmean
from typing import Any

from fmrl_jax.reports.numbers import amount, interval_text, number, settings_text
from fmrl_jax.reports.verdict import swept

Table = list[list[str]]
"""A header, and then the rows. An interval is the second line of its cell."""
COLUMNS = {
    "r2_mean": "R² mean",
    "r2_last": "R² last",
    "mse": "MSE",
    "crps": "CRPS",
    "coverage_90": "In 90%",
    "ks": "KS",
}
ROW_COLUMNS = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "mse": "MSE",
    "r2_mean": "R² mean",
    "nll": "NLL",
    "coverage_90": "In 90%",
}
METRICS = {"return": "Return", "estimated_return": "The model's estimate", **ROW_COLUMNS}


def plan_table(plan: dict[str, Any]) -> Table:
    return [["Group", "Runs", "Waves", "Compilations", "Memory, MB", "Disk, MB"]] + [
        [
            settings_text(row["static"]) or "all",
            *(f"{row[name]:,}" for name in ("runs", "waves", "compilations")),
            *(f"{row[name] / 1e6:,.1f}" for name in ("memory_bytes", "disk_bytes")),
        ]
        for row in plan["groups"]
    ]


def summary_table(result: dict[str, Any]) -> Table:
    def ends(interval: list[float] | None) -> str:
        return " to ".join(map(amount, interval or ())) or "n/a"

    robust = any(row.get("iqm") is not None for row in result["summary"])
    kinds = list(dict.fromkeys(row["metric"] for row in result["summary"]))
    header = ["Run", "Seeds", "Steps", " or ".join(METRICS[x] for x in kinds), "95% interval"]
    rows = [header + ["IQM (95%)"] * robust]
    for row in result["summary"]:
        sizes = str(row["seeds"]), f"{row['steps']:,}"
        name = row["name"] + ", best" * (row.get("best", False) and len(result["summary"]) > 1)
        rows.append([name, *sizes, amount(row["mean"]), ends(row["interval"])])
        if robust:
            rows[-1].append(f"{amount(row['iqm'])}\n({ends(row['iqm_interval'])})")
    for name, metrics in result["baselines"].items():
        score = next((metrics[kind] for kind in kinds if kind in metrics), None)
        rows.append([name, "", "", amount(score), "", *[""] * robust])
    tasks = [row.get("task") for row in result["summary"]]
    if len(set(tasks)) > 1:
        column = ["Task", *tasks, *[""] * len(result["baselines"])]
        return [[name, task, *cells] for (name, *cells), task in zip(rows, column, strict=True)]
    return rows


def across_table(across: dict[str, Any]) -> Table:
    """Each method's IQM, and its mean normalised score on each task."""
    return [["Method", "Runs", "IQM", "95% interval", *across["tasks"]]] + [
        [row["name"], f"{row['runs']:,}", f"{row['iqm']:.3f}", interval_text(row["interval"])]
        + [f"{fmean(scores):.3f}" for scores in row["scores"].values()]
        for row in across["methods"]
    ]


def runs_table(result: dict[str, Any], columns: dict[str, str]) -> Table:
    def _row(name: str, metrics: dict[str, Any]) -> list[str]:
        return [name, *((amount if "return" in x else number)(metrics.get(x)) for x in columns)]

    rows, varied = [["Model", *columns.values()]], swept(result)
    several_seeds = len({run["seed"] for run in result["runs"]}) > 1
    for run in result["runs"]:
        details = [settings_text({name: run["hparams"].get(name)}) for name in varied]
        details += [f"seed {run['seed']}"] * several_seeds
        details += [run["status"]] * (run["status"] != "finished")
        rows.append(
            _row(run["name"] + (f" ({', '.join(details)})" if details else ""), run["metrics"])
        )
    # A run may be a baseline itself.
    return rows + [row for one in result["baselines"].items() if (row := _row(*one)) not in rows]


def rows_table(result: dict[str, Any]) -> Table:
    """The scores of predictions for the rows of a table: those that its baselines have."""
    given = {key for row in result["baselines"].values() for key in row}
    return runs_table(result, {key: name for key, name in ROW_COLUMNS.items() if key in given})
