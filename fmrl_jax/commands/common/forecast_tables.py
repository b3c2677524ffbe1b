"""Forecasts and predictions as the CSV that users open."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np

from fmrl_jax.data.trajectories import Schema
from fmrl_jax.runs.files import csv_text


def forecast_csv(
    schema: Schema, columns: Mapping[str, np.ndarray], times: np.ndarray | None, utc: bool
) -> str:
    """``columns`` has ``[steps, obs]`` values under the suffix of their names."""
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
        table.append((schema.time, _time_cells(times, utc)))
    names, cells = zip(*table, *own, strict=True)
    return csv_text(names, zip_longest(*(column[: len(steps)] for column in cells), fillvalue=""))


def _time_cells(times: np.ndarray, utc: bool) -> Sequence[object]:
    if times.dtype.kind != "M":
        return times.tolist()
    if not utc and (times == times.astype("datetime64[D]")).all():
        return times.astype("datetime64[D]").astype(str).tolist()
    texts = times.astype("datetime64[ns]").astype(str)
    return [text.rstrip("0").rstrip(".") + "Z" * utc for text in texts]
