"""Figure 3.7 (Benechehab 2026): the offline return, by the horizon of the model's loss."""

from typing import Any

from benchmarks.tables import show as show
from benchmarks.trained import CARTPOLE, cartpole_replay, returns, trained
from fmrl_jax.jobs import OfflineConfig

SEEDS, BETA = 3, 0.75


def _row(noise: float, horizon: int) -> dict[str, Any]:
    config = OfflineConfig(
        CARTPOLE,
        noise=noise,
        history=1,
        loss_horizon=horizon,
        beta=BETA,
        activation="silu",
        seeds=SEEDS,
        test_episodes=3,
    )
    result = trained(f"offline-{noise}-h{horizon}", config, cartpole_replay("mixed-replay", noise))
    return {"noise": noise, "loss_horizon": horizon, **returns(result)}


def run() -> dict[str, Any]:
    return {"rows": [_row(noise, horizon) for noise in (0.0, 0.01) for horizon in (1, 4, 10)]}
