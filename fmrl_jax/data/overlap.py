"""Whether one data set repeats another."""

import numpy as np

from fmrl_jax.data.trajectories import Trajectories

RUN = 10
"""Single rows may match by chance, on a coarse sensor. This many in a row do not."""


def repeated_share(data: Trajectories, other: Trajectories) -> float:
    """The share of ``data``'s runs of changing observations that ``other`` holds too."""
    ours = _run_hashes(data)
    return float(np.isin(ours, _run_hashes(other)).mean()) if len(ours) else 0.0


def _run_hashes(data: Trajectories) -> np.ndarray:
    if len(data.observations) < RUN:
        return np.zeros(0, np.uint64)
    rows = np.zeros(len(data.observations), np.uint64)
    for column in data.observations.T:
        rows = _mix(rows, np.ascontiguousarray(column).view(np.uint64))
    windows = np.lib.stride_tricks.sliding_window_view(rows, RUN)
    hashes = np.zeros(len(windows), np.uint64)
    for values in windows.T:
        hashes = _mix(hashes, values)
    # A machine at rest repeats itself in any recording.
    return hashes[(windows[:, 1:] != windows[:, :-1]).all(axis=1)]


def _mix(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    mixed = (hashes ^ values) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))
