"""Returns on six tasks of the DeepMind Control Suite, with an action repeat of 2."""

from dataclasses import replace
from typing import Any

import fmrl_jax
from benchmarks.tables import show as show
from benchmarks.trained import FIRST_SEED, SEEDS, returns, trained
from fmrl_jax.jobs import MbpoConfig, SacConfig, TdmpcConfig

TASKS = (
    *("cartpole-swingup", "cheetah-run", "walker-walk"),
    *("reacher-easy", "finger-spin", "ball_in_cup-catch"),
)
_CRITICS: Any = ("plain", "residual")
CASES: dict[str, Any] = {
    **{task: TdmpcConfig(f"dmc:{task}", steps=50_000, eval_every=10_000) for task in TASKS},
    "noisy": TdmpcConfig("dmc:cartpole-swingup", steps=30_000, noise=0.02),
    "noisy-no-history": TdmpcConfig("dmc:cartpole-swingup", steps=30_000, noise=0.02, history=1),
    **{
        f"{name}-{critic}": kind("dmc:walker-walk", steps=20_000, critic=critic, seeds=SEEDS)
        for name, kind in (("sac", SacConfig), ("mbpo", MbpoConfig))
        for critic in _CRITICS
    },
}


def _row(name: str) -> dict[str, Any]:
    result = trained(f"dmc-{name}", replace(CASES[name], action_repeat=2, seed=FIRST_SEED))
    row = {"case": name, "steps": result["config"]["steps"], **returns(result)}
    curve = result["runs"][0].get("evaluations", {"values": ()})
    along = " ".join(f"{value:.0f}" for value in curve["values"])
    return row | {"along_the_way": along, "minutes": result["timing"]["total_s"] / 60}


def run(*names: str) -> dict[str, Any]:
    """The cases that are named, or TD-MPC on the six tasks."""
    if unknown := set(names) - set(CASES):
        raise fmrl_jax.InputError(
            f"There is no case {min(unknown)}. Choose from {', '.join(CASES)}."
        )
    return {"rows": [_row(name) for name in names or TASKS]}
