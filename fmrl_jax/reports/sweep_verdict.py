"""What a sweep in parts comes to: the best setting for each problem, beside its baselines."""

from collections import Counter
from typing import Any

import numpy as np

from fmrl_jax.reports.numbers import amount, metric_words, settings_text
from fmrl_jax.reports.summaries import summarise
from fmrl_jax.reports.verdict import best_setting

_DATA = ("sources", "task", "file", "data", "demos", "test", "noise", "physics", "episodes", "dt")
_SCORING = ("data_seed", "split", "target", "observations", "reward_fn", "done_fn", "missing")
_MODEL = ("members", "model_hidden", "activation", "history", "loss_horizon", "beta", "weights")
_FITTING = ("loss", "rollout", "model_steps", "model_batch_size", "model_learning_rate")
MOST_TOLD = 6


def conclude(result: dict[str, Any]) -> dict[str, Any]:
    """The result with its summary, baselines and verdict.

    Values that change the data or the score make problems of their own, and nothing is chosen
    across them.
    """
    apart = (*_DATA, *_SCORING, *["horizon"] * (result["command"] in ("fit", "forecast")))
    if result["config"].get("algorithm") == "offline":
        # Each is validated in its own model, where the most hopeful model would win.
        apart += (*_MODEL, *_FITTING, "weight_decay")
    summary, problems = summarise(result), dict[str, list[Any]]()
    for row in summary:
        problem = settings_text({k: v for k, v in row["setting"].items() if k in apart})
        problems.setdefault(problem, []).append(row)
        row["best"] = False
    baselines, sentences = dict[str, Any](), []
    for problem, rows in problems.items():
        opening = f"With {problem}, " if problem else ""
        if not (finished := [row for row in rows if row["seeds"]]):
            sentences.append(f"{opening}every run diverged.")
            continue
        best = best_setting(finished)
        best["best"], theirs = True, _baselines(result, best["runs"])
        baselines |= {name + f" ({problem})" * bool(problem): x for name, x in theirs.items()}
        chosen = settings_text({k: v for k, v in best["setting"].items() if k not in apart})
        choice = f"the best on validation data is {chosen}: " * (len(rows) > 1)
        sentences.append(opening + choice + _against(best["mean"], theirs, best["metric"]))
    told = [text[0].upper() + text[1:] for text in sentences]
    if len(told) > MOST_TOLD:
        told[MOST_TOLD:] = [f"The table marks the best for {len(told) - MOST_TOLD:,} more."]
    return result | {"summary": summary, "baselines": baselines, "verdict": " ".join(told)}


def _baselines(result: dict[str, Any], runs: list[int]) -> dict[str, Any]:
    """The mean of those of the parts that hold these runs."""
    counts = Counter(result["runs"][index]["part"] for index in runs)
    gathered: dict[str, dict[str, list[Any]]] = {}
    for part, count in counts.items():
        for name, metrics in result["parts"][part]["baselines"].items():
            for key, value in metrics.items():
                if value is not None and not isinstance(value, list):
                    gathered.setdefault(name, {}).setdefault(key, []).extend([value] * count)
    return {
        name: {key: float(np.mean(values)) for key, values in metrics.items()}
        for name, metrics in gathered.items()
    }


def _against(ours: float, baselines: dict[str, Any], metric: str) -> str:
    text = f"the test {metric_words(metric)} is {amount(ours)}"
    if scores := {name: row[metric] for name, row in baselines.items() if metric in row}:
        rival = (min if metric == "mse" else max)(scores, key=lambda name: scores[name])
        text += f", against {amount(scores[rival])} for {rival}, the best baseline"
    return text + "."
