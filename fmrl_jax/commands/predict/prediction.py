"""What ``predict`` makes of any kind of model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.commands.predict.config import PredictConfig
from fmrl_jax.data.holes import Holes
from fmrl_jax.data.ids import NO_ID
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError
from fmrl_jax.reports.numbers import amount
from fmrl_jax.reports.units import joined, name_and_unit
from fmrl_jax.runs.folder import locate, read_config


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The table to write, and what the result says of it."""

    csv: str
    name: str
    """That of the method which made the model."""
    verdict: str
    notes: list[str]
    warnings: list[str]
    context: int | None = None
    """The rows before a forecast."""
    horizon: int | None = None
    """Its steps."""


def forecast_verdict(config: PredictConfig, rows: int | None, horizon: int, of: str = "") -> str:
    """``of`` says what the rows count in, if not in the file. Without rows it is the last."""
    level = f"{100 * config.level:g}%"
    row = "the last row" if rows is None else f"row {rows:,}"
    return f"Forecast {horizon:,} steps after {row}{of}, with {level} intervals."


def last_values(schema: Schema, paths: Iterable[np.ndarray]) -> str:
    """A sentence on where a forecast ends in the first columns whose unit is known, if any.

    ``paths`` are the mean and the interval's two ends, each ``[horizon, obs]``.
    """
    ends = []
    for column, *values in zip(schema.observations, *(path[-1] for path in paths), strict=True):
        name, unit = name_and_unit(column, schema.units)
        mean, lower, upper = map(amount, values)
        ends += [f"{name} at {mean} {unit} ({lower} to {upper})"] * bool(unit)
    return f" It ends with {joined(ends)}." if ends else ""


def run_settings(config: PredictConfig) -> dict[str, Any]:
    """Those of the command that made the model. A folder from ``save`` has none."""
    return read_config(locate(Path(config.folder), config.run)[0])["config"]


def run_holes(config: PredictConfig) -> Holes:
    """How the run read empty cells. In a folder that resolved no setting, each one cut."""
    record = read_config(locate(Path(config.folder), config.run)[0])
    usual = "mask" if "resolved" in record or record["command"] == "save" else "cut"
    # A part that an older sweep gained has recorded that it cuts.
    return record.get("resolved", {}).get("holes", usual)


def run_id(config: PredictConfig) -> str | None:
    """The column of the series' names. A run of the first release looked for none."""
    return config.id or (NO_ID if run_holes(config) == "cut" else run_settings(config).get("id"))


def refuse_flags(config: PredictConfig, command: str, *names: str) -> None:
    """Refuse settings that mean nothing to the models of this command."""
    for name in names:
        if getattr(config, name) != getattr(PredictConfig, name):
            raise InputError(f"`{name}` does not apply to a run of {command}. Leave it out.")
