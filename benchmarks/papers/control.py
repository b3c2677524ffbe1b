"""Each algorithm's return with its default settings. Policies are also played in Gymnasium."""

from dataclasses import replace
from typing import Any

import gymnasium
import jax
import numpy as np

import fmrl_jax
from benchmarks.tables import show as show
from benchmarks.trained import (
    CARTPOLE,
    FIRST_SEED,
    REPLAYS,
    SEEDS,
    cartpole_replay,
    returns,
    trained,
)
from fmrl_jax.jobs import DqnConfig, MbpoConfig, OfflineConfig, PetsConfig, PpoConfig, SacConfig

GYMNASIUM_EPISODES = 30
GYMNASIUM = {"pendulum": "Pendulum-v1", "gym:CartPole-v1": "CartPole-v1", "hopper": "Hopper-v5"}
CASES: dict[str, Any] = {
    "sac-pendulum": SacConfig("pendulum", steps=15_000),
    "mbpo-pendulum": MbpoConfig("pendulum", steps=3000),
    "mbpo-pendulum-short": MbpoConfig("pendulum", steps=1500),
    "pets-pendulum": PetsConfig("pendulum", steps=2000),
    "pets-pendulum-short": PetsConfig("pendulum", steps=1000),
    "dqn-cartpole": DqnConfig("gym:CartPole-v1"),
    "ppo-pendulum": PpoConfig("pendulum"),
    "ppo-cartpole": PpoConfig("gym:CartPole-v1"),
    "mbpo-cartpole": REPLAYS["full-replay"],
    "mbpo-cartpole-short": MbpoConfig(CARTPOLE, steps=10_000),
    "offline": OfflineConfig(CARTPOLE),
    "offline-noisy": OfflineConfig(CARTPOLE, noise=0.01),
    "offline-noisy-no-history": OfflineConfig(CARTPOLE, noise=0.01, history=1),
    "sac-hopper": SacConfig("hopper", steps=15_000),
    # With MBPO's ten updates for each step, and then with its critics too.
    "sac-hopper-ten": SacConfig("hopper", steps=15_000, updates=10),
    "sac-hopper-ten-plain": SacConfig("hopper", steps=15_000, updates=10, critic="plain"),
    "mbpo-hopper": MbpoConfig("hopper", steps=15_000),
}


def in_gymnasium(policy: fmrl_jax.Policy, name: str, episodes: int) -> np.ndarray:
    """The returns of a loop such as a user would write."""
    env, key, totals = gymnasium.make(name), jax.random.key(0), np.zeros(episodes)
    for episode in range(episodes):
        (observation, _), memory, ended = env.reset(seed=episode), policy.reset(key), False
        while not ended:
            key, action_key = jax.random.split(key)
            memory, action = policy.act(action_key, memory, observation)
            applied = np.asarray(action).reshape(env.action_space.shape or ())
            observation, reward, terminated, truncated, _ = env.step(applied[()])
            totals[episode] += float(reward)
            ended = terminated or truncated
    return totals


def _row(name: str) -> dict[str, Any]:
    config = CASES[name]
    # Under noise, three seeds differ more than history and its lack do.
    seeds = 1 if config.task == "hopper" else 2 * SEEDS if config.noise else SEEDS
    config = replace(config, seed=FIRST_SEED, seeds=seeds)
    offline = isinstance(config, OfflineConfig)
    data = cartpole_replay("mixed-replay", config.noise) if offline else None
    result = trained("full-replay" if config == REPLAYS["full-replay"] else name, config, data)
    spread = np.mean([run["metrics"]["return_std"] for run in result["runs"]])
    row = {"case": name, "steps": result["config"]["steps"], **returns(result), "spread": spread}
    played = [np.full(1, np.nan)]
    if config.task in GYMNASIUM:
        policies = (fmrl_jax.load(result["out"], run) for run in range(config.seeds))
        played = [in_gymnasium(one, GYMNASIUM[config.task], GYMNASIUM_EPISODES) for one in policies]
    return row | {"in_gymnasium": np.mean(played), "seconds": result["timing"]["total_s"]}


def run(*names: str) -> dict[str, Any]:
    if unknown := set(names) - set(CASES):
        raise fmrl_jax.InputError(
            f"There is no case {min(unknown)}. Choose from {', '.join(CASES)}."
        )
    return {"rows": [_row(name) for name in names or CASES]}
