"""Recorded trajectories: readers, splits and windows."""

from fmrl_jax.data.loading import load_trajectories
from fmrl_jax.data.series import Series, load_series
from fmrl_jax.data.series_windows import SeriesSplit
from fmrl_jax.data.splits import Split, split_trajectories
from fmrl_jax.data.trajectories import Schema, Trajectories
from fmrl_jax.data.windows import Past, Steps, Window

__all__ = [
    "Past",
    "Schema",
    "Series",
    "SeriesSplit",
    "Split",
    "Steps",
    "Trajectories",
    "Window",
    "load_series",
    "load_trajectories",
    "split_trajectories",
]
