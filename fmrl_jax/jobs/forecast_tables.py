"""A forecast as the CSV that users open."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from fmrl_jax.data.trajectories import Schema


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
    table: list[tuple[str, Any]] = [("forecast_step" if "step" in taken else "step", steps)]
    if schema.time and times is not None:
        table.append((schema.time, _spelled(times, utc)))
    names, cells = zip(*table, *own, strict=True)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    # A spreadsheet would run a name that starts like a formula.
    writer.writerow("'" + name if name.startswith(tuple("=+-@\t\r")) else name for name in names)
    for row in range(len(steps)):
        writer.writerow(column[row] if row < len(column) else "" for column in cells)
    return text.getvalue()


def _spelled(times: np.ndarray, utc: bool) -> list[Any]:
    if times.dtype.kind != "M":
        return times.tolist()
    if not utc and (times == times.astype("datetime64[D]")).all():
        return times.astype("datetime64[D]").astype(str).tolist()
    texts = times.astype("datetime64[ns]").astype(str)
    return [text.rstrip("0").rstrip(".") + "Z" * utc for text in texts]
