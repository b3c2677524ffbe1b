"""A result's tables, as rows of text for the terminal and for the page."""

from typing import Any

from fmrl_jax.reports.numbers import amount, number, settings_text
from fmrl_jax.reports.verdict import swept

COLUMNS = {
    "r2_mean": "R² mean",
    "r2_last": "R² last",
    "mse": "MSE",
    "crps": "CRPS",
    "coverage_90": "In 90%",
    "ks": "KS",
}
FORECAST_COLUMNS = {
    "mse": "MSE",
    "mae": "MAE",
    "crps": "CRPS",
    "coverage_90": "In 90%",
    "ks": "KS",
    "ece": "ECE",
}
ROW_COLUMNS = {
    "accuracy": "Accuracy",
    "auc": "AUC",
    "mse": "MSE",
    "r2_mean": "R² mean",
    "nll": "NLL",
    "coverage_90": "In 90%",
}
ROBUSTNESS_COLUMNS = {
    "return": "Return",
    "impact": "Impact",
    "greatest_q": "Greatest Q",
    "discounted_return": "Discounted",
}
METRICS = {"return": "Return", "estimated_return": "The model's estimate", **ROW_COLUMNS}


def score_table(result: dict[str, Any], intervals: bool = False) -> list[list[str]]:
    """A header, then each run and each baseline. An interval is its cell's second line."""
    if result["command"] == "compare":
        return _leaderboard(result, intervals)
    if "plan" in result:
        return _plan(result["plan"])
    if "summary" in result:
        return _summaries(result)
    if result["command"] == "robustness":
        return _scores(result, ROBUSTNESS_COLUMNS)
    if result["command"] == "forecast":
        return _scores(result, FORECAST_COLUMNS)
    if result["command"] in ("reward", "finetune"):
        given = {key for row in result["baselines"].values() for key in row}
        return _scores(result, {key: name for key, name in ROW_COLUMNS.items() if key in given})
    return _returns(result) if result["command"] == "evaluate" else _scores(result, COLUMNS)


def _leaderboard(result: dict[str, Any], intervals: bool) -> list[list[str]]:
    def cell(row: dict[str, Any], key: str) -> str:
        ends = row["intervals"][key] if intervals else None
        return number(row["metrics"][key]) + (
            f"\n({' to '.join(map(number, ends))})" if ends else ""
        )

    keys = ("mse", "r2_mean", "crps", "coverage_90", "ks")
    rows = [["Model", *(COLUMNS[key] for key in keys), "Seconds"]]
    for row in result["ranking"]:
        rows.append(
            [row["name"], *(cell(row, key) for key in keys), f"{row['metrics']['seconds']:,.1f}"]
        )
    failed = [run["name"] for run in result["runs"] if run["status"] != "finished"]
    return rows + [[f"{name} (diverged)", *["n/a"] * (len(keys) + 1)] for name in failed]


def _plan(plan: dict[str, Any]) -> list[list[str]]:
    return [["Group", "Runs", "Waves", "Compilations", "Memory, MB", "Disk, MB"]] + [
        [
            settings_text(row["static"]) or "all",
            *(f"{row[name]:,}" for name in ("runs", "waves", "compilations")),
            *(f"{row[name] / 1e6:,.1f}" for name in ("memory_bytes", "disk_bytes")),
        ]
        for row in plan["groups"]
    ]


def _returns(result: dict[str, Any]) -> list[list[str]]:
    rows = [["Model", "Estimate", "90% interval", "Recorded", "Error", "In 90%"]]
    named = [(run["name"], run["metrics"]) for run in result["runs"]]
    for name, metrics in [*named, *result["baselines"].items()]:
        ends = [amount(metrics.get(f"estimated_return_{end}")) for end in ("lower", "upper")]
        error = metrics.get("relative_error")
        rows.append(
            [
                name,
                amount(metrics.get("estimated_return")),
                " to ".join(ends) if metrics else "n/a",
                amount(metrics.get("recorded_return")),
                "n/a" if error is None else f"{error:.2%}",
                number(metrics.get("coverage_90"), 2),
            ]
        )
    return rows


def _summaries(result: dict[str, Any]) -> list[list[str]]:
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
    return rows


def _scores(result: dict[str, Any], columns: dict[str, str]) -> list[list[str]]:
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


def selection_table(result: dict[str, Any]) -> list[list[str]]:
    """A header, then each candidate of each run."""
    if result["command"] == "forecast":
        return [["Candidate", "Run", "Validation MSE", "Gain", ""]] + [
            [
                row["name"],
                str(row["run"]),
                number(row["validation_mse"], 4),
                "n/a" if row["gain"] is None else f"{row['gain']:.1%}",
                "chosen" if row["chosen"] else "clear" * row["clear"],
            ]
            for row in result["selection"]
        ]
    return [["Run", "Network", "History", "Loss horizon", "Activation", "Validation R²", ""]] + [
        [
            str(row["run"]),
            row.get("network", "mlp"),
            *(str(row[name] or "") for name in ("history", "loss_horizon", "activation")),
            number(row["validation_r2_mean"], 4),
            "chosen" * row["chosen"],
        ]
        for row in result["selection"]
    ]


def remarks(result: dict[str, Any]) -> list[str]:
    """Sentences on the runs that their table has no column for."""
    lines = []
    for index, run in enumerate(result["runs"]):
        which = f"Run {index}: " if len(result["runs"]) > 1 else ""
        if spread := run.get("cross_validation"):
            lines.append(
                f"{which}Trained on each of {len(spread['r2_by_fold'])} folds, the test R² is "
                f"{number(spread['r2_mean'])} ± {number(spread['r2_std'])}."
            )
        if len(weights := run.get("implied_weights", ())) > 1:
            lines.append(
                f"{which}The learned variances weigh the loss's first step by {number(weights[0])} "
                f"and its last by {number(weights[-1])}."
            )
    return lines
