"""The harmonic paper's headline: IQ-Learn on Atari Pong, with and without the transform.

Cloning gets all the games, to show that they can be learned from, and IQ-Learn a third of them.
"""

import json
from typing import Any

import jax
import numpy as np

from benchmarks.papers import pong_player
from benchmarks.tables import FOLDER
from benchmarks.tables import show as show
from benchmarks.trained import FIRST_SEED, SEEDS
from fmrl_jax import InputError
from fmrl_jax.agents.returns import episode_returns
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.imitation import imitate, measure_robustness
from fmrl_jax.metrics.intervals import mean_interval
from fmrl_jax.runs.files import plain, write_json

FEW, TEST_GAMES = pong_player.GAMES // 3, 10
CASES: dict[str, dict[str, Any]] = {
    "bc": {"method": "bc"},
    "iq": {"episodes": FEW, "offline": True},
    "iq-harmonic": {"episodes": FEW, "offline": True, "harmonic": True},
}
ONLINE: dict[str, dict[str, Any]] = {
    "online": {"episodes": FEW, "reward_penalty": 0.0},
    "online-harmonic": {"episodes": FEW, "reward_penalty": 0.0, "harmonic": True},
}
"""With the paper's 50,000 steps in the game. They run only when they are named."""
STUDY: Any = {"episodes": 2, "frequencies": (1, 2, 4, 8, 16, 32), "vision_model": "none"}


def _measured(case: str, seed: int) -> dict[str, float]:
    """One seed's figures, which are kept. Delete their file to measure again."""
    if not (kept := FOLDER / f"pong-{case}-{seed}.json").exists():
        env, games = make_env("atari:pong"), dict(np.load(pong_player.recorded(FOLDER)))
        policy = imitate(games, env, seed=seed, **(CASES | ONLINE)[case])
        played = collect_episodes(env, jax.random.key(seed), episodes=TEST_GAMES, policy=policy)
        found = {"return": episode_returns(played).mean()}
        if case != "bc":
            study = measure_robustness(policy, env, seed, discount=0.99, **STUDY)
            for name, wanted in (("without_a_frequency", True), ("under_natural_changes", False)):
                rows = [row for row in study["changes"] if (row["change"] == "frequency") == wanted]
                found[name] = np.mean([row["return"] for row in rows])
            found["greatest_q"] = study["metrics"]["greatest_q"]
        write_json(kept, plain(found))
    return dict(json.loads(kept.read_bytes()))


def run(*cases: str) -> dict[str, Any]:
    """Means over the seeds, with their 95% intervals."""
    if unknown := set(cases) - set(known := CASES | ONLINE):
        raise InputError(f"There is no case {min(unknown)}. Choose from {', '.join(known)}.")
    rows = []
    for case in cases or CASES:
        seeds = [_measured(case, FIRST_SEED + seed) for seed in range(SEEDS)]
        row = {"case": case, "by_seed": " ".join(f"{one['return']:.1f}" for one in seeds)}
        for name in ("return", "without_a_frequency", "under_natural_changes", "greatest_q"):
            values = [one.get(name, np.nan) for one in seeds]
            low, high = mean_interval(values)
            text = f"{np.mean(values):.3g} ({low:.3g} to {high:.3g})"
            row[name] = text if name in seeds[0] else ""
        rows.append(row)
    return {"rows": rows}
