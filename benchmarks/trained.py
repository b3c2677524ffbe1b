"""Runs that several studies share. They are kept, so that a study resumes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import FOLDER
from fmrl_jax.envs import make_env
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.jobs import MbpoConfig, train
from fmrl_jax.runs.folder import read_result

CARTPOLE = "cartpole-swingup"
SEEDS, FIRST_SEED = 3, 10
"""The defaults were chosen on the seeds below it."""
REPLAYS = {
    "full-replay": MbpoConfig(CARTPOLE, steps=50_000, seed=FIRST_SEED, seeds=SEEDS),
    "mixed-replay": MbpoConfig(
        CARTPOLE, steps=50_000, updates=0.5, model_hidden=(16,), model_steps=50
    ),
}
"""As in the thesis: the 50 episodes of a good model-based agent, and of an unsteady one."""


def trained(name: str, config: Any, data: Any = None, job: Any = train) -> dict[str, Any]:
    """The result of a run, from its folder if it is there. Delete the folder to measure again."""
    if (FOLDER / name / "result.json").exists():
        return read_result(FOLDER / name, [job.__name__])
    return job(replace(config, out=FOLDER / name), *([] if data is None else [data]))


def cartpole_replay(name: str, noise: float) -> dict[str, np.ndarray]:
    """A replay buffer, with noise added to its observations as a task would add it."""
    with np.load(Path(trained(name, REPLAYS[name])["out"], "replay-0.npz")) as file:
        arrays = dict(file)
    spec = spec_of(make_env(CARTPOLE))
    episodes = len(arrays["rewards"]) // spec.max_steps
    shape = episodes, spec.max_steps + 1, len(spec.observation_names)
    errors = np.random.default_rng(0).normal(size=shape) * noise * np.array(spec.observation_range)
    arrays["observations"] += errors[:, :-1].reshape(-1, shape[-1])
    arrays["next_observations"] += errors[:, 1:].reshape(-1, shape[-1])
    return arrays


def returns(result: dict[str, Any]) -> dict[str, Any]:
    """Each seed's score, and their mean. A seed that diverged makes the mean NaN."""
    scores = [run["metrics"].get("return", np.nan) for run in result["runs"]]
    return {"return": np.mean(scores), "by_seed": " ".join(f"{score:.0f}" for score in scores)}
