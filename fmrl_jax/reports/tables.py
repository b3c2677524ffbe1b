"""A result's tables, as rows of text for the terminal and for the page."""

from typing import Any

from fmrl_jax.reports.verdict import swept

COLUMNS = {
    "r2_mean": "R² mean",
    "r2_last": "R² last",
    "mse": "MSE",
    "crps": "CRPS",
    "coverage_90": "In 90%",
    "ks": "KS",
}


def number(value: float | None, decimals: int = 3) -> str:
    if value is None:
        return "n/a"
    return f"{value:.{decimals}f}" if 0.01 <= abs(value) < 1000 or not value else f"{value:.2g}"


def score_table(result: dict[str, Any]) -> list[list[str]]:
    """A header, then each run and each baseline."""
    rows, varied = [["Model", *COLUMNS.values()]], swept(result)
    several_seeds = len({run["seed"] for run in result["runs"]}) > 1
    for run in result["runs"]:
        details = [f"{name} {run['hparams'][name]:g}" for name in varied]
        details += [f"seed {run['seed']}"] * several_seeds
        details += [run["status"]] * (run["status"] != "finished")
        rows.append(
            _row(run["name"] + (f" ({', '.join(details)})" if details else ""), run["metrics"])
        )
    return rows + [_row(name, metrics) for name, metrics in result["baselines"].items()]


def selection_table(result: dict[str, Any]) -> list[list[str]]:
    """A header, then each candidate of each run."""
    return [["Run", "History", "Loss horizon", "Activation", "Validation R²", ""]] + [
        [
            *(str(row[name]) for name in ("run", "history", "loss_horizon", "activation")),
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


def _row(name: str, metrics: dict[str, Any]) -> list[str]:
    return [name, *(number(metrics.get(key)) for key in COLUMNS)]
