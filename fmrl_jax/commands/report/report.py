"""The verdict, the table across tasks and the figures of ``fmrl report``."""

import itertools
from dataclasses import replace
from typing import Any

from matplotlib.figure import Figure

from fmrl_jax.commands.train.report import MOST_CURVES, curve_figures
from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import amount, interval_text, metric_words
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.sweep_verdict import MOST_TOLD

MOST_TASKS = 12
"""So many have their curves drawn."""


def report_verdict(result: dict[str, Any]) -> str:
    """Raw scores are ranked only within a task."""
    if "across_tasks" in result:
        return _across_verdict(result["across_tasks"])
    tasks = _rows_by_task(result)
    if len(tasks) == 1:
        return _task_verdict(result["summary"])
    told = [f"On {task}: {_task_verdict(rows)}" for task, rows in tasks.items()]
    if len(told) > MOST_TOLD:
        told[MOST_TOLD:] = [f"The table has {len(told) - MOST_TOLD:,} more tasks."]
    return " ".join(told)


def _task_verdict(rows: list[dict[str, Any]]) -> str:
    least = rows[0]["metric"] == "mse"
    finished = [row for row in rows if row["seeds"]]
    ranked = sorted(finished, key=lambda row: row["mean"], reverse=not least)
    if not ranked:
        return "Every run diverged."
    best, what = ranked[0], metric_words(rows[0]["metric"])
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
    return verdict + " That is a tie: their intervals overlap." * (max(lows) <= min(highs))


def _across_verdict(across: dict[str, Any]) -> str:
    def told(value: float, interval: list[float] | None) -> str:
        return f"{value:.2f}" + f" ({interval_text(interval, 2)})" * bool(interval)

    best, *others = across["methods"]
    opening, ours = f"Over {len(across['tasks']):,} tasks", told(best["iqm"], best["interval"])
    if not others:
        verdict = f"{opening}, the normalised scores of {best['name']} have an IQM of {ours}."
        if all(task["given"] for task in across["tasks"].values()):
            return verdict
        return verdict + " Its own runs set the scale, so add another method or --references."
    second, pair = others[0], across["improvements"][0]
    verdict = (
        f"{opening}, {best['name']} has the highest IQM of normalised scores: {ours}, against "
        f"{told(second['iqm'], second['interval'])} for {second['name']}. A run of the first beats "
        f"one of the second with a probability of {told(pair['probability'], pair['interval'])}."
    )
    if not pair["interval"]:
        return verdict + " One seed on a task cannot show that the gap is more than luck."
    return verdict + " That is a tie: it may be luck." * (
        pair["interval"][0] <= 0.5 <= pair["interval"][1]
    )


def report_figures(result: dict[str, Any]) -> list[Plot]:
    """Those across tasks, and then the curves of each task apart."""
    tasks, plots = _rows_by_task(result), []
    if across := result.get("across_tasks"):
        with drawing.house_style():
            plots = [_means(across), _profiles(across)]
            plots += [_improvements(across)] if across["improvements"] else []
    for task, rows in itertools.islice(tasks.items(), MOST_TASKS):
        where = f": {task}" * (len(tasks) > 1)
        theirs = [curve for curve in result.get("published", ()) if curve["task"] == task]
        plots += [replace(plot, title=plot.title + where) for plot in curve_figures(rows, theirs)]
    return plots


def _rows_by_task(result: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    tasks: dict[str, list[dict[str, Any]]] = {}
    for row in result["summary"]:
        tasks.setdefault(row["task"], []).append(row)
    return tasks


def _means(across: dict[str, Any]) -> Plot:
    rows = across["methods"][:MOST_CURVES]
    figure, axes = _intervals([(row["name"], row["iqm"], row["interval"]) for row in rows])
    axes.set(xlabel="IQM of normalised scores")
    caption = "The mean of the middle half of each method's runs on all tasks."
    return Plot.of(figure, "Interquartile means", caption + _remarks(across))


def _profiles(across: dict[str, Any]) -> Plot:
    figure = Figure((drawing.WIDTH, 3.8), layout="constrained")
    axes, styles = figure.subplots(), itertools.product(("-", "--"), drawing.PALETTE)
    for row, (dashes, colour) in zip(across["methods"][:MOST_CURVES], styles, strict=False):
        label = f" {drawing.short(row['name'], 44)}"
        axes.plot(across["thresholds"], row["profile"], dashes, color=colour, label=label)
        if band := row["profile_interval"]:
            axes.fill_between(across["thresholds"], *band, color=colour, alpha=0.15, lw=0)
    axes.set(xlabel="Normalised score", ylabel="Share of runs above it", ylim=(-0.02, 1.02))
    figure.legend(loc="outside right upper")
    caption = "A method whose line lies above another's everywhere is the better by any threshold."
    return Plot.of(figure, "Performance profiles", caption + _remarks(across))


def _improvements(across: dict[str, Any]) -> Plot:
    pairs = across["improvements"]
    figure, axes = _intervals([(x["method"], x["probability"], x["interval"]) for x in pairs])
    axes.axvline(0.5, **drawing.GUIDE)
    axes.set(xlabel="Probability that the left one beats the right one", xlim=(-0.01, 1.01))
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(pairs)), [drawing.short(pair["over"], 44) for pair in pairs])
    caption = (
        "The chance that a run of one method beats a run of another on a task drawn at random. It "
        "does not say by how much, and does not depend on the normalisation."
    )
    return Plot.of(figure, "Probability of improvement", caption)


def _intervals(rows: list[tuple[str, float, list[float] | None]]) -> tuple[Figure, Any]:
    """A named row for each value, with a bar over its interval."""
    figure = Figure((drawing.WIDTH, 0.8 + 0.3 * len(rows)), layout="constrained")
    axes, colour = figure.subplots(), drawing.PALETTE[0]
    for place, (_, value, interval) in enumerate(rows):
        if interval:
            axes.hlines(place, interval[0], interval[1], color=colour, alpha=0.35, lw=10)
        axes.plot(value, place, "o", color=colour, ms=5)
    axes.set_yticks(range(len(rows)), [drawing.short(row[0], 44) for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5))
    return figure, axes


def _remarks(across: dict[str, Any]) -> str:
    """The end of a caption."""
    spread = any(row["interval"] for row in across["methods"])
    shading = " Shading is the 95% interval of a bootstrap that draws each task's seeds apart."
    cut = f" Only the {MOST_CURVES} best are drawn." * (len(across["methods"]) > MOST_CURVES)
    return shading * spread + cut
