"""What ``train`` and ``imitate`` share: training policies, scoring them and writing the result."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.agents.recipe import Recipe
from fmrl_jax.agents.returns import Returns, score_policies
from fmrl_jax.agents.training import Setup, policies_of, train_runs
from fmrl_jax.commands.common.playing import play
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.train.config import TrainConfig
from fmrl_jax.commands.train.report import train_figures, train_verdict
from fmrl_jax.envs.spec import schema_of, spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.interfaces import Env, Policy
from fmrl_jax.reports.numbers import counted
from fmrl_jax.reports.summaries import summarise
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.models import save_models
from fmrl_jax.runs.progress import progress_bar
from fmrl_jax.runs.runner import Training
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer

TEST_SEED = 2**31
"""Every policy meets the same episodes, from a seed that no flag can give to training."""
CURVE_POINTS = 100


@dataclass(frozen=True)
class Trained:
    """One run after its training."""

    run: Run
    policy: Policy | None
    """None if it diverged."""
    curve: dict[str, Any]
    validation: float
    """What a sweep is decided on."""
    env: Env
    """Where it is scored."""
    evaluations: dict[str, Any] | None = None
    """The curve of its returns without exploration, if they were measured."""


@dataclass(frozen=True)
class Outcome:
    """The trained runs of a job, and what its result says about them."""

    config: TrainConfig
    source: str
    trained: list[Trained]
    trainer: Trainer
    metric: str = "return"
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def train_policies(
    recipe: Recipe,
    env: Env,
    setup: Setup,
    runs: list[Run],
    trainer: Trainer,
    stage: str | None = None,
) -> tuple[list[Trained], Training]:
    """The runs with their learning curves. Their validation is left to the caller."""
    training, trained = train_runs(recipe, setup, dict(enumerate(runs)), trainer, stage), []
    for index, policy in enumerate(policies_of(training)):
        log = {key: values[:, index] for key, values in training.history.items()}
        name, weights = ("return", log["episodes"]) if "episodes" in log else ("loss", 1)
        curve = binned_curve(name, log["step"] * setup.steps_each, log[name], weights)
        evaluated = evaluation_curve(training, index, setup.steps_each)
        trained.append(Trained(runs[index], policy, curve, np.nan, env, evaluated))
    return trained, training


def evaluation_curve(training: Training, run: int, steps_each: int = 1) -> dict[str, Any] | None:
    """What ``eval_every`` measured of one run."""
    if (returns := training.history.get("eval_return")) is None:
        return None
    kept = np.isfinite(returns[:, run])
    steps = training.history["step"][kept, run] * steps_each
    return {"name": "eval_return", "steps": steps, "values": returns[kept, run]}


def finish(
    outcome: Outcome,
    folder: Path,
    stopwatch: Stopwatch,
    command: str,
    name: str,
    recorded: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Store and score the policies, and write the result.

    ``name`` is that of the runs, and ``recorded`` adds to the description of the data.
    """
    config, metric, first = outcome.config, outcome.metric, outcome.trained[0].env
    save_models(folder, [one.policy for one in outcome.trained])
    entries: list[dict[str, Any]] = []
    scores = score_runs(outcome.trained, TEST_SEED, config.test_episodes, "Scoring")
    for one, score in zip(outcome.trained, scores, strict=True):
        entries.append(
            {
                "name": name,
                "seed": one.run.seed,
                "hparams": dict(one.run.hparams),
                "status": "diverged" if score is None else "finished",
                "metrics": {} if score is None else score.metrics(metric),
                "episode_returns": [] if score is None else score.returns,
                "validation_return": one.validation,
                "curve": one.curve,
                **({"evaluations": one.evaluations} if one.evaluations else {}),
            }
        )
    baselines = dict(outcome.baselines)
    if metric == "return" or any(one.policy is not None for one in outcome.trained):
        random = play(first, TEST_SEED, config.test_episodes, title="Scoring random actions")
        baselines = {"random": Returns.of(random).metrics(metric)} | baselines
    spec = spec_of(first)
    keys = ("action_low", "action_high", "max_steps", "image_shape", "stack")
    described = {key: getattr(spec, key) for key in keys} | (recorded or {})
    if metric == "return":  # Recordings without a task do not tell.
        described["action_repeat"] = traits_of(first).steps_per_action
    algorithm = {"algorithm": name} if command == "train" else {}
    result = plain(
        {
            "command": command,
            "config": algorithm | asdict(config),
            "data": {"source": outcome.source, **asdict(schema_of(first)), **described},
            "metric": metric,
            "runs": entries,
            "baselines": baselines,
            "notes": outcome.notes,
            "warnings": outcome.warnings,
            "out": folder,
        }
    )
    result["summary"] = summarise(result)
    result["verdict"] = train_verdict(result)

    def episodes_of(index: int) -> dict[str, np.ndarray]:
        one, score = outcome.trained[index], scores[index]
        return (score and score.played) or play(
            one.env, TEST_SEED, config.test_episodes, None, one.policy, f"Showing run {index}"
        )

    figures = train_figures(result, episodes_of)
    return write_result(result, figures, stopwatch, outcome.trainer.resumed_steps)


def score_runs(
    trained: list[Trained], seed: int, episodes: int, title: str
) -> list[Returns | None]:
    """Each run's returns in the same episodes of its task, or None if it diverged."""
    by_task: dict[int, dict[int, Policy]] = defaultdict(dict)
    for place, one in enumerate(trained):
        if one.policy is not None:
            by_task[id(one.env)][place] = one.policy
    scores: dict[int, Returns] = {}
    for policies in by_task.values():
        with progress_bar(f"{title} {counted(len(policies), 'run')}") as update:
            env = trained[min(policies)].env
            found = score_policies(env, seed, episodes, list(policies.values()), update)
        scores |= zip(policies, found, strict=True)
    return [scores.get(place) for place in range(len(trained))]


def with_validation(trained: list[Trained], scores: list[Returns | None]) -> list[Trained]:
    """The runs, each with its mean return as what a sweep is decided on."""
    return [
        one if score is None else replace(one, validation=score.returns.mean())
        for one, score in zip(trained, scores, strict=True)
    ]


def binned_curve(
    name: str, steps: np.ndarray, values: np.ndarray, weights: np.ndarray | float
) -> dict[str, Any]:
    """At most ``CURVE_POINTS`` weighted means. A stretch without weight has no point."""
    firsts = np.unique(np.linspace(0, len(steps), CURVE_POINTS, endpoint=False).astype(int))
    weights = np.broadcast_to(weights, values.shape)
    totals, counts = (
        np.add.reduceat(x, firsts) for x in (np.nan_to_num(values) * weights, weights)
    )
    lasts, kept = np.append(firsts[1:], len(steps)) - 1, counts > 0
    return {"name": name, "steps": steps[lasts][kept], "values": totals[kept] / counts[kept]}
