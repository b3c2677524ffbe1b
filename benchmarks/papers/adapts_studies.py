"""Chapter 5's tables and figures (Benechehab 2026), on a folder with the field's four CSV files.

The thesis's model is MOMENT with a tuned head, unless a row says otherwise. Ours is TTM.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy.stats import sem

from benchmarks.tables import show as show
from benchmarks.trained import FOLDER
from fmrl_jax import InputError, load
from fmrl_jax.adapters import score_forecaster
from fmrl_jax.adapters.adapter import UNTRAINED
from fmrl_jax.adapters.errors import errors_of
from fmrl_jax.adapters.plan import make_plan
from fmrl_jax.adapters.settings import Kind
from fmrl_jax.adapters.training import AdapterTraining, Candidate
from fmrl_jax.data import load_series
from fmrl_jax.jobs import ForecastConfig, forecast
from fmrl_jax.runs import grid
from fmrl_jax.runs.files import write_json
from fmrl_jax.runs.folder import read_result
from fmrl_jax.runs.trainer import Trainer

SEEDS = 3
FILES = {
    "etth1": "ETTh1.csv",
    "illness": "national_illness.csv",
    "exchange": "exchange_rate.csv",
    "weather": "weather.csv",
}
ADAPTERS = ("identity", "pca", "linear", "dropout", "linear-vae", "vae")
PRINTED = {
    "etth1-96": (0.411, 0.433, 0.402, 0.395, 0.400, 0.404),
    "etth1-192": (0.431, 0.440, 0.452, 0.446, 0.448, 0.431),
    "illness-24": (2.902, 2.980, 2.624, 2.760, 2.542, 2.461),
    "illness-60": (3.000, 3.079, 3.110, 2.794, 2.752, 2.960),
    "weather-96": (0.177, 0.176, 0.169, 0.156, 0.161, 0.187),
    "weather-192": (0.202, 0.208, 0.198, 0.200, 0.204, 0.226),
    "exchange-96": (0.130, 0.147, 0.167, 0.130, 0.243, 0.455),
    "exchange-192": (0.210, 0.222, 0.304, 0.305, 0.457, 0.607),
}
"""Table 5.1's test MSE, for those adapters."""
MOST_VALUES, STRIDE = 30_000_000, 7
"""Past so many test values (Weather at 192 steps), a study scores every seventh window."""
TIMESFM = "google/timesfm-2.5-200m-transformers"
Rows = list[dict[str, Any]]


def _config(folder: str, task: str, settings: dict[str, Any]) -> ForecastConfig:
    """What a study has measured is kept under its ``out``. Delete that to measure again."""
    data, horizon = task.split("-")
    given = (f"{k}={Path(str(value)).name}" for k, value in settings.items() if k != "sweep")
    out = FOLDER / "-".join([task, *given])
    config = ForecastConfig(Path(folder, FILES[data]), horizon=int(horizon), out=out, **settings)
    return replace(config, split=(8640, 2880, 2880)) if data == "etth1" else config


def _result(folder: str, task: str, **settings: Any) -> dict[str, Any]:
    config = _config(folder, task, settings)
    done = Path(str(config.out), "result.json").exists()
    return read_result(Path(str(config.out)), ["forecast"]) if done else forecast(config)


def _errors(folder: str, task: str, **settings: Any) -> list[float]:
    """Each seed's test MSE, as ``forecast`` finds it, with no baselines or intervals."""
    config = _config(folder, task, settings)
    if not (kept := Path(str(config.out), "mse.json")).exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        runs = grid(range(config.seeds), config.hparams)
        plan = make_plan(config, load_series(Path(str(config.file))), config.model, runs, task)
        trainer = Trainer(kept.parent, config.checkpoint_every)
        training = AdapterTraining(plan, trainer)
        windows = plan.split.windows("test")
        many = len(windows) * plan.split.horizon * plan.values.shape[1] > MOST_VALUES
        test = plan.rows, windows[:: STRIDE if many else 1], plan.split.context
        errors = [
            adapter and np.mean(errors_of(plan.adapted(adapter), *test) ** 2, dtype=float)
            for adapter in training.train(Candidate(cast(Kind, config.adapter), config.halves))
        ]
        write_json(kept, errors)
    return [np.nan if error is None else error for error in json.loads(kept.read_bytes())]


def _seeded(folder: str, task: str, adapter: str, **settings: Any) -> list[float]:
    seeds = 1 if adapter in UNTRAINED else SEEDS
    return _errors(folder, task, adapter=adapter, seeds=seeds, **settings)


def _mean(runs: Rows, metric: str = "mse") -> float:
    return float(np.mean([run["metrics"].get(metric, np.nan) for run in runs]))


def _intervals(runs: Rows, prefix: str) -> dict[str, float]:
    names = {"coverage": "coverage_90", "crps": "crps"}
    names |= {"early": "coverage_90_early", "late": "coverage_90_late"}
    return {prefix + name: _mean(runs, metric) for name, metric in names.items()}


def _with_fixed_intervals(result: dict[str, Any]) -> Rows:
    """The same runs on the same test rows, with their intervals as they were calibrated."""
    sizes = [part["rows"] for part in result["data"]["split"].values()]
    series = load_series(Path(result["config"]["file"])).take(slice(sum(sizes)))
    models = (load(result["out"], run) for run in range(len(result["runs"])))
    return [
        {"metrics": score_forecaster(model, series, start=-sizes[-1], fixed_intervals=True)}
        for model in models
    ]


def auto(folder: str, tasks: Sequence[str]) -> Rows:
    """The default beside the baselines and the best of Table 5.1. Only Illness is quick enough
    for several seeds."""
    rows = []
    for task in tasks or PRINTED:
        result = _result(folder, task, seeds=SEEDS if task == "illness-24" else 1)
        runs, baselines = result["runs"], {k: v["mse"] for k, v in result["baselines"].items()}
        rows.append(
            {"task": task, "auto": _mean(runs), **baselines, "thesis_best": min(PRINTED[task])}
            | _intervals(runs, "")
            | _intervals(_with_fixed_intervals(result), "fixed_")
            | {
                "kept": "; ".join(run["name"] for run in runs),
                "seconds": result["timing"]["total_s"],
            }
        )
    return rows


def adapters(folder: str, tasks: Sequence[str]) -> Rows:
    """Table 5.1: ours, and the thesis's in brackets."""
    rows = []
    for task in tasks or PRINTED:
        errors = [np.mean(_seeded(folder, task, kind)) for kind in ADAPTERS]
        cells = zip(ADAPTERS, errors, PRINTED[task], strict=True)
        rows.append({"task": task} | {kind: f"{a:.3f} ({b:.3f})" for kind, a, b in cells})
    return rows


def models(folder: str, tasks: Sequence[str]) -> Rows:
    """Table 5.2: the gain in % with the adapter that the thesis found best for each model."""
    cases: list[tuple[float, str, str, dict[str, Any]]] = [
        (12.35, ForecastConfig.model, "vae", {"kl_weight": 2.0}),
        (3.64, TIMESFM, "dropout", {"steps": 16, "batch_size": 4, "context": 96}),
    ]
    rows = []
    for printed, model, adapter, settings in cases:
        shared = {"model": model, "context": settings.pop("context", 512)}
        (own,) = _seeded(folder, "illness-24", "identity", **shared)
        errors = np.array(_seeded(folder, "illness-24", adapter, **shared, **settings))
        gains = 100 * (1 - errors / own)
        rows.append(
            {"model": model, "adapter": adapter, "identity": own, "mse": errors.mean()}
            | {"gain": gains.mean(), "standard_error": sem(gains), "thesis_gain": printed}
        )
    return rows


def components(folder: str, tasks: Sequence[str]) -> Rows:
    """Figure 5.3, with one seed."""
    return [
        {"task": task, "adapter": kind}
        | {
            str(size): _errors(folder, task, adapter=kind, components=size)[0]
            for size in (2, 5, 7, 9)
            if size <= 7 or kind != "pca"
        }
        for task in tasks or ("etth1-96", "illness-24")
        for kind in ("linear", "vae", "pca")
    ]


def vae(folder: str, tasks: Sequence[str]) -> Rows:
    """Figure 5.6, with one seed. The ECE is that of the adapter's own samples."""
    betas, sigmas = (
        "kl_weight=0.05,0.5,4",
        "sigma=" + ",".join(f"{np.exp(x / 2):.4f}" for x in (0, 1.5, 3)),
    )
    shared: dict[str, Any] = {"adapter": "vae", "calibration": "none", "seeds": 1}
    fixed = _result(folder, "illness-24", sweep=(betas, sigmas), **shared)
    learned = _result(folder, "illness-24", sweep=(betas,), learn_sigma=True, **shared)
    return [
        {
            "beta": run["hparams"]["kl_weight"],
            "log_variance": "learned"
            if result is learned
            else round(2 * np.log(run["hparams"]["sigma"]), 2),
            **{metric: _mean([run], metric) for metric in ("mse", "ece")},
        }
        for result in (fixed, learned)
        for run in result["runs"]
    ]


def parts(folder: str, tasks: Sequence[str]) -> Rows:
    """Figure 5.7, with one seed."""
    rows = []
    for task in tasks or ("etth1-96", "weather-96", "exchange-96"):
        row = {"task": task, "identity": _seeded(folder, task, "identity")[0]}
        for half in ("both", "encoder", "decoder"):
            row[half] = _errors(folder, task, adapter="linear", halves=half)[0]
        rows.append(row)
    return rows


def run(study: Callable[[str, Sequence[str]], Rows], arguments: Sequence[str]) -> dict[str, Any]:
    folder, *tasks = arguments
    if unknown := set(tasks) - set(PRINTED):
        raise InputError(f"There is no task {min(unknown)}. Choose from {', '.join(PRINTED)}.")
    return {"rows": study(folder, tasks), "model": ForecastConfig.model, "thesis_model": "MOMENT"}
