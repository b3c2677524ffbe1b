"""What ``fmrl predict`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.commands.common.config import Function, Name, Out, TimeUnit


@dataclass(frozen=True)
class PredictConfig:
    """Write a model's forecast, with intervals, for your own file.

    Rows at the file's end that have actions and blank observations are the plan to forecast. A
    model without actions forecasts past the end. Otherwise the file's last rows are forecast from
    those before them, and written beside what was recorded. A run of reward predicts each row.
    """

    folder: Annotated[Positional[Path], arg(metavar="RUN")]
    """A run folder made by fit, forecast or reward, or such a model stored by fmrl_jax.save."""
    file: Annotated[Positional[Path], arg(metavar="FILE")]
    """Recordings or a table with the model's columns."""
    _: KW_ONLY
    horizon: int | None = None
    """Steps to predict: the whole plan, or the horizon that the model was scored on."""
    context: int | None = None
    """How many of the first rows the model is shown. It forecasts those that follow."""
    episode_index: int | None = None
    """Which of the file's episodes, counting from 0; by default the last."""
    id: Name = None
    """The column that names the series of a long table; by default as in the run. The word none
    reads the table as a wide one."""
    level: float = 0.9
    """The share of outcomes that the interval holds."""
    fixed_intervals: bool = False
    """Keep the intervals as they were calibrated. By default they follow the model's errors on the
    rows before the forecast. Those of a run of fit only widen."""
    time_unit: TimeUnit = None
    """What the file's numeric clock counts, if not what the run's did."""
    missing: tuple[float, ...] = ()
    """For a run of forecast: values that stand for a missing one, as well as the run's own."""
    model: Function = None
    """The function that a run of forecast used, if it is your own. A folder stores no code."""
    network: Function = None
    """The model's network, if it is your own. A folder stores no code, so name it again."""
    run: int = 0
    """Which of the folder's runs to use, counting from 0."""
    seed: int = 0
    """The seed of the sample paths."""
    out: Out = None
    """The CSV file to write. By default in a new folder under runs/."""
