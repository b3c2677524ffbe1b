"""The studies of chapter 4 and appendix C (Benechehab 2026), on recordings that you name.

Each gives rows for one file.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.papers.context_mlp import ContextMlp
from benchmarks.tables import show as show
from fmrl_jax.data import load_trajectories
from fmrl_jax.jobs import CompareConfig, EvaluateConfig, compare, evaluate

MODEL = "openai-community/gpt2"
MODELS = ("distilbert/distilgpt2", MODEL, "HuggingFaceTB/SmolLM2-135M")
VARIANTS = ("vicl", "dicl-s", "dicl-sa")
FEWER: dict[str, Any] = {"windows": 5, "samples": 8}
"""The thesis's count of trajectories, and few paths, where a study has many settings."""
Rows = Iterator[dict[str, Any]]


def _compare(file: str, models: list[str], own: Any = None, **settings: Any) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        config = CompareConfig(
            (file,), models=tuple(models), context_lengths=1, out=Path(folder), **settings
        )
        return compare(config, models=own)["runs"]


def _scores(run: dict[str, Any]) -> dict[str, Any]:
    first = {"mse_first_step": run["mse_by_step"][0]}
    return first | {key: run["metrics"][key] for key in ("mse", "ks", "coverage_90", "seconds")}


def errors(file: str) -> Rows:
    """Figure 4.4: the error over 20 steps from a context of 300, and the time it takes."""
    models = ["persistence", "mean", "linear", "ensemble", *(f"{x}:{MODEL}" for x in VARIANTS)]
    for run in _compare(file, models, {"mlp": ContextMlp()}):
        detail = {key: run[key] for key in ("intervals", "mse_by_dimension", "mse_by_step")}
        yield {"model": run["name"].partition(":")[0], **_scores(run), **detail}


def returns(file: str) -> Rows:
    """Figure 4.7: the return's relative error, with k steps predicted from a context of 500."""
    for name in ("mean", "linear", "mlp", *(f"{x}:{MODEL}" for x in VARIANTS)):
        with tempfile.TemporaryDirectory() as folder:
            config = EvaluateConfig((file,), model=name, context=500, samples=4, out=Path(folder))
            (run,) = evaluate(config, model=ContextMlp() if name == "mlp" else None)["runs"]
        curve = run["relative_error_by_step"]
        points = {f"percent_at_{k}": 100 * curve[k - 1] for k in (20, 100, 500) if k <= len(curve)}
        yield {
            "model": name.partition(":")[0],
            **points,
            "seconds": run["metrics"]["seconds"],
            "relative_error_by_step": curve,
        }


def components(file: str) -> Rows:
    """Figure C.1: DICL-(s, a) by its number of components."""
    schema = load_trajectories(file).schema
    features = len(schema.observations) + len(schema.actions)
    for count in sorted({min(count, features) for count in (1, 2, 4, -(-features // 2), features)}):
        (run,) = _compare(file, [f"dicl-sa:{MODEL}"], components=count, **FEWER)
        yield {"components": count, **_scores(run)}


def models(file: str) -> Rows:
    """Section C.8: DICL-(s) by its language model."""
    for run in _compare(file, [f"dicl-s:{name}" for name in MODELS], **FEWER):
        yield {"model": run["name"].partition(":")[2], **_scores(run)}


def run(study: Callable[[str], Rows], files: tuple[str, ...]) -> dict[str, Any]:
    return {"rows": [{"file": Path(file).stem, **row} for file in files for row in study(file)]}
