"""Whether one data set repeats another."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fmrl_jax.data.trajectories import Trajectories

RUN = 10
"""Single readings may match by chance, on a coarse sensor. This many in a row do not."""


def repeated_share(data: Trajectories, other: Trajectories) -> float:
    """The share of ``data``'s runs of changing observations that ``other`` holds too."""
    *_, ours = _runs(data)
    return float(np.isin(ours, _runs(other)[-1]).mean()) if len(ours) else 0.0


def fingerprints(*parts: Trajectories) -> np.ndarray:
    """Hashes by which these rows can be recognised, and from which they cannot be read."""
    return np.unique(np.concatenate([_runs(part)[-1] for part in parts]))


def recognised_rows(data: Trajectories, known: np.ndarray) -> np.ndarray:
    """Which rows lie in a run with one of these fingerprints."""
    starts, stops, hashes = _runs(data)
    found, size = np.isin(hashes, known), len(data.observations) + 1
    opened, closed = (np.bincount(ends[found], minlength=size) for ends in (starts, stops))
    return np.cumsum(opened - closed)[:-1] > 0


def _runs(data: Trajectories) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's first row, the row after it, and its hash. Run folders store such hashes.

    A coarse sensor holds a value for many rows, so a run is of readings and how long each lasts.
    """
    rows = np.zeros(len(data.observations), np.uint64)
    for column in data.observations.T:
        # In float32, a row is the same whether it was saved as text or as an array.
        rows = _mix(rows, column.astype(np.float32).view(np.uint32))
    edges = np.flatnonzero(np.concatenate([[True], rows[1:] != rows[:-1], [True]]))
    if len(edges) <= RUN:
        return np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.uint64)
    readings = rows[edges[:-1]]
    windows = sliding_window_view(readings, RUN)
    hashes = np.zeros(len(windows), np.uint64)
    for values in sliding_window_view(_mix(readings, np.diff(edges).astype(np.uint64)), RUN).T:
        hashes = _mix(hashes, values)
    # A machine at rest flickers between two readings in any recording.
    kept = np.flatnonzero((windows[:, 2:] != windows[:, :-2]).any(axis=1))
    return edges[kept], edges[kept + RUN], hashes[kept]


def _mix(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    mixed = (hashes ^ values) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))
