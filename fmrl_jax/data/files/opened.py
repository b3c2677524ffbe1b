"""What every reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fmrl_jax.data.files.tables import Table
from fmrl_jax.data.trajectories import Schema


@dataclass(frozen=True)
class OpenedSource:
    """A source's columns. A file of arrays also declares their roles and flags its rows."""

    table: Table
    declared: Schema | None = None
    starts: np.ndarray | None = None
    cuts: np.ndarray | None = None
    terminal: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    integer_actions: bool = False
    """Whether the declared actions were stored as integers, and may therefore be choices."""
    vectors: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each column of lists, the columns that its entries became. Its name stands for all."""
    ids: np.ndarray | None = None
    """In a long table, the series of each row: 0, 1, 2, ... in the order of their first rows."""
