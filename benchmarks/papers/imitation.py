"""Imitation with the default settings, on a folder with the two expert files of imitation."""

from pathlib import Path
from typing import Any

import numpy as np

import fmrl_jax
from benchmarks.papers.control import GYMNASIUM, GYMNASIUM_EPISODES, in_gymnasium
from benchmarks.papers.harmonic import demonstrate, imitated
from benchmarks.tables import show as show
from benchmarks.trained import FIRST_SEED, SEEDS, returns, trained
from fmrl_jax.jobs import ImitateConfig, imitate

FILES = {"gym:CartPole-v1": ("cartpole", 1), "pendulum": ("pendulum", 5)}
BREAKOUT = "minatar:breakout"


def run(folder: str) -> dict[str, Any]:
    rows = []
    for task, (name, episodes) in FILES.items():
        demos = (str(Path(folder, f"imitation_{name}_expert.npz")),)
        config = ImitateConfig(task, demos=demos, episodes=episodes, seed=FIRST_SEED, seeds=SEEDS)
        result = trained(f"imitate-{name}", config, job=imitate)
        policies = [fmrl_jax.load(result["out"], run) for run in range(SEEDS)]
        played = [in_gymnasium(one, GYMNASIUM[task], GYMNASIUM_EPISODES) for one in policies]
        rows.append(_row(task, result, np.mean(played), np.nan))
    path, dqn = demonstrate(BREAKOUT)
    theirs = returns(dqn or {})["return"]
    return {"rows": [*rows, _row(BREAKOUT, imitated(BREAKOUT, "iq", path), np.nan, theirs)]}


def _row(task: str, result: dict[str, Any], outside: Any, dqn: float) -> dict[str, Any]:
    baselines = {name: row["return"] for name, row in result["baselines"].items()}
    return {"task": task, **returns(result), "in_gymnasium": outside, **baselines, "dqn": dqn}
