"""``fmrl fit``."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from fmrl_jax.backend.default_sizes import scaled_batch
from fmrl_jax.commands.common.episode_cache import EpisodeCache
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
from fmrl_jax.commands.fit.report import fit_figures
from fmrl_jax.commands.fit.scores import Scored, Scorer, average, comparison
from fmrl_jax.commands.fit.starts import initial_model, read_for, seen_before, seen_warnings
from fmrl_jax.commands.fit.verdict import fit_verdict
from fmrl_jax.commands.reward.report import unsolved
from fmrl_jax.commands.sweeps.driver import Sweep
from fmrl_jax.commands.sweeps.growth import open_sweep
from fmrl_jax.commands.sweeps.points import plan_grid, read_points
from fmrl_jax.data import Trajectories, Window
from fmrl_jax.data.overlap import fingerprints
from fmrl_jax.dynamics import Ensemble, effective_horizon, horizon_weights, implied_weights
from fmrl_jax.dynamics.candidates import BATCH_TRANSITIONS, chosen_network
from fmrl_jax.dynamics.ensemble import standard_uncertainty
from fmrl_jax.dynamics.folds import Fold, describe
from fmrl_jax.dynamics.networks import network_fingerprint
from fmrl_jax.dynamics.plan import Plan, plan_fit, run_hparams
from fmrl_jax.dynamics.pretraining import Stream, default_lanes, for_task
from fmrl_jax.dynamics.ranges import outside_range
from fmrl_jax.dynamics.recipe import Fitting
from fmrl_jax.dynamics.scoring import example_forecasts
from fmrl_jax.dynamics.selection import Choice
from fmrl_jax.dynamics.transfer import Transfer
from fmrl_jax.interfaces import Env
from fmrl_jax.reports.verdict import best_runs
from fmrl_jax.runs.files import plain
from fmrl_jax.runs.folder import RunFolder
from fmrl_jax.runs.identity import weights_digest
from fmrl_jax.runs.models import save_models, save_seen
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer

SWEPT = ("beta", "entropy", "learning_rate", "weight_decay")
"""The settings that are traced, so that one program sweeps them."""
REFIT_NOTE = (
    "The saved model was trained again on all the rows, and the scores are from before that. To "
    "score it as it is, give other recordings as `test`."
)


@command
def fit(
    config: FitConfig,
    data: InMemory | Env | None = None,
    *,
    test: InMemory | None = None,
    init: Ensemble | None = None,
) -> dict[str, Any]:
    """Learn a dynamics model, score it against baselines, and write its run folder.

    Args:
        config: The command's flags. Its source and its network may be objects.
        data: Recordings in memory, or a task, in place of ``config.sources``.
        test: Held-out recordings in memory, in place of ``config.test``.
        init: A model in memory, in place of the folder of ``config.init``.

    Returns:
        The result object. ``fmrl_jax.load(result["out"])`` gives the model.
    """
    with tempfile.TemporaryFile(buffering=0) as file:
        job = partial(_fit, data=data, test=test, init=init, cache=EpisodeCache(file))
        return Sweep("fit", job, config, SWEPT, free=["num_envs"]).run()


def _fit(
    config: FitConfig,
    data: InMemory | Env | None,
    test: InMemory | None,
    init: Ensemble | None,
    cache: EpisodeCache,
) -> dict[str, Any]:
    config = replace(config, sources=as_paths(config.sources), test=as_paths(config.test))
    runs = plan_grid(config, run_hparams(config, read_points(config)[0]), SWEPT)
    settings = source_settings(config)
    with Stopwatch() as stopwatch, open_sweep(config, "fit", settings) as (folder, growth):
        runs = growth.arrange(runs)
        init = initial_model(config, init)
        sources = read_for(
            init,
            config,
            partial(read_fit_sources, folder=folder, data=data, test=test, cache=cache),
        )
        config = _with_stored_defaults(config, folder)
        batch = folder.resolve(
            "batch_transitions", scaled_batch(BATCH_TRANSITIONS), BATCH_TRANSITIONS
        )
        sizes: dict[str, Any] = {"runs": len(runs), "batch_transitions": batch}
        if init is not None:
            sizes["transfer"] = Transfer.of(
                init, sources.data.schema, config.init_map, sources.label
            )
        if config.stream and sources.env is not None:
            lanes = folder.resolve("stream_envs", default_lanes())
            sizes["stream"], sources.chosen["num_envs"] = Stream.of(sources.env, lanes), lanes
        sized = config if sources.env is None else for_task(config, sources.env)
        plan = plan_fit(sized, sources.data, sources.test, label=sources.label, **sizes)
        collected = sum(np.asarray(x).nbytes for x in (sources.collected or {}).values())
        network = network_fingerprint(chosen_network(sized), sources.data.schema)
        folder.begin(
            sources.digest,
            demand=replace(plan.demand, data=collected),
            fingerprints={
                "task": sources.fingerprint,
                "network": network,
                "init": None if init is None else weights_digest(init),
            },
        )
        sources.keep(folder)
        notes = [*sources.data.notes, *(sources.test.notes if sources.test else ()), *plan.notes]
        notes = list(dict.fromkeys(notes))

        trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
        fitting = Fitting.prepare(plan, runs, trainer)
        main, warnings = fitting.main, plan.warnings + _test_outside_range(fitting.main, plan.test)
        warnings += seen_warnings(plan, inherited := seen_before(config))
        announce(config, notes, warnings, folder.path)
        choices = fitting.choose()
        one_steps = [choice.fitted for choice in fitting.choose(one_step=True)]

        say("Calibrating and scoring")
        # Test rows that were split off join a refit too, and then cannot score it.
        scorer = Scorer(fitting, refit=config.refit and sources.test is not None)
        with ThreadPoolExecutor(1) as thread:  # Scoring is mostly NumPy, on one core.
            linear = thread.submit(scorer.linear_baselines)
            scored = [scorer.of_run(choice.fitted, index) for index, choice in enumerate(choices)]
        models: list[Any] = [one and one.model for one in scored]
        failed = [index for index, one in enumerate(scored) if one and one.refit_diverged]
        if config.refit and sources.test is None:
            again = [x and fitting.refit(choices[i].fitted, x, i) for i, x in enumerate(models)]
            failed = [index for index, model in enumerate(models) if model and not again[index]]
            models = [new or old for new, old in zip(again, models, strict=True)]
            trained_again = sum(not choice.fitted.untouched for choice in choices)
            notes += [REFIT_NOTE] * (len(failed) < trained_again)
        warnings += [
            f"Training run {index} again on all the rows diverged, so it is saved as it was before."
            for index in failed
        ]
        seen = [plan.data] if config.refit else [plan.split.train, plan.split.validation]
        save_seen(folder.path, np.union1d(fingerprints(*seen), inherited))
        save_models(folder.path, models)
        entries = [_entry(*one, main.validation) for one in zip(runs, choices, scored, strict=True)]
        best = best_runs(entries)
        warnings += unsolved([entries[index].get("linear_residual", 0) for index in best])
        baselines = {name: [one] for name, one in linear.result().items()}
        # The same seeds and rates as the runs that the verdict is about.
        found = (scorer.of_run(one_steps[index], index) for index in best or [0])
        baselines["one-step"] = list(filter(None, found))
        if init is not None:
            fresh = (scorer.of_run(x, i) for i in best if (x := choices[i].scratch) is not None)
            baselines["scratch"] = list(filter(None, fresh))
        ours = list(filter(None, (scored[index] for index in best)))
        result: dict[str, Any] = {
            "command": "fit",
            "config": asdict(config) | sources.chosen | _resolved(plan, choices),
            "data": _describe(sources, plan, main.test_windows),
            "runs": entries,
            "best_runs": best,
            "baselines": {name: average(found) for name, found in baselines.items()},
            **(comparison(ours, baselines, fitting) if ours else {}),
            "selection": [row for choice in choices for row in choice.selection],
            "notes": notes,
            "warnings": warnings,
            "out": folder.path,
        }
        result = plain(result)
        result["verdict"] = fit_verdict(result)

        figures = []
        if best:
            by_name = {"ensemble": ours[0]} | {k: v[0] for k, v in baselines.items() if v}
            trained = {"ensemble": choices[best[0]].fitted, "one-step": one_steps[best[0]]}
            figures = fit_figures(
                plan.test,
                by_name,
                example_forecasts(ours[0].model, jax.random.key(0), main.test_windows),
                {name: one.curves for name, one in trained.items() if one.curves},
            )
        return write_result(result, figures, stopwatch, trainer.resumed_steps)


def _with_stored_defaults(config: FitConfig, folder: RunFolder) -> FitConfig:
    """A folder resumes with the meaning that ``auto`` had when it was begun."""
    defaults: dict[str, Any] = {"network": "auto", "optimiser": "auto", "selection": "race"}
    unset = {name: x for name, x in defaults.items() if getattr(config, name) == "auto"}
    return replace(config, **{name: folder.resolve(name, x) for name, x in unset.items()})


def _entry(run: Run, choice: Choice, scored: Scored | None, validation: Window) -> dict[str, Any]:
    learner = choice.fitted.learner
    weights = run.hparams.get("weights")
    if weights is None:
        weights = horizon_weights(run.hparams["beta"], learner.loss_horizon)
    entry = {
        "name": "ensemble",
        "seed": run.seed,
        "hparams": dict(run.hparams),
        "status": "diverged" if scored is None else "finished",
        "metrics": {} if scored is None else scored.metrics,
        **choice.fitted.about,
        "effective_horizon": effective_horizon(weights),
        "validation_r2_mean": choice.validation_r2,
    }
    if "linear_residual" in choice.fitted.curves:
        entry["linear_residual"] = np.median(choice.fitted.curves["linear_residual"])
    if choice.cross_validation:
        entry["cross_validation"] = choice.cross_validation
    if scored is not None:
        model, scores = scored.model, scored.scores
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
    settings["feedthrough"] = plan.feedthrough
    learners = [choice.fitted.learner for choice in choices]
    chosen = [describe(learner) | {"batch_size": learner.batch_size} for learner in learners]
    # With any other network these two are no settings, and a config that has them is refused.
    sizes = ("history", "activation") if all(one.network is None for one in learners) else ()
    for name in (*sizes, "loss_horizon", "batch_size"):
        values = {one[name] for one in chosen}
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


def _test_outside_range(fold: Fold, test: Trajectories) -> list[str]:
    actions = None if test.actions is None else np.delete(test.actions, test.bounds[1:] - 1, axis=0)
    findings = outside_range(fold.data.coordinates, test.observations, actions)
    if len(findings) > 3:
        findings = [f"{findings[0]}, and so do {len(findings) - 1} more columns"]
    return [f"The test data leaves the training range: {finding}." for finding in findings]
