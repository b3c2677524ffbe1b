"""How far to widen a forecast's intervals, by only the errors that are known when it is made."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np
from jaxtyping import Bool, Float, Int

RECENT_HORIZONS, RECENT_ROWS = 4, 192
"""A forecast counts as recent for the longer of these two."""
MOST_FORECASTS, FEWEST_FORECASTS, MOST_SERIES = 48, 12, 2048
"""How many are made in that time. A table of many columns gets fewer."""
HALF_LIFE = 0.15
"""An error's weight halves in this share of that time, from when it is observed."""
PRIOR = 2.0
"""What the other steps show counts as so many independent errors of a step's own."""
POWER = 1.5
"""Errors are averaged at this power. By their squares, one peak would set the width for long."""
NARROWEST, WIDEST = 0.75, 4.0


def recent_origins(
    windows: Int[np.ndarray, " windows"],
    unbroken: Int[np.ndarray, " rows"],
    context: int,
    horizon: int,
    columns: int,
) -> Int[np.ndarray, " origins"]:
    """Choose the earlier forecasts whose errors will count.

    Args:
        windows: The first target row of each forecast whose intervals will adapt, in order.
        unbroken: For each row, how many unbroken rows end with it.
        context: How many of those a forecast needs before it.
        horizon: How many steps it has.
        columns: How many values each step has.

    Returns:
        The first target row of each earlier forecast, in order.
    """
    reach = unbroken[: windows[-1] - 1]
    due = (reach >= context) & ((reach - context) % _stride(horizon, columns) == 0)
    origins = 1 + np.flatnonzero(due)
    following = windows[np.searchsorted(windows, origins, "right")]
    return origins[_earliest(following, unbroken, horizon) <= origins]


@dataclass(frozen=True, eq=False)
class RecentErrors:
    """The sizes of earlier forecasts' errors, over those that their calibration expects.

    Attributes:
        origins: The first target row of each earlier forecast, in order.
        sums: The running sums of those ratios, and of how many there were, from zero. Each has
            faded up to its latest origin.
        unbroken: For each row, how many unbroken rows end with it.
    """

    origins: Int[np.ndarray, " origins"]
    sums: Float[np.ndarray, "2 origins+1 horizon obs"]
    unbroken: Int[np.ndarray, " rows"]

    @classmethod
    def of(
        cls,
        origins: Int[np.ndarray, " origins"],
        errors: Float[np.ndarray, "origins horizon obs"],
        expected: Float[np.ndarray, "#origins samples horizon obs"],
        observed: Bool[np.ndarray, "origins horizon #obs"] | None,
        unbroken: Int[np.ndarray, " rows"],
    ) -> "RecentErrors":
        """From the errors at ``recent_origins``, and samples of those that were expected there.

        An error counts only if its target was ``observed``.
        """
        ratios = abs(errors) ** POWER / (np.mean(abs(expected) ** POWER, axis=1) + 1e-15)
        sums = np.zeros((2, len(origins) + 1, *ratios.shape[1:]))
        sums[1, 1:] = counted = np.isfinite(ratios) & (True if observed is None else observed)
        sums[0, 1:] = np.where(counted, ratios.clip(max=1e6), 0)
        for place, gap in enumerate(np.diff(origins).tolist(), 2):
            sums[:, place] += sums[:, place - 1] * _faded(gap, ratios.shape[1])
        return cls(origins, sums, unbroken)

    def widening(self, windows: np.ndarray) -> Float[np.ndarray, "windows 2 horizon obs"]:
        """The factor on each window's errors, and the standard error of its logarithm.

        No row from a window's first target on counts.
        """
        horizon, columns = self.sums.shape[2:]
        steps, stride = np.arange(horizon), _stride(horizon, columns)
        first = np.searchsorted(self.origins, _earliest(windows, self.unbroken, horizon))[:, None]
        stop = np.maximum(np.searchsorted(self.origins, windows[:, None] - steps), first)

        def sums(before: np.ndarray) -> np.ndarray:
            ages = windows[:, None] - 1 - steps - np.append(0, self.origins)[before]
            return self.sums[:, before, steps] * _faded(ages.clip(0), horizon)[..., None]

        # Forecasts overlap, so the errors h steps ahead hold about one independent value in h rows.
        share = (stride / np.maximum(steps + 1, stride))[:, None]
        total, seen = share * np.maximum(sums(stop) - sums(first), 0)
        # The first steps' errors are known soonest, and warn of a change for the later ones too.
        usual = seen.mean(axis=1, keepdims=True)
        shared = (total.mean(axis=1, keepdims=True) + 1) / (usual + 1)
        factor = ((total + PRIOR * shared) / (seen + PRIOR)) ** (1 / POWER)
        # Fading weights that sum to n are worth 2 n equal ones. With no errors, nothing changes.
        standard_error = usual.clip(max=1) / np.sqrt(2 * (2 * seen + PRIOR))
        return np.stack([factor.clip(NARROWEST, WIDEST), standard_error], 1, dtype=np.float32)


def _span(horizon: int) -> int:
    return max(RECENT_HORIZONS * horizon, RECENT_ROWS)


def _stride(horizon: int, columns: int) -> int:
    """The rows between two origins. One that divides a day or a year would miss some phases."""
    forecasts = min(max(MOST_SERIES // columns, FEWEST_FORECASTS), MOST_FORECASTS)
    return next(x for x in count(-(-_span(horizon) // forecasts)) if math.gcd(x, 6) == 1)


def _faded(rows: np.ndarray | int, horizon: int) -> np.ndarray:
    return np.asarray(0.5 ** (rows / (HALF_LIFE * _span(horizon))))


def _earliest(windows: np.ndarray, unbroken: np.ndarray, horizon: int) -> np.ndarray:
    """The first origin that counts for each window. None lies before a cut."""
    return windows - np.minimum(_span(horizon), unbroken[windows - 1] - 1)
