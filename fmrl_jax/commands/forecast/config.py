"""What ``fmrl forecast`` takes. Nothing here imports JAX."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional, arg

from fmrl_jax.adapters.settings import DEFAULT_MODEL, ForecastSettings
from fmrl_jax.commands.common.config import Name, Names, Out, SweepConfig


@dataclass(frozen=True, kw_only=True)
class _SeriesConfig:
    """How the file is read, which model continues it, and what forecast.csv shows."""

    level: float = 0.9
    """The share of outcomes that the interval in forecast.csv holds."""
    fixed_intervals: bool = False
    """Keep the intervals as they were calibrated. By default they follow the recent errors."""
    observations: Names = ()
    """The columns to predict; by default all numeric ones but the clock."""
    time: Name = None
    """The clock; by default a column named like one, or the first with dates."""
    time_unit: Literal["d", "h", "min", "s", "ms", "us", "ns"] | None = None
    """What a numeric clock counts; by default what its header or its size tells, or seconds."""
    id: Name = None
    """The column that names the series of a long table; by default unique_id, or one that plainly
    does. The word none reads the table as a wide one."""
    missing: tuple[float, ...] = ()
    """Values that stand for a missing one, such as -9999."""
    gaps: Literal["cut", "ignore"] = "cut"
    """Whether a gap in the clock ends a window, or is ignored, as between trading days."""

    model: Annotated[str, arg(metavar="ID")] = DEFAULT_MODEL
    """A TTM, Chronos, TimesFM, MOMENT or Moirai model on Hugging Face or in a folder; linear, which
    is fitted to the file; or MODULE:NAME, a JAX function from one series to its next steps."""


@dataclass(frozen=True)
class ForecastConfig(ForecastSettings, _SeriesConfig, SweepConfig):
    """Forecast related series with a pretrained model, and an adapter if one helps."""

    file: Annotated[Positional[Path | None], arg(metavar="FILE")] = None
    """A table (CSV, Parquet, .xlsx, .mat) with a row for each time and a column for each series, or
    a long one with a column of the series' names."""
    _: KW_ONLY
    split: Annotated[tuple[float, float, float], arg(metavar="TRAIN VALIDATION TEST")] = (
        ForecastSettings.split
    )
    budget: Annotated[float, arg(metavar="SECONDS")] = ForecastSettings.budget

    seeds: int = 1
    """How many seeds to run side by side."""
    sweep: Annotated[tuple[str, ...], arg(metavar="NAME=V1,V2 [...]")] = ()
    """A grid over any other settings, or a TOML file with a grid or a random search. It is crossed
    with the seeds."""
    out: Out = None
    """The run folder; the same command again resumes it. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """The longest time between checkpoints."""
