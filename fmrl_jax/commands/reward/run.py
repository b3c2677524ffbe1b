"""``fmrl reward``."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.reward.config import RewardConfig
from fmrl_jax.commands.reward.plan import Plan, make_plan
from fmrl_jax.commands.reward.report import reward_figures, reward_verdict, reward_warnings
from fmrl_jax.commands.reward.scores import constant_policy, score
from fmrl_jax.commands.sweeps.driver import sweeping
from fmrl_jax.commands.sweeps.points import plan_grid
from fmrl_jax.data.files.sources import open_table
from fmrl_jax.errors import InputError
from fmrl_jax.reports.verdict import best_runs
from fmrl_jax.rewards import QuadraticReward, heuristic_reward
from fmrl_jax.rewards.learner import RewardLearner, RowData, Rows
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.models import save_models
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.runner import Training
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer

RATES = ("entropy", "learning_rate", "weight_decay")
VALIDATIONS, VALIDATION_ROWS = 80, 8192
SHRINKAGE = {"numbers": 1e-4, "classes": 0.1}
_NOT_CONFIGURATION = ("file", "out", "checkpoint_every")


@command
@sweeping(lambda config: RATES)
def reward(config: RewardConfig, data: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Train a policy on a table, score it against baselines, and write its run folder.

    ``data`` is columns in memory in place of the file. ``fmrl_jax.load(result["out"])`` gives a
    ``TableModel``.
    """
    if (config.file is None) == (data is None):
        raise InputError("Name one table, as in: fmrl reward loans.csv --target default")
    if config.method == "implicit" and config.estimator == "reinforce":
        raise InputError(
            "The Hessian of REINFORCE is not the objective's, so implicit cannot use it. Choose "
            "--estimator exact or reparameterised."
        )
    hparams = {name: float(getattr(config, name)) for name in RATES}
    runs = plan_grid(config, hparams, RATES)
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "reward", settings) as folder:
        plan = make_plan(
            config, open_table(Path(config.file or "") if data is None else data), len(runs)
        )
        config, digest = _resolved(config, plan), hashlib.sha256(repr(plan.blank).encode())
        for leaf in jax.tree.leaves(plan.parts):
            digest.update(leaf.tobytes())
        stages = len({"nll", config.method})
        folder.begin(
            digest.hexdigest(), demand=replace(plan.demand, programs=stages, stages=stages)
        )
        announce(config, plan.notes, plan.warnings, folder.path)

        trainer = _Trainer(
            config, plan, runs, Trainer(folder.path, config.checkpoint_every, folder.trackers)
        )
        likely = trainer.train("nll")
        training = likely if config.method == "nll" else trainer.train(config.method, likely)
        models = trainer.models(training)
        save_models(folder.path, models)
        test, entries = plan.parts["test"], trainer.entries(training)
        best = best_runs(entries)
        others = trainer.entries(likely)  # The baseline chooses its own setting.
        theirs = [others[index]["metrics"] for index in best_runs(others)]
        blind = plan.blank.replace(
            policy=constant_policy(plan.parts["training"], trainer.data.classes)
        )
        result = {
            "command": "reward",
            "config": asdict(config),
            "data": _described(config, plan),
            "runs": entries,
            "best_runs": best,
            "baselines": {
                "nll": {k: np.mean([row[k] for row in theirs]) for k in (theirs or [{}])[0]},
                "commonest" if plan.blank.classes else "mean": score(blind, test),
            },
            "notes": plan.notes,
            "warnings": plan.warnings,
            "out": folder.path,
        }
        result = plain(result)
        result["verdict"] = reward_verdict(result)
        for warning in (later := reward_warnings(result)):
            say(f"Warning: {warning}")
        result["warnings"] += later
        figures = []
        if best:
            logs: dict[str, Any] = {"nll": likely.history, config.method: training.history}
            curves = {
                name: {k: v[:, best[0]] for k, v in log.items()} for name, log in logs.items()
            }
            figures = reward_figures(
                models[best[0]], test, curves, entries[best[0]]["reward_matrix"]
            )
        return write_result(result, figures, stopwatch, trainer.trainer.resumed_steps)


class _Trainer:
    def __init__(self, config: RewardConfig, plan: Plan, runs: list[Run], trainer: Trainer) -> None:
        self.config, self.plan, self.runs, self.trainer = config, plan, runs, trainer
        scaler, classes = plan.blank.scaler, len(plan.blank.classes)
        scales = np.ones(classes) if scaler is None else np.asarray(scaler.scale, float)
        self.scales = scales[scales > 0]
        # The identity and an isotropic matrix are meant in the table's units. The other forms are
        # the same in any, and are best found in standard ones.
        units = np.ones(len(self.scales))
        if config.covariance == "isotropic":
            units = self.scales / np.sqrt(np.mean(self.scales**2))
        units = self.scales if config.method == "identity" else units
        step = -(-len(plan.parts["validation"].inputs) // VALIDATION_ROWS)
        validation = jax.tree.map(lambda leaf: leaf[::step], plan.parts["validation"])
        self.data = RowData(plan.parts["training"], validation, classes, units)

    def train(self, method: Any, likely: Training | None = None) -> Training:
        config, runs = self.config, {}
        for index, run in enumerate(self.runs):
            own: dict[str, Any] = {"decay_steps": float(config.steps)}
            if method == "heuristic" and likely is not None:
                own["reward_matrix"] = self._heuristic(likely.models[index][0], run).matrix
            runs[index] = replace(run, hparams={**run.hparams, **own})
        learner = RewardLearner(
            method="fixed" if method in ("identity", "heuristic") else method,
            form=config.covariance,  # type: ignore[arg-type]
            estimator=config.estimator,
            hidden=tuple(config.hidden) if config.architecture == "network" else (),
            batch_size=config.batch_size,
        )
        every = -(-config.steps // VALIDATIONS)
        title = "Maximum likelihood" if method == "nll" else f"The method {method}"
        return self.trainer.train(
            method, title, learner, self.data, runs, steps=config.steps, log_every=every
        )

    def models(self, training: Training) -> list[Any]:
        return [
            self.plan.blank.replace(policy=policy) if status == "finished" else None
            for (policy, _), status in zip(training.models, training.statuses, strict=True)
        ]

    def entries(self, training: Training) -> list[dict[str, Any]]:
        entries, parts = [], self.plan.parts
        for index, (run, model) in enumerate(zip(self.runs, self.models(training), strict=True)):
            matrix, factors = None, self.data.units / self.scales
            if model and self.config.method not in ("nll", "mse"):
                matrix = np.asarray(training.models[index][1].matrix) * np.outer(factors, factors)
            checks = score(model, parts["validation"]) if model else {}
            entry = {
                "name": self.config.method,
                "seed": run.seed,
                "hparams": dict(run.hparams),
                "status": training.statuses[index],
                "metrics": score(model, parts["test"]) if model else {},
                **{f"validation_{name}": value for name, value in checks.items()},
                "reward_matrix": matrix,
            }
            if "linear_residual" in training.history:
                entry["linear_residual"] = np.median(training.history["linear_residual"][:, index])
            entries.append(entry)
        return entries

    def _heuristic(self, policy: Any, run: Run) -> QuadraticReward:
        rows: Rows = self.data.train
        values = np.eye(self.data.classes)[rows.targets] if self.data.classes else rows.targets
        if self.config.spread == "residuals":
            found = policy.of_rows(rows.inputs)
            values = values - (found.probabilities if self.data.classes else found.mean)
        shrinkage = SHRINKAGE["classes" if self.data.classes else "numbers"]
        form: Any = self.config.covariance
        return heuristic_reward(values * self.data.units, run.hparams["entropy"], form, shrinkage)


def _resolved(config: RewardConfig, plan: Plan) -> RewardConfig:
    chosen: Any = ("classification", "isotropic", "targets")
    if not plan.blank.classes:
        chosen = ("regression", "full", "residuals")
    named = zip(("problem", "covariance", "spread"), chosen, strict=True)
    return replace(config, **{name: one for name, one in named if getattr(config, name) == "auto"})


def _described(config: RewardConfig, plan: Plan) -> dict[str, Any]:
    model = plan.blank
    return {
        "source": "The data" if config.file is None else Path(config.file).name,
        "inputs": [column.name for column in model.features.columns],
        "targets": model.targets,
        "classes": model.classes,
        "reward_rows": model.reward_rows,
        "unlabelled_rows": plan.unlabelled,
        "split": {name: {"rows": len(rows.inputs)} for name, rows in plan.parts.items()},
    }
