"""The world models on public recordings and two simulated tasks, by the length of the context.

The first argument is the folder of recordings. Any further ones pick rows, as in ``hopper-300``.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.tables import show as show
from benchmarks.trained import trained
from fmrl_jax.data import Trajectories, load_trajectories
from fmrl_jax.envs import make_env
from fmrl_jax.envs.rollouts import RandomPolicy
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.jobs import CompareConfig, compare

PRETRAINED = "amazon/chronos-2"
MODELS = ("linear", "kernel", "ensemble", f"tsfm:{PRETRAINED}", f"hybrid:{PRETRAINED}")
CONTEXTS, HORIZON = (100, 300, 3000), 20
HEADLINE = ("halfcheetah-300", "hopper-300", "double-pendulum-300")
"""These have 8 windows, and the others 4."""
RECORDINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "halfcheetah": ("cs285_HalfCheetah-v4_expert.npz", {}),
    "hopper": ("cs285_Hopper-v4_expert.npz", {}),
    "double-pendulum": (
        "dfki_double_pendulum_*.csv",
        {"actions": ["tau1", "tau2"], "time": "time", "angles": ["pos1", "pos2"]},
    ),
    "acrobot": (
        "acrobot_random_train.csv",
        {
            "observations": ["theta_1", "theta_2", "theta_dot_1", "theta_dot_2"],
            "actions": ["torque"],
            "episode_start": "restart",
            "angles": ["theta_1", "theta_2"],
        },
    ),
    "door": ("minari/D4RL/door/human-v2", {}),
    "pendulum-d3rlpy": ("pendulum_v1.1.0.h5", {}),
    "pendulum-expert": ("imitation_pendulum_expert.npz", {}),
    "cartpole-expert": ("imitation_cartpole_expert.npz", {}),
}
TASKS = {"pendulum": 0.0, "cartpole-swingup": 0.01}
"""With their noise."""
TASK_STEPS = 4000


def _simulated(task: str) -> Trajectories:
    """Random actions, going on past the time limit."""
    env = make_env(task, noise=TASKS[task], physics="mujoco", auto_reset=False)

    def advance(state: Any, key: jax.Array) -> Any:
        action_key, step_key = jax.random.split(key)
        _, action = RandomPolicy(spec_of(env)).act(action_key, None, key)
        return env.step(step_key, state, action)

    keys = jax.random.split(jax.random.key(1), TASK_STEPS + 1)
    steps = jax.lax.scan(advance, env.reset(keys[0])[0], keys[1:])[1]
    rows = {"observations": steps.observation, "actions": steps.action}
    return load_trajectories({name: np.asarray(values)[None] for name, values in rows.items()})


def _rows(folder: Path, wanted: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    for name in (*RECORDINGS, *TASKS):
        contexts = [size for size in CONTEXTS if not wanted or f"{name}-{size}" in wanted]
        if not contexts:
            continue
        if name in TASKS:
            data = _simulated(name)
        else:
            data = load_trajectories(
                sorted(folder.glob(RECORDINGS[name][0])), **RECORDINGS[name][1]
            )
        for context in contexts:
            if context + HORIZON > np.diff(data.bounds).max():
                continue
            case = f"{name}-{context}"
            sizes = {
                "context": context,
                "horizon": HORIZON,
                "windows": 8 if case in HEADLINE else 4,
            }
            config = CompareConfig(models=MODELS, context_lengths=1, **sizes)  # type: ignore[arg-type]
            for one in trained(f"which-model-{case}", config, data, compare)["runs"]:
                scores = {key: one["metrics"][key] for key in ("mse", "coverage_90")}
                seconds = one["metrics"]["seconds"] / config.windows
                model = one["name"].partition(":")[0]
                yield {
                    "data": name,
                    "context": context,
                    "model": model,
                    **scores,
                    "seconds": seconds,
                }


def run(folder: str, *cases: str) -> dict[str, Any]:
    return {"rows": list(_rows(Path(folder), cases))}
