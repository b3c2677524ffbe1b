"""Section C.5 (Benechehab 2026): how a policy's coverage and entropy go with vICL's error."""

import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.spatial.distance import pdist

import fmrl_jax
from benchmarks import tables
from benchmarks.papers.dicl_studies import MODEL
from benchmarks.trained import trained
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.jobs import CompareConfig, SacConfig, compare

TASK, STEPS, SEEDS = "halfcheetah", (2000, 10_000, 30_000, 80_000), 2


def _row(steps: int, run: int) -> dict[str, Any]:
    config = SacConfig(
        TASK, physics="mujoco", hidden=(64, 64), critic="plain", steps=steps, seeds=SEEDS
    )
    actor = fmrl_jax.load(trained(f"sac-{TASK}-{steps}", config)["out"], run).replace(explore=True)
    key, env = jax.random.key(0), make_env(TASK, physics="mujoco")
    data = collect_episodes(env, key, episodes=2, policy=actor)
    noise = jax.random.normal(key, data["actions"].shape)
    with tempfile.TemporaryDirectory() as folder:
        sizes: dict[str, Any] = {"context": 150, "horizon": 1, "windows": 6, "context_lengths": 1}
        scoring = CompareConfig(models=(f"vicl:{MODEL}",), out=Path(folder), **sizes)
        metrics = compare(scoring, data)["runs"][0]["metrics"]
    return {
        "steps": steps,
        "return": data["rewards"].sum() / 2,
        "coverage": pdist(data["observations"]).max(),
        "entropy": -jax.vmap(actor.draw)(noise, data["observations"])[1].mean(),
        "mse": metrics["mse"],
        "ks": metrics["ks"],
    }


def run() -> dict[str, Any]:
    rows = [_row(steps, run) for steps in STEPS for run in range(SEEDS)]
    columns = {name: [float(row[name]) for row in rows] for name in rows[0]}
    correlations = [
        {"correlation_of": cause}
        | {name: np.corrcoef(columns[cause], columns[name])[0, 1] for name in ("mse", "ks")}
        for cause in ("coverage", "entropy")
    ]
    return {"rows": rows, "correlations": correlations}


def show(result: dict[str, Any]) -> str:
    return "\n\n".join(tables.show({"rows": result[part]}) for part in ("rows", "correlations"))
