"""``fmrl forecast``."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.adapters import SeriesForecaster
from fmrl_jax.adapters.baselines import Ridge, Seasonal
from fmrl_jax.adapters.forecaster import Predictor
from fmrl_jax.adapters.plan import OwnModel, Plan, make_plan, probes
from fmrl_jax.adapters.scoring import score
from fmrl_jax.adapters.selection import AUTO, Choice, Trial, select
from fmrl_jax.adapters.settings import BATCH_SIZE, HPARAMS
from fmrl_jax.adapters.training import AdapterTraining
from fmrl_jax.backend.default_sizes import scaled_batch
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.common.sizes import with_sizes
from fmrl_jax.commands.forecast.config import ForecastConfig
from fmrl_jax.commands.forecast.future import forecast_futures, futures_csv
from fmrl_jax.commands.forecast.notes import plan_notes, plan_warnings
from fmrl_jax.commands.forecast.report import (
    best_run,
    coverage_warnings,
    forecast_figures,
    forecast_verdict,
    tied_baselines,
)
from fmrl_jax.commands.sweeps.driver import sweeping
from fmrl_jax.commands.sweeps.growth import open_sweep
from fmrl_jax.commands.sweeps.points import plan_grid
from fmrl_jax.data import Series, load_series
from fmrl_jax.data.files.dataframes import DataFrame
from fmrl_jax.data.files.numeric_clocks import AS_RELEASED
from fmrl_jax.data.ids import NO_ID
from fmrl_jax.data.series_windows import PARTS, spread
from fmrl_jax.errors import InputError
from fmrl_jax.extras import local_digest
from fmrl_jax.registry import import_named
from fmrl_jax.reports.page import Plot
from fmrl_jax.runs.files import plain, write_json, write_text
from fmrl_jax.runs.folder import Fingerprint, RunFolder
from fmrl_jax.runs.models import save_models
from fmrl_jax.runs.progress import progress_bar, say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.sweeps import Run
from fmrl_jax.runs.trainer import Trainer

_NOT_CONFIGURATION = ("file", "out", "checkpoint_every", "level", "fixed_intervals")
_FINGERPRINT_VALUES = 256
_Scored = tuple[SeriesForecaster | None, dict[str, Any]]
"""A forecaster with its test scores; None and no metrics after a divergence."""


@command
@sweeping(lambda config: HPARAMS, free=["level", "fixed_intervals"])
def forecast(
    config: ForecastConfig,
    data: Mapping[str, Any] | DataFrame | Series | None = None,
    *,
    model: OwnModel | None = None,
) -> dict[str, Any]:
    """Adapt a pretrained model to a table, score it, and write its forecast and run folder.

    Args:
        config: The command's flags.
        data: Columns in memory, such as a DataFrame, in place of the file.
        model: A ``SeriesModel`` or a JAX function of one series, in place of the config's.

    Returns:
        What ``result.json`` holds. ``fmrl_jax.load(result["out"])`` gives the forecaster.
    """
    if (config.file is None) == (data is None):
        raise InputError("Name one table to forecast, as in: fmrl forecast load.csv --horizon 24")
    config = config if model is None else replace(config, model="own")
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    with Stopwatch() as stopwatch, open_sweep(config, "forecast", settings) as (folder, growth):
        holes: Any = folder.resolve("holes", "mask", "cut")
        as_released = holes == "cut"
        if folder.resolve("intervals", "recent", "fixed") == "fixed":
            config = replace(config, fixed_intervals=True)
        if not isinstance(data, Series):
            data = load_series(
                Path(config.file or "") if data is None else data,
                observations=config.observations,
                time=config.time,
                time_unit=folder.resolve("time_unit", None, AS_RELEASED),
                id=folder.resolve("id", None, NO_ID),
                missing=config.missing,
                gaps=config.gaps,
                holes=holes,
            )
        elif as_released:
            data = replace(data, holes=holes)
        runs, name = growth.arrange(plan_grid(config, config.hparams, HPARAMS)), str(config.model)
        if model is None and ":" in name and not Path(name).exists():
            model = import_named("model", name)
        frozen = name if model is None else model
        sizes = {"batch_size": scaled_batch(BATCH_SIZE)}, {"batch_size": BATCH_SIZE}
        config, chosen = with_sizes(config, folder, *sizes)
        plan = make_plan(config, data, frozen, runs, _source(config), as_released)
        _begin(config, plan, folder, own_model=model is not None)
        trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
        result, figures = _run(config, plan, trainer, folder.path, growth.added, chosen)
        return write_result(result, figures, stopwatch, trainer.resumed_steps)


def _begin(config: ForecastConfig, plan: Plan, folder: RunFolder, own_model: bool) -> None:
    """Record the series and the model, or refuse a folder that holds others."""
    model, context = plan.data.model, plan.split.context
    digest = hashlib.sha256(plan.series.values.tobytes() + plan.series.follows.tobytes())
    if own_model or ":" in str(config.model):
        digest.update(repr([f"{x:.3g}" for x in model(probes(context), 8).ravel()]).encode())
    fingerprint: Fingerprint | None
    if own_model:
        # The digest knows only the first steps, to three digits, and not the head's features.
        outputs = np.hstack(model.read(probes(context), plan.split.horizon))
        fingerprint = spread(outputs.ravel(), _FINGERPRINT_VALUES).tolist()
    else:
        fingerprint = local_digest(config.model)
    # At most so many, as the budget may end the search.
    tried = len(AUTO) if config.adapter == "auto" and plan.adapts else 1
    weights = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(model))
    demand = replace(plan.demand, programs=tried, stages=tried, data=weights)
    folder.begin(digest.hexdigest(), demand=demand, fingerprints={"model": fingerprint})


def _run(
    config: ForecastConfig,
    plan: Plan,
    trainer: Trainer,
    folder: Path,
    added: Sequence[range],
    chosen: list[str],
) -> tuple[dict[str, Any], list[Plot]]:
    series, split = plan.series, plan.split
    notes, warnings = (
        [*series.notes, *chosen, *plan_notes(config, plan)],
        [*series.warnings, *plan_warnings(plan)],
    )
    horizon = config.horizon or split.horizon
    announce(config, notes, warnings, folder)

    choices, untried = _select(plan, trainer, folder, added)
    if untried:
        notes.append(f"The budget of {config.budget:g} s left no time for: {'; '.join(untried)}.")
    scorer = _Scorer(plan, config.fixed_intervals)
    scored = [scorer.trial(choice.chosen, f"run {index}") for index, choice in enumerate(choices)]
    save_models(folder, [forecaster for forecaster, _ in scored])
    seasonal = Seasonal.fit(plan.values, split)
    baselines = {
        "identity": scorer.trial(choices[0].identity, "the identity")[1],
        "persistence": scorer.baseline(Seasonal(1, split.horizon), "persistence"),
        "seasonal": scorer.baseline(seasonal, "seasonal"),
        "ridge": scorer.baseline(Ridge.fit(plan.values, split), "ridge"),
    }
    result = plain(
        {
            "command": "forecast",
            "config": asdict(config) | {"horizon": horizon, "context": split.context},
            "data": _described(config, plan),
            "runs": list(map(_entry, plan.runs, choices, (scores for _, scores in scored))),
            "baselines": {name: scores["metrics"] for name, scores in baselines.items()},
            "selection": [row for choice in choices for row in choice.rows],
            "period": seasonal.period,
            "notes": notes,
            "out": folder,
        }
    )
    result["forecast_run"] = best = best_run(result["runs"])
    result["ties"] = tied_baselines(result, baselines)
    figures, later = [], coverage_warnings(result)
    if best is not None and (model := scored[best][0]) is not None:
        futures, doubts = forecast_futures(
            model, series.parts(), horizon, config.level, config.seed, config.fixed_intervals
        )
        write_text(folder / "forecast.csv", futures_csv(futures))
        later += doubts
        curves = {"ours": scored[best][1], **baselines}
        figures = forecast_figures(model, plan, futures, config, curves)
    for warning in later:
        say(f"Warning: {warning}")
    result["warnings"] = warnings + later
    result["verdict"] = forecast_verdict(result)
    return result, figures


def _select(
    plan: Plan, trainer: Trainer, folder: Path, added: Sequence[range]
) -> tuple[list[Choice], list[str]]:
    """The runs that each command added have a search of their own, which later ones cannot change.

    A file keeps each candidate's seconds, so that a resumed search decides as the first.
    """
    choices, untried = list[Choice](), list[str]()
    for places in added:
        first = places.start
        path = folder / "checkpoints" / (f"search-from{first}.json" if first else "search.json")
        path.parent.mkdir(exist_ok=True)
        training = AdapterTraining(
            replace(plan, runs=plan.runs[first : places.stop]), trainer, first
        )
        seconds = json.loads(path.read_bytes()) if path.exists() else []
        found, left = select(training, seconds, partial(write_json, path))
        for place, choice in zip(places, found, strict=True):
            choices.append(replace(choice, rows=[row | {"run": place} for row in choice.rows]))
        untried += left
    return choices, list(dict.fromkeys(untried))


class _Scorer:
    """Calibrates on validation rows, and scores on test rows. Runs that agree are scored once."""

    def __init__(self, plan: Plan, fixed_intervals: bool) -> None:
        self._plan, self._fixed, self._scored = plan, fixed_intervals, dict[bytes, _Scored]()

    def trial(self, trial: Trial, title: str) -> _Scored:
        if trial.diverged:
            return None, {"metrics": {}}
        weights = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(trial.adapters))
        key = hashlib.sha256(trial.candidate.name.encode() + weights).digest()
        if key not in self._scored:
            self._scored[key] = self._score(partial(self._plan.forecaster, trial.adapters), title)
        return self._scored[key]

    def baseline(self, predictor: Predictor, title: str) -> dict[str, Any]:
        return self._score(partial(self._plan.baseline, predictor), title)[1]

    def _score(self, calibrate: Callable[[], SeriesForecaster], title: str) -> _Scored:
        with progress_bar(f"Scoring {title}") as update:
            model, windows = calibrate(), self._plan.split.windows("test")
            return model, score(model, self._plan.rows, windows, update, self._fixed)


def _entry(run: Run, choice: Choice, scores: dict[str, Any]) -> dict[str, Any]:
    candidate = choice.chosen.candidate
    return {
        "name": candidate.name,
        "seed": run.seed,
        "hparams": dict(run.hparams),
        "status": "finished" if scores["metrics"] else "diverged",
        **scores,
        **asdict(candidate),
        "validation_mse": choice.chosen.errors[0].mean(),
    }


def _source(config: ForecastConfig) -> str:
    return "The data" if config.file is None else Path(config.file).name


def _described(config: ForecastConfig, plan: Plan) -> dict[str, Any]:
    series, split = plan.series, plan.split
    parts = {
        name: {"rows": split.size(name), "windows": len(split.windows(name))} for name in PARTS
    }
    return {
        "source": _source(config),
        **{name: getattr(series.schema, name) for name in ("observations", "time", "dt")},
        **{name: getattr(series.schema, name) for name in ("time_unit", "units")},
        "id": series.schema.episode,
        "series": len(series.ids) or len(series.schema.observations),
        "scored_horizon": split.horizon,
        "rows": len(series.values),
        "incomplete_rows": np.sum(series.unbroken == 0),
        "split": parts,
        "folds": len(plan.data.counts),
    }
