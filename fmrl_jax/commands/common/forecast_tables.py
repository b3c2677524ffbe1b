"""Forecasts and predictions as the CSV that users open."""

from collections.abc import Mapping, Sequence

import numpy as np

from fmrl_jax.data.files.calendars import Clock
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.runs.files import csv_text


def forecast_csv(
    schema: Schema, columns: Mapping[str, np.ndarray], times: np.ndarray | None, clock: Clock
) -> str:
    """``columns`` has ``[steps, obs]`` values under the suffix of their names."""
    table = forecast_cells(schema, columns, times, clock)
    return csv_text([name for name, _ in table], zip(*(cells for _, cells in table), strict=True))


def forecast_cells(
    schema: Schema, columns: Mapping[str, np.ndarray], times: np.ndarray | None, clock: Clock
) -> list[tuple[str, list[object]]]:
    """The name and the cells of each column of that CSV."""
    own = [
        (name + suffix, [x if x == x else "" for x in values[:, index].tolist()])
        for index, name in enumerate(schema.observations)
        for suffix, values in columns.items()
    ]
    steps, taken = range(1, len(columns[""]) + 1), {schema.time, *(name for name, _ in own)}
    table: list[tuple[str, Sequence[object]]] = [
        ("forecast_step" if "step" in taken else "step", steps)
    ]
    if schema.time and times is not None:
        table.append((schema.time, clock.cells(times, schema.dt)))
    return [(name, [*cells, *[""] * len(steps)][: len(steps)]) for name, cells in (*table, *own)]
