"""``fmrl forecast``."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fmrl_jax.adapters import SeriesForecaster
from fmrl_jax.adapters.baselines import Ridge, Seasonal
from fmrl_jax.adapters.scoring import calibrate, score
from fmrl_jax.commands.common.messages import announce, command
from fmrl_jax.commands.common.results import write_result
from fmrl_jax.commands.forecast.config import ForecastConfig
from fmrl_jax.commands.forecast.future import Outlook, look_ahead
from fmrl_jax.commands.forecast.plan import CONTEXT, RATES, OwnModel, make_plan, probes
from fmrl_jax.commands.forecast.report import (
    best_run,
    coverage_warnings,
    forecast_figures,
    forecast_verdict,
)
from fmrl_jax.commands.forecast.selection import AUTO, Choice, Trial, select
from fmrl_jax.commands.forecast.training import AdapterTraining
from fmrl_jax.commands.sweeps.driver import sweeping
from fmrl_jax.data import Series, load_series
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.series_windows import PARTS, SeriesSplit
from fmrl_jax.errors import InputError
from fmrl_jax.runs.files import plain, write_text
from fmrl_jax.runs.folder import RunFolder, open_folder
from fmrl_jax.runs.models import save_models
from fmrl_jax.runs.progress import progress_bar, say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.runs.trainer import Trainer
from fmrl_jax.transforms import Scaler

_NOT_CONFIGURATION = ("file", "out", "checkpoint_every", "level")


@command
@sweeping(lambda config: RATES, free=["level"])
def forecast(
    config: ForecastConfig,
    data: Mapping[str, Any] | Series | None = None,
    *,
    model: OwnModel | None = None,
) -> dict[str, Any]:
    """Adapt a pretrained model to a table, score it, and write its forecast and run folder.

    ``data`` is columns in memory in place of the file, and ``model`` replaces the one that the
    config names. ``fmrl_jax.load(result["out"])`` gives a ``WorldModel``.
    """
    if (config.file is None) == (data is None):
        raise InputError("Name one table to forecast, as in: fmrl forecast load.csv --horizon 24")
    config = config if model is None else replace(config, model="own")
    settings = {k: v for k, v in asdict(config).items() if k not in _NOT_CONFIGURATION}
    out = None if config.out is None else Path(config.out)
    with Stopwatch() as stopwatch, open_folder(out, "forecast", settings) as folder:
        if not isinstance(data, Series):
            columns = {
                name: getattr(config, name) for name in ("observations", "time", "missing", "gaps")
            }
            data = load_series(Path(config.file or "") if data is None else data, **columns)
        result, figures, trainer = _run(config, data, model, folder)
        return write_result(result, figures, stopwatch, trainer.resumed_steps)


def _run(
    config: ForecastConfig, series: Series, own: OwnModel | None, folder: RunFolder
) -> tuple[dict[str, Any], list[Any], Trainer]:
    source = "The data" if config.file is None else Path(config.file).name
    plan = make_plan(config, series, source, own)
    runs, split, scaler, values = plan.runs, plan.split, plan.scaler, plan.values
    digest = hashlib.sha256(series.values.tobytes() + series.follows.tobytes())
    if own is not None or ":" in str(config.model):
        probed = plan.data.model(probes(split.context), 8)
        digest.update(repr([f"{x:.3g}" for x in probed.ravel()]).encode())
    tried = len(AUTO) if config.adapter == "auto" else 1  # at most: the budget may end the search
    weights = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(plan.data.model))
    demand = replace(plan.demand, programs=tried, stages=tried, data=weights)
    folder.begin(digest.hexdigest(), demand=demand)
    notes, warnings = [*series.notes, *_notes(config, series, split, scaler)], list(series.warnings)
    announce(config, notes, warnings, folder.path)

    trainer = Trainer(folder.path, config.checkpoint_every, folder.trackers)
    training = AdapterTraining(config, plan.data, runs, trainer)
    choices, untried = select(training)
    if untried:
        notes.append(f"The budget of {config.budget:g} s left no time for: {'; '.join(untried)}.")
    judge = _Judge(training, series, scaler, values, split)
    judged = [judge.of_trial(choice.chosen, f"run {index}") for index, choice in enumerate(choices)]
    save_models(folder.path, [forecaster for forecaster, _ in judged])
    baselines = {"identity": judge.of_trial(choices[0].identity, "the identity")[1]}
    simple: dict[str, Any] = {
        "persistence": Seasonal(1, split.horizon),
        "seasonal": Seasonal.fit(values, split),
        "ridge": Ridge.fit(values, split),
    }
    baselines |= {name: judge.of_folds([one], name)[1] for name, one in simple.items()}

    entries = [
        _entry(run, choice, scores)
        for run, choice, (_, scores) in zip(runs, choices, judged, strict=True)
    ]
    result = plain(
        {
            "command": "forecast",
            "config": asdict(config) | {"horizon": split.horizon, "context": split.context},
            "data": _described(source, series, split, training.folds),
            "runs": entries,
            "baselines": {name: scores["metrics"] for name, scores in baselines.items()},
            "selection": [row for choice in choices for row in choice.rows],
            "period": simple["seasonal"].period,
            "notes": notes,
            "out": folder.path,
        }
    )
    result["forecast_run"] = best = best_run(result["runs"])
    figures, later = [], coverage_warnings(result)
    if best is not None:
        outlook: Outlook = look_ahead(
            judged[best][0], series, split.horizon, config.level, config.seed
        )
        write_text(folder.path / "forecast.csv", outlook.as_csv())
        later += outlook.warnings
        curves = {"ours": judged[best][1], **baselines}
        figures = forecast_figures(
            judged[best][0], series, split, outlook.paths, config.level, curves
        )
    for warning in later:
        say(f"Warning: {warning}")
    result["warnings"] = warnings + later
    result["verdict"] = forecast_verdict(result)
    return result, figures, trainer


class _Judge:
    """Calibrates on validation rows, and scores on test rows. Runs that agree are scored once."""

    def __init__(
        self,
        training: AdapterTraining,
        series: Series,
        scaler: Scaler,
        values: Any,
        split: SeriesSplit,
    ) -> None:
        self.training, self.values, self.split = training, values, split
        self.blank = SeriesForecaster(series.schema, scaler, None, split.context)
        self._known: dict[bytes, tuple[Any, dict[str, Any]]] = {}

    def of_trial(self, trial: Trial, title: str) -> tuple[Any, dict[str, Any]]:
        if not np.isfinite(trial.errors).all():
            return None, {"metrics": {}}
        key = hashlib.sha256(trial.candidate.name.encode())
        for leaf in jax.tree.leaves(trial.adapters):
            key.update(np.asarray(leaf).tobytes())
        if key.digest() not in self._known:
            predictors = [self.training.predictor(adapter) for adapter in trial.adapters]
            own = self.training.config.calibration == "none"
            self._known[key.digest()] = self.of_folds(predictors, title, own)
        return self._known[key.digest()]

    def of_folds(
        self, predictors: list[Any], title: str, uncalibrated: bool = False
    ) -> tuple[Any, dict[str, Any]]:
        split, model = self.split, self.blank.replace(predictor=predictors[0])
        with progress_bar(f"Scoring {title}") as update:
            if not uncalibrated:
                folds = list(zip(predictors, split.folds(), strict=False))
                model = model.replace(calibration=calibrate(folds, self.values, split.context))
            return model, score(
                model, jax.random.key(0), self.values, split.windows("test"), update
            )


def _entry(run: Any, choice: Choice, scores: dict[str, Any]) -> dict[str, Any]:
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


def _described(source: str, series: Series, split: SeriesSplit, folds: int) -> dict[str, Any]:
    parts = {
        name: {"rows": rows, "windows": len(split.windows(name))}
        for name, rows in zip(PARTS, np.diff(split.edges), strict=True)
    }
    return {
        "source": source,
        **{name: getattr(series.schema, name) for name in ("observations", "time", "dt")},
        "rows": len(series.values),
        "incomplete_rows": np.sum(series.unbroken == 0),
        "split": parts,
        "folds": folds,
    }


def _notes(config: ForecastConfig, series: Series, split: SeriesSplit, scaler: Scaler) -> list[str]:
    notes = []
    if config.context is None and split.context < CONTEXT:
        notes.append(f"The context is {split.context:,} rows, to fit the data and the model.")
    if config.horizon is None:
        notes.append(f"The horizon is {split.horizon:,} steps. --horizon sets another.")
    if constant := list(np.array(series.schema.observations)[np.asarray(scaler.scale) == 0]):
        notes.append(
            f"Constant in the training rows, so kept so and not scored: {listed(constant)}."
        )
    return notes
