"""The random-policy rows of Table B.3 (Benechehab 2026): mean R² over 100 steps."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from fmrl_jax.jobs import FitConfig, fit

EPISODES = {"cartpole-swingup": 50, "swimmer": 50, "halfcheetah": 100}
# Task, noise, the printed beta for h = 10, and the printed R² for h = 1 and h = 10.
PRINTED = (
    ("cartpole-swingup", 0.0, 0.75, 0.972, 0.986),
    ("cartpole-swingup", 0.01, 0.75, 0.864, 0.954),
    ("cartpole-swingup", 0.02, 0.75, 0.508, 0.836),
    ("swimmer", 0.0, 0.1, 0.983, 0.974),
    ("swimmer", 0.01, 0.5, 0.934, 0.943),
    ("swimmer", 0.02, 0.5, 0.865, 0.891),
    ("halfcheetah", 0.0, 0.3, 0.755, 0.766),
    ("halfcheetah", 0.01, 0.5, 0.737, 0.725),
    ("halfcheetah", 0.02, 0.3, 0.704, 0.731),
)


def compare_losses(name: str, default: FitConfig, data: Any, *printed: float) -> dict[str, Any]:
    """One row: our defaults and the thesis's settings, beside its noise, beta and two scores."""
    noise, beta, *scores = printed
    with tempfile.TemporaryDirectory() as folder:
        thesis = replace(default, history=1, loss_horizon=10, beta=beta, out=Path(folder, "thesis"))
        ours, repeated = fit(replace(default, out=Path(folder, "default")), data), fit(thesis, data)
    return {
        "task": name,
        "noise": noise,
        "beta": beta,
        "printed_h1": scores[0],
        "printed_h10": scores[1],
        "h1": repeated["baselines"]["one-step"]["r2_mean"],
        "h10": repeated["runs"][0]["metrics"]["r2_mean"],
        "linear": ours["baselines"]["linear"]["r2_mean"],
        "default": ours["runs"][0]["metrics"]["r2_mean"],
    }


def _row(task: str, noise: float, *printed: float) -> dict[str, Any]:
    config = FitConfig((task,), noise=noise, episodes=EPISODES[task], physics="mujoco")
    return compare_losses(task, config, None, noise, *printed)


def run() -> dict[str, Any]:
    return {"rows": [_row(*row) for row in PRINTED]}


def show(result: dict[str, Any]) -> str:
    header = (
        "| Task | Noise | β | h = 1: thesis | ours | h = 10: thesis | ours | Linear | Default |"
    )
    row = (
        "| {task} | {noise:g} | {beta} | {printed_h1:.3f} | {h1:.3f} | {printed_h10:.3f} "
        "| {h10:.3f} | {linear:.3f} | {default:.3f} |"
    )
    return "\n".join([header, "| --- " * 9 + "|", *(row.format(**one) for one in result["rows"])])
