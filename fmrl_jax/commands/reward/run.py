"""``fmrl reward``."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.common.sizes import with_sizes
from fmrl_jax.commands.reward.config import RewardConfig
from fmrl_jax.commands.reward.report import Curves, reward_figures, reward_verdict, reward_warnings
from fmrl_jax.commands.sweeps.driver import sweeping
from fmrl_jax.commands.sweeps.growth import open_sweep
from fmrl_jax.commands.sweeps.points import plan_grid
from fmrl_jax.data.files.dataframes import DataFrame
from fmrl_jax.data.files.sources import open_table
from fmrl_jax.errors import InputError
from fmrl_jax.reports.page import Plot
from fmrl_jax.reports.verdict import best_runs
from fmrl_jax.rewards.plan import Plan, default_batch_size, make_plan
from fmrl_jax.rewards.scoring import constant_policy, score
from fmrl_jax.rewards.settings import BATCH_SIZE, HPARAMS, Method
from fmrl_jax.rewards.training import PolicyTraining
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.models import save_models
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.trainer import Trainer

_NOT_CONFIGURATION = ("file", "out", "checkpoint_every")


@command
@sweeping(lambda config: HPARAMS)
def reward(
    config: RewardConfig, data: Mapping[str, Any] | DataFrame | None = None
) -> dict[str, Any]:
    """Train a policy on a table, score it against baselines, and write its run folder.

    Args:
        config: The command's flags.
        data: Columns in memory, such as a DataFrame, in place of the file.

    Returns:
        What ``result.json`` holds. ``fmrl_jax.load(result["out"])`` gives the ``TableModel``.
    """
    if (config.file is None) == (data is None):
        raise InputError("Name one table, as in: fmrl reward loans.csv --target default")
    runs = plan_grid(config, config.hparams, HPARAMS)
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    with Stopwatch() as stopwatch, open_sweep(config, "reward", settings) as (folder, growth):
        runs = growth.arrange(runs)
        table = open_table(Path(config.file or "") if data is None else data, config.target)
        sizes = {"batch_size": default_batch_size(table)}, {"batch_size": BATCH_SIZE}
        config, chosen = with_sizes(config, folder, *sizes)
        plan, stages = make_plan(config, table, len(runs)), len({"nll", config.method})
        plan.notes.extend(chosen)
        folder.begin(_digest(plan), demand=replace(plan.demand, programs=stages, stages=stages))
        announce(config, plan.notes, plan.warnings, folder.path)
        trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
        result, figures = _run(config, PolicyTraining(plan, runs, trainer), folder.path)
        return write_result(result, figures, stopwatch, trainer.resumed_steps)


def _run(
    config: RewardConfig, training: PolicyTraining, folder: Path
) -> tuple[dict[str, Any], list[Plot]]:
    plan, test = training.plan, training.plan.parts["test"]
    trained = {"nll": training.train("nll"), config.method: training.train(config.method)}
    save_models(folder, models := plan.models(trained[config.method]))
    entries, nll_entries = _entries(training, config.method), _entries(training, "nll")
    # The baseline chooses its own setting.
    nll = [nll_entries[index]["metrics"] for index in best_runs(nll_entries)]
    classes = len(plan.template.classes)
    constant = plan.template.replace(policy=constant_policy(plan.parts["training"], classes))
    result = plain(
        {
            "command": "reward",
            "config": asdict(config) | asdict(plan.settings),
            "data": _described(config, plan),
            "runs": entries,
            "best_runs": best_runs(entries),
            "baselines": {
                "nll": {name: np.mean([row[name] for row in nll]) for name in (nll or [{}])[0]},
                "commonest" if classes else "mean": score(constant, test),
            },
            "notes": plan.notes,
            "warnings": plan.warnings,
            "out": folder,
        }
    )
    result["verdict"] = reward_verdict(result)
    for warning in (later := reward_warnings(result)):
        say(f"Warning: {warning}")
    result["warnings"] += later
    best = next(iter(result["best_runs"]), None)
    if best is None or (model := models[best]) is None:
        return result, []
    curves: Curves = {
        method: {name: log[:, best] for name, log in one.history.items()}
        for method, one in trained.items()
    }
    return result, reward_figures(model, test, curves, entries[best]["reward_matrix"])


def _entries(training: PolicyTraining, method: Method) -> list[dict[str, Any]]:
    entries, plan, trained = [], training.plan, training.train(method)
    for index, (run, model) in enumerate(zip(training.runs, plan.models(trained), strict=True)):
        has_reward = model is not None and method not in ("nll", "mse")
        checks = score(model, plan.parts["validation"]) if model else {}
        entry = {
            "name": method,
            "seed": run.seed,
            "hparams": dict(run.hparams),
            "status": trained.statuses[index],
            "metrics": score(model, plan.parts["test"]) if model else {},
            **{f"validation_{name}": value for name, value in checks.items()},
            "reward_matrix": training.in_table_units(trained.models[index][1])
            if has_reward
            else None,
        }
        if "linear_residual" in trained.history:
            entry["linear_residual"] = np.median(trained.history["linear_residual"][:, index])
        entries.append(entry)
    return entries


def _described(config: RewardConfig, plan: Plan) -> dict[str, Any]:
    model = plan.template
    return {
        "source": "The data" if config.file is None else Path(config.file).name,
        "inputs": [column.name for column in model.features.columns],
        "targets": model.targets,
        "classes": model.classes,
        "reward_rows": model.reward_rows,
        "unlabelled_rows": plan.unlabelled,
        "split": {name: {"rows": len(rows.inputs)} for name, rows in plan.parts.items()},
    }


def _digest(plan: Plan) -> str:
    digest = hashlib.sha256(_full_repr(plan.template).encode())
    for leaf in jax.tree.leaves(plan.parts):
        digest.update(leaf.tobytes())
    return digest.hexdigest()


def _full_repr(value: object) -> str:
    """The ``repr`` that plain dataclasses would have. Stored digests depend on this very text."""
    if is_dataclass(value):
        named = (f"{one.name}={_full_repr(getattr(value, one.name))}" for one in fields(value))
        return f"{type(value).__name__}({', '.join(named)})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_full_repr, value))}{',' * (len(value) == 1)})"
    return repr(value)
