"""``fmrl collect``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.data.saving import save_transitions
from fmrl_jax.envs import collect_episodes, make_env, schema_of
from fmrl_jax.interfaces import Env
from fmrl_jax.jobs.checks import check_settings
from fmrl_jax.jobs.configs import CollectConfig
from fmrl_jax.runs.files import check_output, plain
from fmrl_jax.runs.folder import new_folder
from fmrl_jax.runs.progress import progress_bar
from fmrl_jax.runs.stopwatch import Stopwatch


def collect(config: CollectConfig) -> dict[str, Any]:
    """Roll out a random policy and save one row for each transition."""
    with Stopwatch() as stopwatch:
        check_settings(config)
        if config.out is not None:
            check_output(Path(config.out), ".npz")
        env = make_env(config.task, noise=config.noise, physics=config.physics)
        arrays = play(env, config.seed, config.episodes, config.num_envs)
        out = Path(config.out or new_folder("collect") / "episodes.npz")
        save_transitions(out, arrays, schema_of(env))
        transitions = len(arrays["rewards"])
        metrics = {
            "episodes": config.episodes,
            "transitions": transitions,
            "return": arrays["rewards"].sum(dtype=np.float64) / config.episodes,
        }
        run = {"name": "random", "seed": config.seed, "hparams": {}, "status": "finished"}
        result = {
            "command": "collect",
            "config": asdict(config),
            "verdict": f"Collected {config.episodes:,} episodes, {transitions:,} transitions in "
            f"all, with a mean return of {metrics['return']:.4g}.",
            "runs": [run | {"metrics": metrics}],
            "baselines": {},
            "out": out,
            "timing": stopwatch.timing() | {"resumed_steps": 0},
        }
        return plain(result)


def play(env: Env, seed: int, episodes: int, num_envs: int | None) -> dict[str, np.ndarray]:
    """Collect random episodes behind a progress bar."""
    with progress_bar(f"Collecting {episodes:,} episodes") as update:
        return collect_episodes(
            env, jax.random.key(seed), episodes=episodes, num_envs=num_envs, on_progress=update
        )
