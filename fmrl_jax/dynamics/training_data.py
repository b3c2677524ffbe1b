"""Recordings made ready for a learner."""

from typing import Any

import jax
import numpy as np
from flax import struct

from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.data.windows import Steps, Window
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.errors import InputError

EARLY_STOPPING_WINDOWS = 128


class TrainingData(struct.PyTreeNode):
    """What all runs and members share, in standard units."""

    coordinates: Coordinates
    train: Steps
    validation: Any
    """A batch of ``Window``s, on which members are stopped early. Only ``validate`` reads it."""

    @classmethod
    def from_trajectories(
        cls, train: Trajectories, validation: Trajectories, *, context: int = 1, horizon: int = 1
    ) -> "TrainingData":
        """Scale by the training rows. Validation forecasts ``horizon`` from ``context`` rows."""
        coordinates = Coordinates.fit(train)
        windows = standard_windows(
            coordinates, validation, context, horizon, EARLY_STOPPING_WINDOWS
        )
        return cls(coordinates, _standard_steps(coordinates, train), windows)

    def with_steps(self, steps: Steps) -> "TrainingData":
        """The same scales and validation, to train on other steps, given in the user's units."""
        return self.replace(train=self.coordinates.standardise(steps))


def standard_windows(
    coordinates: Coordinates, data: Trajectories, context: int, horizon: int, limit: int
) -> Window:
    """At most ``limit`` whole windows, evenly spread, in standard units on the host."""
    steps = _standard_steps(coordinates, data)
    starts = steps.whole_starts(context, horizon, limit)
    if not len(starts):
        raise InputError(
            f"No unbroken stretch holds {context} rows of context and {horizon} steps: the longest "
            f"has {np.diff(data.bounds).max()} rows. Shorten the context or the horizon."
        )
    return steps.window(starts, context, horizon)


def _standard_steps(coordinates: Coordinates, data: Trajectories) -> Steps:
    return jax.device_get(coordinates).standardise(Steps.from_trajectories(data))
