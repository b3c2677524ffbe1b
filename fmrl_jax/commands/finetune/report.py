"""The verdict and the figures of ``fmrl finetune``."""

from typing import Any

from fmrl_jax.reports import drawing
from fmrl_jax.reports.numbers import counted
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.tables import Table, rows_table

_LABELS = {
    "reward": "Mean reward",
    "length": "Tokens in a completion",
    "loss": "Loss",
    "gradient": "Norm of the gradient",
}
_TITLES = {"grpo": "GRPO", "sft": "Supervised steps", "baseline": "The baseline"}


def finetune_verdict(result: dict[str, Any]) -> str:
    """How the accuracy on held-out prompts changed."""
    (run,), baselines = result["runs"], result["baselines"]
    count = result["data"]["split"]["test"]["examples"]
    if not run["metrics"]:
        return "Training diverged, so there is no adapter. Lower --learning-rate."
    before, after = baselines["before"]["accuracy"], run["metrics"]["accuracy"]
    # Twice the standard error of the difference, were the two sets of answers independent.
    margin = 2 * ((before * (1 - before) + after * (1 - after)) / count) ** 0.5
    change = "stayed at" if after == before else f"went from {before:.1%} to"
    verdict = f"Accuracy on {counted(count, 'held-out prompt')} {change} {after:.1%}"
    verdict += (
        ", which is a tie, as it may be chance." if 0 < abs(after - before) <= margin else "."
    )
    if "warm_start" in baselines:
        verdict += f" The warm start alone reached {baselines['warm_start']['accuracy']:.1%}."
    if "sft" in baselines:
        verdict += f" Supervised fine-tuning reaches {baselines['sft']['accuracy']:.1%}."
    return verdict


def finetune_figures(logs: dict[str, list[dict[str, Any]]]) -> list[Plot]:
    """One for each stage, from its log."""
    plots = []
    with drawing.house_style():
        for stage, rows in logs.items():
            figure, *pair = drawing.pair()
            keys = ("reward", "length") if stage == "grpo" else ("loss", "gradient")
            for axes, key in zip(pair, keys, strict=True):
                drawing.by_step(axes, [row.get(key) for row in rows], color=drawing.PALETTE[0])
                axes.set(xlabel="Step", ylabel=_LABELS[key])
            caption = "Each point is one batch of training prompts."
            plots.append(Plot.of(figure, _TITLES[stage], caption))
    return plots


def score_table(result: dict[str, Any]) -> Table:
    return rows_table(result)
