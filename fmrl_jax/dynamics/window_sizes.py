"""How long the windows are that a model is validated and scored on."""

from collections.abc import Sequence

import numpy as np

from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.errors import InputError

HORIZON = 100
CONTEXT = 32
FEWEST_WINDOWS = 8
FEWEST_HORIZONS = 3
"""Windows overlap, so a part that is barely a horizon long is a single trial."""


def stretch_lengths(data: Trajectories) -> np.ndarray:
    """The steps in each unbroken stretch."""
    return np.diff(data.bounds) - 1


def window_sizes(
    parts: Sequence[np.ndarray],
    horizon: int | None,
    history: int | None,
    label: str,
    wanted_context: int = CONTEXT,
) -> tuple[int, int]:
    """The horizon and the context: as asked for, or shrunk to leave room for enough windows.

    ``parts`` are the ``stretch_lengths`` of each held-out part, and ``label`` names the data.
    """

    def count(span: int) -> int:
        return min(int(np.maximum(lengths - span + 1, 0).sum()) for lengths in parts)

    # A window of context c and horizon h spans c - 1 + h steps.
    longest = min(int(lengths.max()) for lengths in parts)
    spans = range(longest, max(longest - FEWEST_WINDOWS, 0), -1)
    most = next((span for span in spans if count(span) >= FEWEST_WINDOWS), 0)
    history = history or 1
    if not most:
        raise InputError(
            f"{label} is too short: validation and test need {FEWEST_WINDOWS} steps each, and one "
            f"has {count(1)}. Record 50 rows at the very least, or more episodes."
        )
    if (needed := (horizon or 1) + history - 1) > most:
        raise InputError(
            f"The held-out part of {label} has room for windows of {most:,} steps, and a horizon "
            f"of {horizon or 1:,} after a history of {history:,} needs {needed:,}. "
            "Lower `horizon` or `history`, or record more."
        )
    # The length of the stretch that a typical step lies in.
    usual = min(int(np.median(np.repeat(lengths, lengths))) for lengths in parts)
    horizon = horizon or max(
        min(HORIZON, 2 * usual // 3, count(1) // FEWEST_HORIZONS, most - history + 1), 1
    )
    return horizon, max(
        history, min(wanted_context, (usual - horizon + 1) // 2, most - horizon + 1)
    )


def most_windows(context: int, horizon: int, size: int) -> int:
    """How many windows to score, of observations of this size."""
    return int(np.clip(2**22 // ((context + horizon) * size), 128, 1024))
