"""``fmrl fit``."""

import tempfile
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.commands.common.episode_cache import Shelf
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.common.sources import (
    InMemory,
    Sources,
    as_paths,
    read_fit_sources,
    source_settings,
)
from fmrl_jax.commands.fit.config import FitConfig
from fmrl_jax.commands.fit.plan import SWEPT, Plan, make_plan, plan_runs
from fmrl_jax.commands.fit.report import fit_figures, fit_verdict
from fmrl_jax.commands.fit.selection import Choice, Fold, choose
from fmrl_jax.commands.reward.report import unsolved
from fmrl_jax.commands.sweeps.driver import Sweep
from fmrl_jax.data import Trajectories, Window
from fmrl_jax.data.overlap import fingerprints
from fmrl_jax.dynamics import Ensemble, effective_horizon, horizon_weights, implied_weights
from fmrl_jax.dynamics.baselines import fit_linear
from fmrl_jax.dynamics.ensemble import standard_uncertainty
from fmrl_jax.dynamics.ranges import outside_range
from fmrl_jax.dynamics.scoring import Model, Scores, calibrate, example_forecasts, score
from fmrl_jax.reports.verdict import best_runs
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.models import save_models, save_seen
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer


@command
def fit(
    config: FitConfig, data: InMemory | None = None, *, test: InMemory | None = None
) -> dict[str, Any]:
    """Learn a dynamics model, score it against baselines, and write its run folder.

    ``data`` and ``test`` are recordings in memory, in place of ``config.sources`` and
    ``config.test``. ``fmrl_jax.load(result["out"])`` gives the model.
    """
    with tempfile.TemporaryFile(buffering=0) as file:
        job = partial(_fit, data=data, test=test, shelf=Shelf(file))
        return Sweep("fit", job, config, SWEPT, free=["num_envs"]).run()


def _fit(
    config: FitConfig, data: InMemory | None, test: InMemory | None, shelf: Shelf
) -> dict[str, Any]:
    config = replace(config, sources=as_paths(config.sources), test=as_paths(config.test))
    runs = plan_runs(config)
    settings = source_settings(config)
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "fit", settings) as folder:
        sources = read_fit_sources(config, folder, data, test, shelf)
        plan = make_plan(config, sources, len(runs))
        collected = sum(np.asarray(x).nbytes for x in (sources.collected or {}).values())
        folder.begin(sources.digest, demand=replace(plan.demand, data=collected))
        sources.keep(folder)
        notes = [*sources.data.notes, *(sources.test.notes if sources.test else ()), *plan.notes]
        notes = list(dict.fromkeys(notes))

        trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
        main = Fold.prepare("", plan, trainer, runs, plan.split.train, plan.split.validation)
        warnings = plan.warnings + _test_outside_range(main, plan.test)
        announce(config, notes, warnings, folder.path)
        folds = [
            Fold.prepare(f"fold{number}-", plan, trainer, runs, *parts)
            for number, parts in enumerate(plan.folds, start=1)
        ]
        choices = choose(plan.candidates, main, folds)
        one_steps = [choice.fitted for choice in choose(plan.one_step, main, folds)]

        say("Calibrating and scoring")
        judge = _Judge(main)
        models, scores = zip(*(judge(choice.fitted.model) for choice in choices), strict=True)
        save_seen(folder.path, fingerprints(plan.split.train, plan.split.validation))
        save_models(folder.path, models)
        entries = [
            _entry(run, choice, model, found, main.validation)
            for run, choice, model, found in zip(runs, choices, models, scores, strict=True)
        ]
        best = best_runs(entries)
        warnings += unsolved([entries[index].get("linear_residual", 0) for index in best])
        linear = fit_linear(main.data.coordinates, main.data.train, main.data.validation)
        baselines = {
            "persistence": [judge(linear.persistence())[1]],
            "linear": [judge(linear)[1]],
            # The same seeds and rates as the runs that the verdict is about.
            "one-step": [judge(one_steps[index].model)[1] for index in best or [0]],
        }
        result: dict[str, Any] = {
            "command": "fit",
            "config": asdict(config) | _resolved(plan, choices),
            "data": _describe(sources, plan, judge.windows),
            "runs": entries,
            "best_runs": best,
            "baselines": {name: _average(found) for name, found in baselines.items()},
            "selection": [row for choice in choices for row in choice.selection],
            "notes": notes,
            "warnings": warnings,
            "out": folder.path,
        }
        result = plain(result)
        result["verdict"] = fit_verdict(result)

        figures = []
        if best:
            shown = best[0]
            by_name = {"ensemble": scores[shown]} | {k: v[0] for k, v in baselines.items()}
            figures = fit_figures(
                plan.test.schema,
                {name: found for name, found in by_name.items() if found is not None},
                example_forecasts(models[shown], judge.key, judge.windows),
                {"ensemble": choices[shown].fitted.curves, "one-step": one_steps[shown].curves},
            )
        return write_result(result, figures, stopwatch, trainer.resumed_steps)


class _Judge:
    """Calibrates a model on the validation windows and scores it on the test windows, once."""

    def __init__(self, fold: Fold) -> None:
        self.validation, self.windows = fold.validation, fold.test_windows()
        self.key = jax.random.key(0)
        self._seen: dict[int, tuple[Any, Any, Scores]] = {}

    def __call__(self, model: Model | None) -> tuple[Model | None, Scores | None]:
        if model is None:
            return None, None
        if id(model) not in self._seen:
            calibration_key, test_key = jax.random.split(self.key)
            calibrated = calibrate(model, calibration_key, self.validation)
            self._seen[id(model)] = model, calibrated, score(calibrated, test_key, self.windows)
        return self._seen[id(model)][1:]


def _entry(
    run: Run, choice: Choice, model: Ensemble | None, scores: Scores | None, validation: Window
) -> dict[str, Any]:
    learner = choice.fitted.learner
    weights = run.hparams.get("weights")
    if weights is None:
        weights = horizon_weights(run.hparams["beta"], learner.loss_horizon)
    entry = {
        "name": "ensemble",
        "seed": run.seed,
        "hparams": dict(run.hparams),
        "status": "diverged" if scores is None else "finished",
        "metrics": {} if scores is None else scores.metrics,
        "history": learner.history,
        "loss_horizon": learner.loss_horizon,
        "activation": learner.activation,
        "effective_horizon": effective_horizon(weights),
        "validation_r2_mean": choice.validation_r2,
    }
    if "linear_residual" in choice.fitted.curves:
        entry["linear_residual"] = np.median(choice.fitted.curves["linear_residual"])
    if choice.cross_validation:
        entry["cross_validation"] = choice.cross_validation
    if model is not None and scores is not None:
        entry["r2_by_step"] = np.ma.masked_invalid(scores.r2).mean(axis=1).filled(np.nan)
        entry["coverage_90_by_step"] = scores.coverage
        if learner.loss == "nll":
            entry["implied_weights"] = _implied_weights(model, validation, learner.loss_horizon)
    return entry


def _implied_weights(model: Ensemble, windows: Window, loss_horizon: int) -> Any:
    steps = min(loss_horizon, windows.targets.shape[1])
    rows = windows.context.shape[1] - 1 + steps
    actions = None if windows.actions is None else windows.actions[:, :rows]
    uncertainty = jax.vmap(lambda *window: standard_uncertainty(model, *window, steps))(
        windows.context, actions
    )
    return implied_weights(uncertainty.aleatoric[..., np.asarray(model.coordinates.varying)])


def _resolved(plan: Plan, choices: list[Choice]) -> dict[str, Any]:
    """The settings that were left unset, where all runs ended up with the same."""
    settings: dict[str, Any] = {"horizon": plan.horizon, "steps": plan.steps}
    for name in ("history", "loss_horizon", "activation", "batch_size"):
        values = {getattr(choice.fitted.learner, name) for choice in choices}
        if len(values) == 1:
            settings[name] = values.pop()
    return settings


def _describe(sources: Sources, plan: Plan, windows: Window) -> dict[str, Any]:
    parts = {"training": plan.split.train, "validation": plan.split.validation, "test": plan.test}
    return {
        **sources.describe(),
        "split_by": plan.split.by,
        "split": {
            name: {"episodes": part.num_episodes, "transitions": part.num_transitions}
            for name, part in parts.items()
        },
        "context": plan.context,
        "test_windows": len(windows.targets),
    }


def _average(scores: list[Scores | None]) -> dict[str, Any]:
    finished = [found.metrics for found in scores if found is not None]
    return {name: np.mean([row[name] for row in finished]) for name in (finished or [{}])[0]}


def _test_outside_range(fold: Fold, test: Trajectories) -> list[str]:
    actions = None if test.actions is None else np.delete(test.actions, test.bounds[1:] - 1, axis=0)
    findings = outside_range(fold.data.coordinates, test.observations, actions)
    if len(findings) > 3:
        findings = [f"{findings[0]}, and so do {len(findings) - 1} more columns"]
    return [f"The test data leaves the training range: {finding}." for finding in findings]
