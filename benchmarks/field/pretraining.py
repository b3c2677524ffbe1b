"""A model that is pretrained on a family of systems, on members of it that it never saw."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

import fmrl_jax
from benchmarks.tables import show as show
from benchmarks.trained import FIRST_SEED, trained
from fmrl_jax.data import Trajectories, load_trajectories
from fmrl_jax.data.files.saving import with_schema
from fmrl_jax.dynamics import rollout_forecast
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.envs.make import find_task
from fmrl_jax.envs.physics.state import initial_state
from fmrl_jax.envs.randomisation import drawn_by
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.incontext import compare_models, make_world_model
from fmrl_jax.jobs import FitConfig, MpcConfig, fit

FACTORS = {
    "pendulum": ("mass", "length", "gravity"),
    "cartpole-swingup": ("mass", "damping", "friction", "gear", "gravity"),
}
HYBRID = "hybrid:amazon/chronos-2"
RIVALS = ("linear", "kernel", "ensemble", HYBRID)
CONTEXT, HORIZON, WINDOWS, EPISODES = 64, 20, 64, 24
UNSEEN = 1000
"""The seed of the test systems."""


class Equations(struct.PyTreeNode):
    """The task's own simulator as a model: the nominal system, or the one with these factors."""

    task: str = struct.field(pytree_node=False)
    factors: Any = None
    history = 1

    def start(self, key: Any, observations: Any, actions: Any = None) -> Any:
        last = observations[-1]
        if self.task == "pendulum":
            return jnp.stack([jnp.arctan2(last[1], last[0]), last[2]])
        return initial_state(jnp.stack([last[0], jnp.arctan2(last[2], last[1])]), last[3:])

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, Any, None]:
        task: Any = find_task(self.task)
        state = (task.with_factors(self.factors) if self.factors else task).advance(state, action)
        return state, task.observe(state), None

    def forecast(self, key: Any, observations: Any, actions: Any = None, **sizes: Any) -> Any:
        return _rolled_out(self, key, observations, actions, **sizes)


_rolled_out = jax.jit(rollout_forecast, static_argnames=("horizon", "num_samples"))


def _seconds(model: Any, data: Trajectories, repeats: int) -> float:
    request, seconds = (data.observations[:CONTEXT], data.actions), []
    for _ in range(repeats + 1):
        began, actions = time.perf_counter(), np.asarray(request[1])[: CONTEXT - 1 + HORIZON]
        np.asarray(model.forecast(jax.random.key(0), request[0], actions, horizon=HORIZON).samples)
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds[1:]))


def _planning(folder: str, randomise: tuple[str, ...]) -> dict[str, float]:
    """The planner of ``train mpc`` in three models, on the same pendulums from the same starts."""
    config = MpcConfig("pendulum", model=folder, randomise=randomise, steps=6, test_episodes=1)
    policy = fmrl_jax.load(trained("pretraining-mpc", config)["out"])
    env = make_env("pendulum", randomise=randomise, auto_reset=False)

    def episode(model_of: Any, key: Any) -> Any:
        state, observation = env.reset(key)
        own = policy.replace(simulation=policy.simulation.replace(model=model_of(drawn_by(state))))

        def advance(carry: Any, key: Any) -> Any:
            memory, action = own.act(key, carry[0], carry[2])
            state, row = env.step(key, carry[1], action)
            return (memory, state, row.next_observation), row.reward

        start = own.reset(key), state, observation
        return jax.lax.scan(advance, start, jax.random.split(key, 200))[1].sum()

    models = {
        "pretrained": lambda _: policy.simulation.model,
        "nominal": lambda _: Equations("pendulum"),
        "true": lambda factors: Equations("pendulum", factors),
    }
    keys = jax.random.split(jax.random.key(UNSEEN), EPISODES)
    return {
        f"return_{name}": float(jax.lax.map(lambda key: episode(model, key), keys).mean())  # noqa: B023
        for name, model in models.items()
    }


def _row(task: str) -> dict[str, Any]:
    randomise = tuple(f"{name}=0.5,2" for name in FACTORS[task])
    config = FitConfig((task,), randomise=randomise, stream=True, seed=FIRST_SEED)
    result = trained(f"pretraining-{task}", config, job=fit)
    model, env = fmrl_jax.load(result["out"]), make_env(task, randomise=randomise)
    arrays = collect_episodes(env, jax.random.key(UNSEEN), episodes=WINDOWS - 1)
    data = load_trajectories(with_schema(arrays, schema_of(env)))
    hybrid = make_world_model(HYBRID, data.schema, context=CONTEXT, horizon=HORIZON)
    models: Any = {
        "ours": model,
        "nominal": Equations(task),
        **{x: x for x in RIVALS},
        HYBRID: hybrid,
    }
    sizes = {"context": CONTEXT, "horizon": HORIZON, "windows": WINDOWS, "context_lengths": 1}
    found = {x["name"]: x["metrics"] for x in compare_models(data, models, **sizes)["runs"]}
    best = min(RIVALS, key=lambda name: found[name].get("mse", np.inf))
    row = {"task": task, "pretraining_s": result["timing"]["total_s"], "best_rival": best}
    row |= {f"mse_{name.partition(':')[0]}": x.get("mse", np.nan) for name, x in found.items()}
    row |= {"coverage_90": found["ours"]["coverage_90"]}
    row |= {"ms": 1000 * _seconds(model, data, 50), "hybrid_ms": 1000 * _seconds(hybrid, data, 5)}
    return row | (_planning(result["out"], randomise) if task == "pendulum" else {})


def run(*tasks: str) -> dict[str, Any]:
    """The tasks that are named, or both."""
    if unknown := set(tasks) - set(FACTORS):
        raise fmrl_jax.InputError(
            f"There is no case {min(unknown)}. Choose {' or '.join(FACTORS)}."
        )
    return {"rows": [_row(task) for task in tasks or FACTORS]}
