"""What a result of ``forecast`` comes to, in plain words."""

from statistics import fmean
from typing import Any

from fmrl_jax.reports.numbers import counted, number
from fmrl_jax.reports.verdict import validation_score

TIE = 0.005
"""Errors closer than this share are a tie."""
HONEST = (0.85, 0.95)


def best_run(runs: list[dict[str, Any]]) -> int | None:
    """The finished run that did best on validation rows."""
    finished = [index for index, run in enumerate(runs) if run["status"] == "finished"]
    return max(finished, key=lambda index: validation_score(runs[index]), default=None)


def forecast_verdict(result: dict[str, Any]) -> str:
    if (best := result["forecast_run"]) is None:
        return "Training diverged, so there is no forecast. Lower --learning-rate."
    run = result["runs"][best]
    seeds = [one for one in result["runs"] if one["hparams"] == run["hparams"] and one["metrics"]]
    ours, covered = (fmean(one["metrics"][key] for one in seeds) for key in ("mse", "coverage_90"))
    kept = {one["name"] for one in seeds}
    name = run["name"] if len(kept) == 1 else "each seed's own choice"
    others = {name: row["mse"] for name, row in result["baselines"].items() if row}
    span, identity = counted(result["config"]["horizon"], "step"), others.pop("identity", ours)
    span += f" and {len(seeds)} seeds" * (len(seeds) > 1)
    if name != "identity":
        change = ours / max(identity, 1e-30) - 1
        against = f"{abs(change):.1%} {'above' if change > 0 else 'below'}"
        verdict = (
            f"With {name}, the MSE over {span} is {number(ours)}, "
            f"{'the same as' if abs(change) < TIE else against} that of the bare model."
        )
    else:
        tried = len({row["name"] for row in result["selection"]}) > 1
        verdict = "No adapter was clearly better, so the model is used as it is. " * tried
        verdict += (
            f"Its MSE over {span} is {number(ours)}."
            if tried
            else f"The model's MSE over {span} is {number(ours)}."
        )
    rival = min(others, key=lambda name: others[name])
    outcome = "wins" if others[rival] < (1 - TIE) * ours else "is next"
    outcome = "ties" if abs(others[rival] - ours) <= TIE * ours else outcome
    return (
        f"{verdict} The {rival} baseline {outcome}, with {number(others[rival])}. The 90% "
        f"intervals hold {covered:.0%} of the test values."
    )


def coverage_warnings(result: dict[str, Any]) -> list[str]:
    if (best := result["forecast_run"]) is None:
        return []
    early, late = (
        result["runs"][best]["metrics"][f"coverage_90_{end}"] for end in ("early", "late")
    )
    if HONEST[0] <= min(early, late) and max(early, late) <= HONEST[1]:
        return []
    fault = "narrow" if min(early, late) < HONEST[0] else "wide"
    return [
        f"The 90% intervals are too {fault} on the test rows: they hold {early:.0%} of the values "
        f"early in the horizon and {late:.0%} late in it."
    ]
