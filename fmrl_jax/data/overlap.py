"""Whether one data set repeats another."""

import numpy as np

from fmrl_jax.data.trajectories import Trajectories

RUN = 10
"""Single rows may match by chance, on a coarse sensor. This many in a row do not."""


def repeated_share(data: Trajectories, other: Trajectories) -> float:
    """The share of ``data``'s runs of changing observations that ``other`` holds too."""
    _, ours = _runs(data)
    return float(np.isin(ours, _runs(other)[1]).mean()) if len(ours) else 0.0


def fingerprints(*parts: Trajectories) -> np.ndarray:
    """Hashes by which these rows can be recognised, and from which they cannot be read."""
    return np.unique(np.concatenate([_runs(part)[1] for part in parts]))


def recognised_rows(data: Trajectories, known: np.ndarray) -> np.ndarray:
    """Which rows lie in a run with one of these fingerprints."""
    starts, hashes = _runs(data)
    found = np.zeros(len(data.observations), bool)
    found[starts[np.isin(hashes, known), None] + np.arange(RUN)] = True
    return found


def _runs(data: Trajectories) -> tuple[np.ndarray, np.ndarray]:
    """The first row and the hash of each run. Run folders store these, so they cannot change."""
    if len(data.observations) < RUN:
        return np.zeros(0, int), np.zeros(0, np.uint64)
    rows = np.zeros(len(data.observations), np.uint64)
    for column in data.observations.T:
        # In float32, a row is the same whether it was saved as text or as an array.
        rows = _mix(rows, column.astype(np.float32).view(np.uint32))
    windows = np.lib.stride_tricks.sliding_window_view(rows, RUN)
    hashes = np.zeros(len(windows), np.uint64)
    for values in windows.T:
        hashes = _mix(hashes, values)
    # A machine at rest repeats itself in any recording.
    starts = np.flatnonzero((windows[:, 1:] != windows[:, :-1]).all(axis=1))
    return starts, hashes[starts]


def _mix(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    mixed = (hashes ^ values) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))
