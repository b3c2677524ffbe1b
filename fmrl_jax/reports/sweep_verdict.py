"""What a sweep in parts comes to: the best setting for each problem, beside its baselines."""

from collections import Counter
from typing import Any

import numpy as np

from fmrl_jax.reports.numbers import amount, metric_words, settings_text
from fmrl_jax.reports.summaries import summarise
from fmrl_jax.reports.verdict import best_setting
from fmrl_jax.runs.files import flat_metrics
from fmrl_jax.settings import TASK_SETTINGS

_DATA = (
    *("sources", "task", "file", "data", "demos", "test"),
    *(*TASK_SETTINGS, "episodes", "dt", "stream"),
)
_SCORING = ("data_seed", "split", "target", "observations", "reward_fn", "done_fn", "missing")
_MODEL = ("members", "model_hidden", "activation", "history", "loss_horizon", "beta", "weights")
_FITTING = ("loss", "rollout", "model_steps", "model_batch_size", "model_learning_rate")
MOST_TOLD = 6


def conclude(result: dict[str, Any]) -> dict[str, Any]:
    """The result with its summary, baselines and verdict.

    Values that change the data or the score make problems of their own, and nothing is chosen
    across them. Nor is it across algorithms, which are validated in different ways.
    """
    summary, problems = summarise(result), dict[str, dict[Any, list[Any]]]()
    for row in summary:
        problem = settings_text(_split(result, row)[0])
        problems.setdefault(problem, {}).setdefault(row["setting"].get("algorithm"), []).append(row)
        row["best"] = False
    baselines, sentences = dict[str, Any](), []
    for problem, algorithms in problems.items():
        opening = f"With {problem}, " if problem else ""
        finished = [[row for row in rows if row["seeds"]] for rows in algorithms.values()]
        if not (chosen := [best_setting(rows) for rows in finished if rows]):
            sentences.append(f"{opening}every run diverged.")
            continue
        for row in chosen:
            row["best"] = True
        theirs = _baselines(result, [index for row in chosen for index in row["runs"]])
        baselines |= {name + f" ({problem})" * bool(problem): x for name, x in theirs.items()}
        tried, metric = max(map(len, algorithms.values())), chosen[0]["metric"]
        if None in algorithms:
            choice = (
                f"the best on validation data is {settings_text(_split(result, chosen[0])[1])}: "
            )
            ours = amount(chosen[0]["mean"])
        else:
            choice = "by each algorithm's best setting on validation data, "
            ranked = sorted(chosen, key=lambda row: -row["mean"])
            ours = ", ".join(f"{amount(x['mean'])} for {x['setting']['algorithm']}" for x in ranked)
        interval = chosen[0]["interval"] if len(chosen) == 1 else None
        sentences.append(opening + choice * (tried > 1) + _against(ours, interval, theirs, metric))
    told = [text[0].upper() + text[1:] for text in sentences]
    if len(told) > MOST_TOLD:
        told[MOST_TOLD:] = [f"The table marks the best for {len(told) - MOST_TOLD:,} more."]
    return result | {"summary": summary, "baselines": baselines, "verdict": " ".join(told)}


def _split(result: dict[str, Any], row: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A row's swept values: those that make its problem, and those that may be chosen."""
    apart = (*_DATA, *_SCORING, *["horizon"] * (result["command"] in ("fit", "forecast")))
    if (setting := row["setting"]).get("algorithm", result["config"].get("algorithm")) == "offline":
        # Each is validated in its own model, where the most hopeful model would win.
        apart += (*_MODEL, *_FITTING, "weight_decay")
    problem = {name: value for name, value in setting.items() if name in apart}
    return problem, {name: value for name, value in setting.items() if name not in apart}


def _baselines(result: dict[str, Any], runs: list[int]) -> dict[str, Any]:
    """The mean of those of the parts that hold these runs."""
    counts = Counter(result["runs"][index]["part"] for index in runs)
    gathered: dict[str, dict[str, list[Any]]] = {}
    for part, count in counts.items():
        for name, metrics in result["parts"][part]["baselines"].items():
            for key, value in flat_metrics(metrics).items():
                if value is not None and not isinstance(value, list):
                    gathered.setdefault(name, {}).setdefault(key, []).extend([value] * count)
    return {
        name: {key: float(np.mean(values)) for key, values in metrics.items()}
        for name, metrics in gathered.items()
    }


def _against(
    ours: str, interval: list[float] | None, baselines: dict[str, Any], metric: str
) -> str:
    text = f"the test {metric_words(metric)} is {ours}"
    if scores := {name: row[metric] for name, row in baselines.items() if metric in row}:
        rival = (min if metric == "mse" else max)(scores, key=lambda name: scores[name])
        text += f", against {amount(scores[rival])} for {rival}, the best baseline"
        text += ", which is a tie" * bool(interval and interval[0] <= scores[rival] <= interval[1])
    return text + "."
