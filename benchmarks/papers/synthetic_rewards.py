"""Figures 6.2 to 6.4 (Benechehab 2026), and how near ``reward`` comes to the closed form."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

from benchmarks import tables
from fmrl_jax.commands.bench.gaussian_task import (
    HIDDEN,
    NOISE,
    SIZE,
    SLOPES,
    gaussian_rows,
    reward_problem,
)
from fmrl_jax.jobs import RewardConfig, reward
from fmrl_jax.rewards import QuadraticReward
from fmrl_jax.rewards.learner import RewardLearner, RowData
from fmrl_jax.runs import grid, train

STEPS, EVERY, SEEDS, BEST = 1500, 5, 5, 1 / (2 * NOISE**2)
METHODS: dict[str, tuple[Any, float]] = {
    "NLL": ("nll", 1),
    "MSE": ("mse", 1),
    "PG, identity": ("fixed", 1),
    "PG, optimal": ("fixed", BEST),
}
POINT = np.array([4.0, -3.0], np.float32)
"""The input whose distribution Figure 6.4 follows."""
CORRELATED = np.array([[0.25, 0.4, 0.045], [0.4, 1.0, -0.06], [0.045, -0.06, 0.09]])


@dataclass(frozen=True, kw_only=True)
class Watched(RewardLearner):
    def validate(self, state: Any, hparams: Any, data: RowData) -> Any:
        state, info = super().validate(state, hparams, data)
        found, one = jax.vmap(state.policy)(data.validation.inputs), state.policy(POINT)
        return state, info | {
            "mean_error": jnp.mean((found.mean - data.validation.inputs @ SLOPES) ** 2),
            "variance_error": jnp.mean(abs(found.deviations**2 - NOISE**2)),
            "point_distance": jnp.linalg.norm(one.mean - POINT @ SLOPES),
            "point_deviation": one.deviations.mean(),
        }


def _curves(panels: Any) -> list[dict[str, Any]]:
    """Figures 6.2 and 6.4, by REINFORCE. Each curve is the median over seeds."""
    data, rows = RowData(gaussian_rows(4096, 0), gaussian_rows(512, 1)), []
    for name, (method, size) in METHODS.items():
        learner = Watched(method=method, form="isotropic", estimator="reinforce", hidden=(HIDDEN,))
        hparams = {
            "reward_matrix": size * np.eye(SIZE),
            "learning_rate": 3e-3,
            "decay_steps": STEPS,
        }
        logs = train(
            learner, data, grid(range(SEEDS), hparams), steps=STEPS, log_every=EVERY
        ).history
        curves = {key: np.median(values, axis=1) for key, values in logs.items()}
        for axes, key in zip(
            panels, ("validation_nll", "mean_error", "variance_error"), strict=False
        ):
            axes.plot(curves["step"], curves[key], label=name)
            axes.set(title=key, xlabel="step", yscale="log")
        panels[3].plot(curves["point_distance"], curves["point_deviation"])
        near = curves["step"][curves["mean_error"] < 0.01]
        rows.append(
            {"method": name, "nll": curves["validation_nll"][-1]}
            | {"variance_error": curves["variance_error"][-1]}
            | {"steps_to_a_mean_error_of_0.01": int(near[0]) if len(near) else None}
            | {"widest_deviation": curves["point_deviation"].max()}
        )
    panels[0].legend()
    panels[3].set(title="one input's distribution", xlabel="mean's distance", ylabel="deviation")
    return rows


def _implicit(panels: Any) -> float:
    """Figure 6.3: 100 outer steps of 50 inner ones, and the landscape of longer solves."""
    (problem, policy, start), rows = reward_problem(), gaussian_rows(1024, 0)
    optimiser, path = optax.adam(1e-2), []
    solve, state, found = jax.jit(problem.hypergradient), optimiser.init(start), start
    for _ in range(100):
        gradient, policy, info = solve(policy, found, rows)
        updates, state = optimiser.update(gradient, state)
        found = optax.apply_updates(found, updates)  # type: ignore[assignment]
        path.append((info.loss, found.matrix[0, 0], gradient.log_scale))
    titles = ("outer loss", "u", "hypergradient")
    for axes, title, values in zip(panels, titles, np.transpose(path), strict=False):
        axes.plot(values)
        axes.set(title=title, xlabel="outer step")
    panels[1].axhline(BEST, ls="--", color="k")

    def landscape(size: Any, policy: Any) -> Any:
        for _ in range(4):
            policy = problem.solve(policy, QuadraticReward(SIZE, jnp.log(size) / 2), rows)[0]
        return problem.outer(policy, None, rows)

    sizes = np.linspace(0.5, 5, 19)
    panels[3].plot(sizes, jax.jit(jax.vmap(partial(landscape, policy=policy)))(sizes))
    panels[3].set(title="outer loss by u", xlabel="u")
    return float(path[-1][1])


def _distances(seeds: int = 3, rows: int = 20_000) -> list[float]:
    """Of ``--method implicit --covariance full`` from λ/2 · Σ⁻¹, as a share of its norm."""
    random = np.random.default_rng(1)
    inputs = random.uniform(-5, 5, (rows, 3))
    targets = inputs @ random.normal(size=(3, 3)) + random.multivariate_normal(
        [0] * 3, CORRELATED, rows
    )
    columns = dict(zip("abcxyz", np.hstack([inputs, targets]).T, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        config = RewardConfig(target=tuple("xyz"), method="implicit", seeds=seeds, out=Path(folder))
        runs, best = reward(config, columns)["runs"], np.linalg.inv(CORRELATED) / 2
    return [
        float(np.linalg.norm(run["reward_matrix"] - best) / np.linalg.norm(best)) for run in runs
    ]


def run() -> dict[str, Any]:
    figure = Figure((14, 7), layout="constrained")
    panels: Any = figure.subplots(2, 4)
    result = {"rows": _curves(panels[0]), "u": _implicit(panels[1]), "distances": _distances()}
    return result | {"figure": tables.save_figure(figure, "synthetic-rewards")}


def show(result: dict[str, Any]) -> str:
    distances = ", ".join(f"{distance:.1%}" for distance in result["distances"])
    return (
        f"{tables.show(result)}\nImplicit differentiation ends at u = {result['u']:.3f}; the "
        f"closed form is {BEST:g}.\nA full matrix ends within {distances} of its closed form."
    )
