"""Recordings made ready for a learner."""

import jax
import numpy as np
from jaxtyping import PyTree

from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.data.windows import Steps, Window
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.errors import InputError
from fmrl_jax.pytrees import Node

EARLY_STOPPING_WINDOWS = 128


class TrainingData(Node):
    """What all runs and members share, in standard units."""

    coordinates: Coordinates
    """The scales of the training rows."""
    train: Steps
    """The transitions that windows are cut from."""
    validation: PyTree
    """A batch of ``Window``s, on which members are stopped early. Only ``validate`` reads it."""

    @classmethod
    def from_trajectories(
        cls, train: Trajectories, validation: Trajectories, *, context: int = 1, horizon: int = 1
    ) -> "TrainingData":
        """Standardise recordings, and cut the validation windows.

        Args:
            train: The rows to train on, which also set the scales.
            validation: The rows that stop members early.
            context: The rows that each validation forecast starts from.
            horizon: The steps that it predicts.

        Returns:
            The data for an ``EnsembleLearner``.
        """
        return cls.in_coordinates(Coordinates.fit(train), train, validation, context, horizon)

    @classmethod
    def in_coordinates(
        cls,
        coordinates: Coordinates,
        train: Trajectories,
        validation: Trajectories,
        context: int,
        horizon: int,
    ) -> "TrainingData":
        """Do as ``from_trajectories`` does, with scales that are known already.

        Args:
            coordinates: Those of a model, which may also hold feedthrough, integrators and bounds.
            train: The rows to train on.
            validation: The rows that stop members early.
            context: The rows that each validation forecast starts from.
            horizon: The steps that it predicts.

        Returns:
            The data for an ``EnsembleLearner``.
        """
        windows = standard_windows(
            coordinates, validation, context, horizon, EARLY_STOPPING_WINDOWS
        )
        return cls(coordinates, standard_steps(coordinates, train), windows)

    def with_steps(self, steps: Steps) -> "TrainingData":
        """Replace the steps to train on.

        Args:
            steps: Transitions in the user's units. They may be traced.

        Returns:
            The data with the same scales and validation windows.
        """
        return self.replace(train=self.coordinates.standardise(steps))


def standard_windows(
    coordinates: Coordinates, data: Trajectories, context: int, horizon: int, limit: int
) -> Window:
    """At most ``limit`` whole windows, evenly spread, in standard units on the host."""
    steps = standard_steps(coordinates, data)
    starts = steps.whole_starts(context, horizon, limit)
    if not len(starts):
        raise InputError(
            f"No unbroken stretch holds {context} rows of context and {horizon} steps: the longest "
            f"has {np.diff(data.bounds).max()} rows. Shorten the context or the horizon."
        )
    return steps.window(starts, context, horizon)


def standard_steps(coordinates: Coordinates, data: Trajectories) -> Steps:
    return jax.device_get(coordinates).standardise(Steps.from_trajectories(data))
