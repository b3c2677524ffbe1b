"""The verdict and the figures of ``fmrl reward``."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis

from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import number
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.tables import Table, rows_table
from fmrl_jax.rewards.learner import Rows
from fmrl_jax.rewards.policies import TableModel

Curves = dict[str, dict[str, np.ndarray]]
"""One run's log for each method, with the baseline first."""
MOST_POINTS, MOST_LABELS = 2000, 16


def reward_verdict(result: dict[str, Any]) -> str:
    """How the best setting compares with maximum likelihood and with ignoring the inputs."""
    if not (runs := [result["runs"][index] for index in result["best_runs"]]):
        return "Training diverged, so there is no model. Lower --learning-rate."

    def scores_text(rows: list[dict[str, Any]]) -> str:
        def mean(key: str) -> float | None:
            values = [row.get(key) for row in rows]
            return None if None in values else fmean(values)  # type: ignore[arg-type]

        if result["data"]["classes"]:
            return f"an accuracy of {number(mean('accuracy'))} and an AUC of {number(mean('auc'))}"
        return f"an MSE of {number(mean('mse'))} and an NLL of {number(mean('nll'))}"

    method, baselines = result["config"]["method"], result["baselines"]
    names = {"nll": "Maximum likelihood", "mse": "The squared error"}
    name = names.get(method, f"Policy gradient on the {method} reward")
    verdict = f"{name} reaches {scores_text([run['metrics'] for run in runs])}"
    verdict += f", over {len(runs)} seeds" * (len(runs) > 1) + ". "
    if method != "nll":
        tie = ", which is a tie" * _is_tie(result, runs)
        verdict += f"Maximum likelihood reaches {scores_text([baselines['nll']])}{tie}. "
    if "commonest" in baselines:
        return (
            verdict + f"The commonest class is right in {baselines['commonest']['accuracy']:.1%}."
        )
    return verdict + f"The mean has an MSE of {number(baselines['mean']['mse'])}."


def _is_tie(result: dict[str, Any], runs: list[dict[str, Any]]) -> bool:
    """Whether maximum likelihood's score is within twice the standard error of ours."""
    key = "accuracy" if result["data"]["classes"] else "mse"
    if (theirs := result["baselines"]["nll"].get(key)) is None:
        return False
    ours = fmean(run["metrics"][key] for run in runs)
    # The variance of a right or wrong answer, or of the square of a Gaussian error.
    variance = ours * (1 - ours) if key == "accuracy" else 2 * ours**2
    return abs(ours - theirs) <= 2 * (variance / result["data"]["split"]["test"]["rows"]) ** 0.5


def reward_warnings(result: dict[str, Any]) -> list[str]:
    """What the finished runs show to be amiss with their settings."""
    config, runs = result["config"], [result["runs"][index] for index in result["best_runs"]]
    warnings = unsolved([run.get("linear_residual", 0) for run in runs])
    entropies = {run["hparams"]["entropy"] for run in result["runs"]}
    if config["method"] == "heuristic" and len(entropies) > 1:
        warnings.append("The heuristic's reward grows with the entropy, so that changes no policy.")
    has_reward = any(run["reward_matrix"] for run in runs)
    if result["data"]["classes"] and has_reward and config["covariance"] != "isotropic":
        warnings.append(
            "A reward that is not isotropic weighs mistakes unequally, so the predicted class need "
            "not be the likeliest."
        )
    return warnings


def unsolved(residuals: list[float]) -> list[str]:
    """A warning if the linear solves of implicit differentiation gained nothing, or never ran."""
    return [
        "The implicit gradient was not found, so the reward may be far from the best. Give more "
        "--steps, or use the heuristic."
    ] * any(residual >= 1 for residual in residuals)


def reward_figures(
    model: TableModel, test: Rows, curves: Curves, matrix: np.ndarray | None
) -> list[Plot]:
    """``matrix`` is that of the reward, if the method has one."""
    with drawing.house_style():
        plots = [(_classes if model.classes else _numbers)(model, test), _training(curves)]
        return plots if matrix is None else [*plots, _reward(model, matrix, curves)]


def _classes(model: TableModel, test: Rows) -> Plot:
    found, (figure, left, right) = model.policy.of_rows(test.inputs), drawing.pair()
    size, chosen = len(model.classes), found.logits.argmax(axis=1)
    counts = np.bincount(test.targets * size + chosen, minlength=size**2).reshape(size, size)
    _heat_map(left, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), model.classes, 0, 1)
    left.set(xlabel="Predicted", ylabel="True")
    order = np.argsort(confidence := np.asarray(found.probabilities).max(axis=1))
    groups = np.array_split(order, min(10, len(order)))
    shares = ([x[rows].mean() for rows in groups] for x in (confidence, chosen == test.targets))
    right.plot(*shares, "o-", color=drawing.PALETTE[0])
    right.plot([0, 1], [0, 1], **drawing.GUIDE)
    right.set(xlabel="Probability of the predicted class", ylabel="Share that is right")
    caption = (
        "Left: where each class's test rows go. Right: how far the probabilities hold. Those "
        "of policy gradient are not meant to lie on the line."
    )
    return Plot.of(figure, "Predictions", caption)


def _numbers(model: TableModel, test: Rows) -> Plot:
    found, (figure, left, right) = model.policy.of_rows(test.inputs), drawing.pair()
    rows, scaled = slice(MOST_POINTS), (test.targets - found.mean) / np.asarray(found.deviations)
    for colour, at in zip(
        drawing.PALETTE, drawing.spread_over(np.arange(scaled.shape[1])), strict=False
    ):
        style = {"color": colour, "label": " " + drawing.short(model.reward_rows[at])}
        left.scatter(test.targets[rows, at], found.mean[rows, at], 5, alpha=0.5, lw=0, **style)
        bins = np.linspace(-4, 4, 33)
        right.hist(scaled[:, at].clip(-4, 4), bins, density=True, histtype="step", **style)
    left.axline((0, 0), slope=1, **drawing.GUIDE)
    left.set(xlabel="True, in deviations", ylabel="Predicted")
    right.plot(bins, np.exp(-(bins**2) / 2) / np.sqrt(2 * np.pi), **drawing.GUIDE)
    right.set(xlabel="Error, in the policy's own deviations", ylabel="Density")
    right.legend()
    caption = (
        "On test rows. Where the policy's spread is honest, the errors follow the dashed curve."
    )
    return Plot.of(figure, "Predictions", caption)


def _training(curves: Curves) -> Plot:
    figure, left, right = drawing.pair()
    for colour, (name, log) in zip(drawing.PALETTE, reversed(curves.items()), strict=False):
        right.plot(log["step"], log["validation_nll"], color=colour, label=name)
    own = list(curves.values())[-1]
    left.plot(own["step"], own["loss"], color=drawing.PALETTE[0])
    left.set(xlabel="Step", ylabel="The method's training loss")
    right.set(xlabel="Step", ylabel="Validation NLL")
    right.legend()
    caption = (
        "Each method keeps the weights that did best on validation rows, by its own objective."
    )
    return Plot.of(figure, "Training", caption)


def _reward(model: TableModel, matrix: np.ndarray, curves: Curves) -> Plot:
    figure, left, right = drawing.pair()
    roots = np.sqrt(np.diag(matrix))
    _heat_map(left, matrix / np.outer(roots, roots), model.reward_rows, -1, 1)
    caption = "Left: the reward's matrix, scaled to ones on its diagonal. Right: "
    if log := curves.get("implicit"):
        right.plot(log["step"], log["reward_size"], color=drawing.PALETTE[0])
        right.set(xlabel="Step", ylabel="Mean of the diagonal")
        return Plot.of(
            figure, "The reward", caption + "its size in standard units while it learns."
        )
    right.bar(range(len(roots)), roots**2, color=drawing.PALETTE[0])
    right.set(ylabel="Diagonal")
    _label_ticks(right.xaxis, model.reward_rows)
    return Plot.of(figure, "The reward", caption + "that diagonal, in the table's units.")


def _heat_map(
    axes: Axes, values: np.ndarray, names: Sequence[str], least: float, most: float
) -> None:
    image = axes.imshow(values, "RdBu" if least else "Blues", vmin=least, vmax=most, aspect="auto")
    axes.figure.colorbar(image, ax=axes)
    _label_ticks(axes.xaxis, names)
    _label_ticks(axes.yaxis, names)


def _label_ticks(axis: XAxis | YAxis, names: Sequence[str]) -> None:
    places = range(0, len(names), -(-len(names) // MOST_LABELS))
    most = 8 if axis.axis_name == "y" else max(48 // len(places), 4)
    axis.set_ticks(places, [drawing.short(names[at], most) for at in places], fontsize=8)


def score_table(result: dict[str, Any]) -> Table:
    return rows_table(result)
