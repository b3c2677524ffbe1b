"""Imitation with the default settings, on a folder with the two expert files of imitation."""

from pathlib import Path
from typing import Any

import numpy as np

import fmrl_jax
from benchmarks.control import GYMNASIUM, GYMNASIUM_EPISODES, in_gymnasium
from benchmarks.harmonic import DEMONSTRATIONS, TEST_EPISODES, demonstrate
from benchmarks.tables import show as show
from benchmarks.trained import FIRST_SEED, SEEDS, returns, trained
from fmrl_jax.jobs import ImitateConfig, imitate

FILES = {"gym:CartPole-v1": ("cartpole", 1), "pendulum": ("pendulum", 5)}
BREAKOUT = "minatar:breakout"


def run(folder: str) -> dict[str, Any]:
    rows = []
    for task in (*FILES, BREAKOUT):
        if task in FILES:
            name, episodes = FILES[task]
            path, dqn = Path(folder, f"imitation_{name}_expert.npz"), None
        else:
            name, episodes, (path, dqn) = "breakout", DEMONSTRATIONS, demonstrate(task)
        sizes: Any = {"episodes": episodes, "test_episodes": TEST_EPISODES if dqn else 10}
        config = ImitateConfig(task, demos=(str(path),), seed=FIRST_SEED, seeds=SEEDS, **sizes)
        result = trained(f"imitate-{name}", config, job=imitate)
        policies = [fmrl_jax.load(result["out"], run) for run in range(SEEDS) if task in FILES]
        played = [in_gymnasium(one, GYMNASIUM[task], GYMNASIUM_EPISODES) for one in policies]
        rows.append(
            {"task": task, **returns(result), "in_gymnasium": np.mean(played or np.nan)}
            | {name: row["return"] for name, row in result["baselines"].items()}
            | {"dqn": returns(dqn)["return"] if dqn else np.nan}
        )
    return {"rows": rows}
