"""Table 6.2 (Benechehab 2026): one-step models of HalfCheetah, by likelihood and policy gradient.

Errors are in standard units. The thesis's data is another, so only the ranking compares.
"""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.tables import show as show
from benchmarks.trained import SEEDS, trained
from fmrl_jax.data import load_trajectories, split_trajectories
from fmrl_jax.dynamics import EnsembleLearner, TrainingData
from fmrl_jax.dynamics.loss import gaussian_nll, squared_error
from fmrl_jax.dynamics.member import Member, bind
from fmrl_jax.dynamics.training_data import standard_windows
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.jobs import SacConfig
from fmrl_jax.rewards.dynamics import RewardEnsembleLearner
from fmrl_jax.runs import grid, train

TASK, STEPS, SAC_STEPS = "halfcheetah", 3000, 30_000
PRINTED = {
    "nll": (4.74, 0.56),
    "identity": (2.05, 5.81),
    "heuristic": (2.34, 2.81),
    "implicit": (1.99, 2.16),
}
SIZES: Any = {"members": 1, "hidden": (64, 64), "batch_size": 256, "patience": STEPS}


@jax.jit
def _scores(model: Any, windows: Any) -> Any:
    network = bind(model.architecture, coordinates := model.coordinates)
    member = Member(network, coordinates, jax.tree.map(lambda x: x[0], model.params))

    def one(window: Any) -> Any:
        _, found = member.predict(window.context[-1], window.actions[0])
        mean, log_std = jax.tree.map(lambda leaf: leaf[: coordinates.size], found)
        return jnp.array(
            [
                squared_error(mean, window.targets[0]),
                gaussian_nll((mean, log_std), window.targets[0]),
            ]
        )

    return jax.vmap(one)(windows).mean(axis=0)


def run(expert: str) -> dict[str, Any]:
    config = SacConfig(TASK, physics="mujoco", hidden=(64, 64), critic="plain", steps=SAC_STEPS)
    sources: dict[str, Any] = {
        "random": collect_episodes(
            make_env(TASK, physics="mujoco"), jax.random.key(0), episodes=200
        ),
        "sac": Path(trained(f"sac-{TASK}-replay", config)["out"], "replay-0.npz"),
        "expert": expert,
    }
    rows: dict[str, dict[str, Any]] = {method: {"method": method} for method in PRINTED}
    for name, source in sources.items():
        split = split_trajectories(load_trajectories(source), seed=0)
        assert split.test is not None
        data = TrainingData.from_trajectories(split.train, split.validation)
        test = standard_windows(data.coordinates, split.test, 1, 1, 4096)
        for method, row in rows.items():
            learner = EnsembleLearner(loss="nll", **SIZES)
            if method != "nll":
                learner = RewardEnsembleLearner(method=method, **SIZES)  # type: ignore[arg-type]
            runs = grid(range(SEEDS), {"decay_steps": float(STEPS)})
            models = train(learner, data, runs, steps=STEPS, log_every=150).models
            mse, nll = np.mean([_scores(model, test) for model in models], axis=0)
            row |= {f"{name}_mse": mse, f"{name}_nll": nll}
    printed = {
        k: dict(zip(("thesis_mse", "thesis_nll"), v, strict=True)) for k, v in PRINTED.items()
    }
    return {"rows": [row | printed[method] for method, row in rows.items()]}
