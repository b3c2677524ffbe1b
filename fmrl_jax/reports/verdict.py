"""What a result comes to, in plain words."""

import math
from statistics import fmean
from typing import Any

from fmrl_jax.reports.numbers import amount, counted, metric_words, number

TIE = 0.001
"""R² closer than this is a tie."""
_DECIDING = {
    "validation_return": 1,
    "validation_accuracy": 1,
    "validation_nll": -1,
    "validation_mse": -1,
    "validation_r2_mean": 1,
}
"""The first of these that a run has decides, with this sign."""


def validation_score(run: dict[str, Any]) -> float:
    """What a setting is chosen by, in any command. Higher is better, and none is the worst."""
    name = next((name for name in _DECIDING if name in run), None)
    if name is None or run[name] is None or math.isnan(run[name]):
        return -math.inf
    return _DECIDING[name] * run[name]


def best_runs(runs: list[dict[str, Any]]) -> list[int]:
    """The finished seeds of the setting that did best on validation data."""
    groups: dict[str, list[int]] = {}
    for index, run in enumerate(runs):
        if run["status"] == "finished":
            groups.setdefault(repr(run["hparams"]), []).append(index)
    scores = list(map(validation_score, runs))
    return max(groups.values(), key=lambda group: fmean(scores[i] for i in group), default=[])


def fit_verdict(result: dict[str, Any]) -> str:
    runs = [result["runs"][index] for index in best_runs(result["runs"])]
    if not runs:
        return "Training diverged, so there is no model. Lower --learning-rate."
    if any(run["metrics"]["r2_mean"] is None for run in runs):
        return "The test rows never change, so they cannot score a model. Give other --test data."
    ours, covered = (
        fmean(run["metrics"][name] for run in runs) for name in ("r2_mean", "coverage_90")
    )
    span = _span(result)
    scores = {name: row["r2_mean"] for name, row in result["baselines"].items() if row}
    rival = max(scores, key=lambda name: scores[name])
    theirs = scores[rival]

    if theirs > ours + TIE:
        verdict = (
            f"The {rival} baseline wins: over {span} its mean R² is {theirs:.3f}, and the "
            f"ensemble's only {ours:.3f}."
        )
    elif theirs >= ours - TIE:
        verdict = (
            f"The ensemble ties with the {rival} baseline: over {span} both have a mean R² of "
            f"about {ours:.3f}."
        )
    else:
        verdict = (
            f"The ensemble beats every baseline: over {span} its mean R² is {ours:.3f}, against "
            f"{theirs:.3f} for {rival}, the best of them."
        )
    if ours <= 0:
        verdict += " That is no better than a constant, so do not rely on it."
    verdict += _coverage(covered)
    if len(runs) < len(result["runs"]) and result["config"]["sweep"]:
        setting = ", ".join(f"{name} = {runs[0]['hparams'][name]:g}" for name in swept(result))
        verdict += f" That is for {setting}, the best setting on validation data."
    if len(runs) > 1:
        verdict += f" The figures are means over {len(runs)} seeds."
    return verdict


def compare_verdict(result: dict[str, Any]) -> str:
    best, second, *rest = result["ranking"]
    windows = len(result["data"]["window_starts"])
    verdict = (
        f"The least error over {_span(result)} is that of {best['name']}: an MSE of "
        f"{number(best['metrics']['mse'])}, against {number(second['metrics']['mse'])} for "
        f"{second['name']}."
    )
    gap = second["mse_above_best"]
    if gap is None or gap[0] <= 0:
        verdict += f" {counted(windows, 'window')} cannot tell these two apart."
    if best["name"] in result["baselines"]:
        if {row["name"] for row in (second, *rest)} - set(result["baselines"]):
            verdict += " None of your models beats that baseline."
    elif second["name"] not in result["baselines"]:
        name = min(result["baselines"], key=lambda name: result["baselines"][name]["mse"])
        verdict += f" The best baseline, {name}, has {number(result['baselines'][name]['mse'])}."
    return verdict + _coverage(best["metrics"]["coverage_90"], "The leader's")


def evaluate_verdict(result: dict[str, Any]) -> str:
    (run,), (baseline,) = result["runs"], result["baselines"].values()
    if not (ours := run["metrics"]):
        return f"The forecasts of {run['name']} diverged, so there is no estimate."
    context, horizon = (result["config"][name] for name in ("context", "horizon"))
    middle, low, high = (amount(ours[f"estimated_return{end}"]) for end in ("", "_lower", "_upper"))
    verdict = (
        f"From the first {counted(context, 'step')} of "
        f"{counted(result['data']['episodes_used'], 'episode')}, {run['name']} estimates a return "
        f"of {middle} over {context + horizon:,} steps, with a 90% interval from {low} to {high}."
    )
    if "relative_error" not in ours:
        return verdict + " No recorded return can check it."
    error, theirs = (f"{row['relative_error']:.2%}" for row in (ours, baseline))
    verdict += f" It misses an episode's recorded return by {error}. Repeating the mean reward "
    if error == theirs:
        return verdict + "does as well."
    outcome = "better" if baseline["relative_error"] < ours["relative_error"] else "worse"
    return verdict + f"does {outcome}, at {theirs}."


def best_setting(summary: list[dict[str, Any]]) -> dict[str, Any]:
    """A lone setting may have no validation score."""
    return max(
        summary, key=lambda row: -math.inf if row["validation"] is None else row["validation"]
    )


def train_verdict(result: dict[str, Any]) -> str:
    finished = [row for row in result["summary"] if row["seeds"]]
    if not finished:
        return (
            "Training diverged, so there is no policy. Lower --learning-rate, or check the reward."
        )
    best, metric = best_setting(finished), result["metric"]
    episodes = counted(result["config"]["test_episodes"], "episode")
    if metric == "return":
        verdict = f"{best['name']} earns a mean return of {amount(best['mean'])} over {episodes}"
    else:
        verdict = (
            f"The model estimates a return of {amount(best['mean'])} for {best['name']}, over "
            f"{episodes} of at most {counted(result['data']['max_steps'], 'step')}"
        )
    if best["interval"]:
        ends = " to ".join(map(amount, best["interval"]))
        verdict += f" (95% interval over {best['seeds']} seeds: {ends})"
    scores = {name: row[metric] for name, row in result["baselines"].items()}
    # A demonstrator is to be matched, and cloning is to be beaten.
    shown = scores.pop("recorded", None) if result["command"] == "imitate" else None
    rival = max(scores, key=lambda name: scores[name])
    theirs = scores[rival]
    whose = {"random": "random actions", "bc": "plain cloning"}.get(rival, "the recorded episodes")
    how = "beats" if best["mean"] > theirs else "does not beat"
    verdict += f". That {'equals' if best['mean'] == theirs else how} {whose}, at {amount(theirs)}."
    if shown is not None:
        verdict += f" The demonstrations earned {amount(shown)}."
    if len(finished) > 1:
        verdict += " The setting is the one that did best in other episodes."
    if metric != "return":
        verdict += " No real system has checked it, and a policy exploits its model's errors."
    return verdict


def report_verdict(result: dict[str, Any]) -> str:
    least = result["metric"] == "mse"
    finished = [row for row in result["summary"] if row["seeds"]]
    ranked = sorted(finished, key=lambda row: row["mean"], reverse=not least)
    if not ranked:
        return "Every run diverged."
    best, what = ranked[0], metric_words(result["metric"])
    if len(ranked) == 1:
        return f"The {what} of {best['name']} is {amount(best['mean'])}."
    second = ranked[1]
    verdict = (
        f"The {'least' if least else 'highest'} {what} is that of {best['name']}: "
        f"{amount(best['mean'])}, against {amount(second['mean'])} for {second['name']}."
    )
    if not (best["interval"] and second["interval"]):
        return verdict + " One seed cannot show that the gap is more than luck."
    lows, highs = zip(best["interval"], second["interval"], strict=True)
    return verdict + " Their intervals overlap." * (max(lows) <= min(highs))


def _span(result: dict[str, Any]) -> str:
    horizon, dt = result["config"]["horizon"], result["data"]["dt"]
    return counted(horizon, "step") + (f" ({float(f'{horizon * dt:.3g}'):,.10g} s)" if dt else "")


def _coverage(share: float, whose: str = "Its") -> str:
    fault = ", so they are too narrow" * (share < 0.8) + ", so they are too wide" * (share > 0.98)
    return f" {whose} 90% intervals hold {share:.0%} of the test values{fault}."


def swept(result: dict[str, Any]) -> list[str]:
    """The hyperparameters in which the runs differ."""
    if "swept" in result:
        return result["swept"]
    first, *others = (run["hparams"] for run in result["runs"])
    return [k for k, v in first.items() if any(other.get(k) != v for other in others)]
