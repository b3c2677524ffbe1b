"""``fmrl predict``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fmrl_jax.adapters import SeriesForecaster
from fmrl_jax.commands.common.messages import command
from fmrl_jax.commands.predict.config import PredictConfig
from fmrl_jax.commands.predict.dynamics import predict_dynamics
from fmrl_jax.commands.predict.prediction import Prediction
from fmrl_jax.commands.predict.series import predict_series
from fmrl_jax.commands.predict.table import predict_table
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.errors import InputError, as_flags
from fmrl_jax.registry import import_named
from fmrl_jax.rewards import TableModel
from fmrl_jax.runs.files import check_output, plain, write_text
from fmrl_jax.runs.folder import new_folder, require_command
from fmrl_jax.runs.models import load
from fmrl_jax.runs.progress import say
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.settings import check_settings


@command
def predict(config: PredictConfig) -> dict[str, Any]:
    """Write the mean and the interval of a forecast, in the user's column names and units.

    Args:
        config: The command's flags.

    Returns:
        The result object. Its ``out`` is the CSV file that was written.
    """
    with Stopwatch() as stopwatch:
        check_settings(config)
        file = Path(config.file)
        if config.out is not None:
            check_output(Path(config.out), ".csv")
            if Path(config.out).exists() and file.exists() and file.samefile(config.out):
                raise InputError(f"--out would overwrite {file}. Name another file.")
        found = _predict(config)
        name = "predictions.csv" if found.horizon is None else "forecast.csv"
        out = Path(config.out or new_folder("predict") / name)
        out.parent.mkdir(parents=True, exist_ok=True)
        write_text(out, found.csv)
        notes = [as_flags(line, vars(config)) for line in found.notes]
        warnings = [as_flags(line, vars(config)) for line in found.warnings]
        for line in (*notes, *(f"Warning: {text}" for text in warnings)):
            say(line)
        run = {"name": found.name, "seed": config.seed, "hparams": {}, "status": "finished"}
        result = {
            "command": "predict",
            "config": asdict(config) | {"horizon": found.horizon, "context": found.context},
            "verdict": found.verdict,
            "runs": [run | {"metrics": {}}],
            "baselines": {},
            "notes": notes,
            "warnings": warnings,
            "out": out,
            "timing": stopwatch.timing() | {"resumed_steps": 0},
        }
        return plain(result)


def _predict(config: PredictConfig) -> Prediction:
    require_command(Path(config.folder), ["fit", "forecast", "reward", "save"])
    own = import_named("model", config.model)
    model = load(config.folder, config.run, model=own, network=config.network)
    if isinstance(model, Ensemble):
        return predict_dynamics(config, model)
    if isinstance(model, SeriesForecaster):
        return predict_series(config, model)
    if isinstance(model, TableModel):
        return predict_table(config, model)
    raise InputError(
        f"{config.folder} holds a model of the class {type(model).__name__}, which predict cannot "
        "use. Name a folder with one from fit, forecast or reward, or from their recipes."
    )
