"""Whether rows lie where a model was trained. A network knows nothing of anywhere else."""

from typing import Any

import numpy as np

from fmrl_jax.dynamics.coordinates import TURN, Coordinates
from fmrl_jax.transforms.scaling import Scaler

MARGIN = 0.05
"""How far past the training rows a value may go unremarked, as a share of their range."""


def outside_range(coordinates: Coordinates, observations: np.ndarray, actions: Any) -> list[str]:
    """A phrase for each column of these rows that leaves the range of the training rows."""
    schema = coordinates.schema
    found = outside_scaler(
        coordinates.observations, observations, schema.observations, schema.angles
    )
    if coordinates.actions is not None and actions is not None:
        found += outside_scaler(coordinates.actions, actions, schema.actions)
    return found


def outside_scaler(
    scaler: Scaler, rows: np.ndarray, names: tuple[str, ...], angles: tuple[str, ...] = ()
) -> list[str]:
    """The same for the columns that a scaler was fitted on. Empty cells do not count."""
    found = []
    for name, values, low, high in zip(names, rows.T, *scaler.extremes(), strict=True):
        offsets = values - (low + high) / 2
        if name in angles:
            offsets = offsets - TURN * np.round(offsets / TURN)
        worst = np.nan_to_num(np.abs(offsets)).argmax()
        if abs(offsets[worst]) > (0.5 + MARGIN) * (high - low) + 1e-12 * abs(high):
            digits = 4 + int(np.clip(np.log10((abs(high) + 1e-300) / (high - low + 1e-300)), 0, 8))
            found.append(
                f"{name} reaches {values[worst]:.{digits}g}, and training saw "
                f"{low:.{digits}g} to {high:.{digits}g}"
            )
    return found
