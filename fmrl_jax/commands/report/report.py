"""The verdict of ``fmrl report``."""

from typing import Any

from fmrl_jax.reports.numbers import amount, metric_words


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
