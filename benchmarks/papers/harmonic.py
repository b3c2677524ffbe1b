"""The test of harmonic learning: IQ-Learn with and without it, beside a control and two baselines.

Each game's demonstrator is our own DQN or, for Pong, a script.
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks import tables
from benchmarks.papers import pong_player
from benchmarks.tables import FOLDER
from benchmarks.tables import show as show
from benchmarks.trained import FIRST_SEED, trained
from fmrl_jax import jobs
from fmrl_jax.envs import make_env
from fmrl_jax.metrics.intervals import mean_interval

GAMES = ("minatar:breakout", "minatar:asterix", "minatar:space-invaders")
METHODS: dict[str, dict[str, Any]] = {
    "iq": {},
    "iq-harmonic": {"harmonic": True},
    "iq-shift": {"shift": True},
    "sqil": {"method": "sqil"},
    "bc": {"method": "bc"},
}
SEEDS, DEMONSTRATIONS, TEST_EPISODES = 5, 20, 100


def demonstrate(task: str) -> tuple[Path, dict[str, Any] | None]:
    """The file of demonstrations, and the result of the DQN that made them."""
    if task == "atari:pong":
        return pong_player.recorded(FOLDER), None
    name = task.replace(":", "-")
    # On Atari, DQN needs millions of steps.
    sizes: Any = {"steps": 10**7} if "atari" in task[:5] else {"test_episodes": TEST_EPISODES}
    dqn = trained(f"{name}-dqn", jobs.DqnConfig(task, seed=FIRST_SEED, **sizes))
    if not (path := FOLDER / f"{name}-demonstrations.npz").exists():
        jobs.collect(jobs.CollectConfig(task, policy=dqn["out"], episodes=DEMONSTRATIONS, out=path))
    return path, dqn


def imitated(name: str, method: str, demonstrations: Path) -> dict[str, Any]:
    config = jobs.ImitateConfig(
        name,
        demos=(str(demonstrations),),
        seed=FIRST_SEED,
        seeds=SEEDS,
        test_episodes=TEST_EPISODES if name.startswith("minatar") else 10,
        **METHODS[method],
    )
    return trained(f"{name.replace(':', '-')}-{method}", config, job=jobs.imitate)


def _row(task: str, method: str, result: dict[str, Any]) -> dict[str, Any]:
    scores = [run["metrics"].get("return", np.nan) for run in result["runs"]]
    interval = " to ".join(f"{end:.3g}" for end in mean_interval(scores))
    row = {"task": task, "method": method, "return": np.mean(scores), "interval": interval}
    return row | _robustness(task, Path(result["out"]))


def _robustness(task: str, folder: Path) -> dict[str, Any]:
    small = task.startswith("minatar")
    sizes: Any = {"episodes": 30} if small else {"episodes": 2, "frequencies": (1, 2, 4, 8, 16, 32)}
    config = jobs.RobustnessConfig(folder, **sizes)
    shaken = trained(f"{folder.name}-robustness", config, job=jobs.robustness)["runs"]

    def mean(metric: str) -> float:
        return float(np.mean(np.array([run["metrics"].get(metric) for run in shaken], float)))

    natural = [x for x in shaken[0]["metrics"] if x.startswith("impact_") and "frequency" not in x]
    return {
        "frequency_impact": mean("impact_frequency"),
        "natural_impact": np.mean([mean(metric) for metric in natural]),
        "greatest_q": mean("greatest_q"),
    }


def run(*named: str) -> dict[str, Any]:
    names, rows = named or GAMES, []
    for name in names:
        make_env(name)  # A wrong name is refused before hours of work.
    figure = Figure((4.5 * len(names), 3.6), layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
        path, dqn = demonstrate(name)
        results = {} if dqn is None else {"dqn": dqn}
        for method in METHODS:
            results[method] = imitated(name, method, path)
            curve = results[method]["summary"][0]["curve"]
            if curve and curve["name"] == "return":
                axes.plot(curve["steps"], curve["mean"], label=method)
                if curve["lower"]:
                    axes.fill_between(curve["steps"], curve["lower"], curve["upper"], alpha=0.15)
        rows += [_row(name, method, result) for method, result in results.items()]
        axes.set(title=name, xlabel="Interactions", ylabel="Return while learning")
        axes.legend()
    return {"rows": rows, "figure": tables.save_figure(figure, "harmonic")}
