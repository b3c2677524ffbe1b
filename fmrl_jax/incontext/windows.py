"""The windows of a comparison: the same rows for every model, each in its context's units."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from fmrl_jax.data import Trajectories
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.holes import complete_rows
from fmrl_jax.data.limits import check_size
from fmrl_jax.data.segments import filled_rows, observed_cells
from fmrl_jax.dynamics.coordinates import TURN
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.settings import CompareSettings
from fmrl_jax.transforms import Scaler

CONTEXT, HORIZON = 300, 20


@dataclass(frozen=True)
class Windows:
    """Contexts and the targets that follow them, as row numbers in the data."""

    data: Trajectories
    starts: Int[np.ndarray, " windows"]
    """The row of each window's first target."""
    context: int
    horizon: int
    notes: list[str]
    warnings: list[str]

    def request(
        self, index: int, context: int, horizon: int
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The observations and actions for a forecast. No row of the targets is among them."""
        start, actions = self.starts[index], self.data.actions
        applied = None if actions is None else actions[start - context : start - 1 + horizon]
        return filled_rows(self.data, slice(start - context, start)), applied

    def targets(self, index: int) -> np.ndarray:
        """The ``[horizon, obs]`` rows that follow a context."""
        return self.data.observations[self.starts[index] :][: self.horizon]

    def observed(self, index: int) -> np.ndarray:
        """Which of those were recorded, ``[horizon, obs]``. The others count in no score."""
        return observed_cells(self.data, self.starts[index] + np.arange(self.horizon))

    def difference(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """``a - b`` in the user's units, the short way round for angles."""
        change, schema = a - b, self.data.schema
        return change - TURN * np.round(change / TURN) * np.isin(schema.observations, schema.angles)

    def centre(self, rows: np.ndarray) -> np.ndarray:
        """The mean row, with the circular mean for angles."""
        schema = self.data.schema
        circular = np.arctan2(np.sin(rows).mean(axis=0), np.cos(rows).mean(axis=0))
        return np.where(np.isin(schema.observations, schema.angles), circular, rows.mean(axis=0))

    def scale(self, index: int) -> np.ndarray:
        """The context's standard deviations, with NaN for a constant dimension."""
        rows, _ = self.request(index, self.context, 1)
        spread = self.difference(rows, self.centre(rows)).std(axis=0)
        return np.where(Scaler.fit(rows).scale > 0, spread, np.nan)


def cut_windows(data: Trajectories, settings: CompareSettings, label: str = "the data") -> Windows:
    """Windows evenly spread over the data, which refusals call by its ``label``."""
    notes, warnings = [], []
    lengths = np.diff(data.bounds)
    # The length of the stretch that a typical row lies in.
    usual = int(np.median(np.repeat(lengths, lengths)))
    room = usual - (settings.context or 0) if settings.context else usual // 5
    horizon = settings.horizon or int(np.clip(room, 1, HORIZON))
    context = settings.context or int(np.clip(3 * (usual - horizon) // 4, 2, CONTEXT))
    if context < 2:
        raise InputError("`context` is 1, and errors are scaled by its spread. Give 2 or more.")
    for name, size, wanted in (("context", context, CONTEXT), ("horizon", horizon, HORIZON)):
        if getattr(settings, name) is None and size < wanted:
            notes.append(f"The {name} shrank from {wanted} to {size} to fit short episodes.")

    rows, segment = np.arange(data.bounds[-1]), np.repeat(np.arange(len(lengths)), lengths)
    fits = (rows - context >= data.bounds[segment]) & (rows + horizon <= data.bounds[segment + 1])
    if not fits.any():
        raise InputError(
            f"A context of {context:,} and a horizon of {horizon:,} need {context + horizon:,} "
            f"unbroken rows, and the longest stretch of {label} has {lengths.max():,}. "
            "Lower `context` or `horizon`."
        )
    if data.observed is not None:
        after_complete = fits & np.roll(complete_rows(data.observed), 1)
        fits = after_complete if after_complete.any() else fits
    count = min(settings.windows, int(fits.sum()))
    if count < settings.windows:
        notes.append(f"The data has room for {count:,} of the {settings.windows:,} windows.")
    size = data.observations.shape[1]
    check_size("The forecasts", 8 * count * horizon, size, "Lower `windows` or `horizon`.")
    check_size("A forecast", settings.samples * horizon, size, "Lower `samples` or `horizon`.")
    starts = rows[fits][np.linspace(0, fits.sum() - 1, count).round().astype(int)]
    if (np.diff(starts) < horizon).any():
        warnings.append(
            "The windows' horizons overlap, so the intervals over windows are too narrow. Ask for "
            "fewer `windows`."
        )
    windows = Windows(data, starts, context, horizon, notes, warnings)
    if all(np.isnan(windows.scale(index)).all() for index in range(count)):
        raise InputError(f"No observation of {label} changes in any context. Check `observations`.")
    unscored = np.zeros(size, bool)
    for index, start in enumerate(starts):
        moves = (windows.targets(index) != data.observations[start - 1]).any(axis=0)
        unscored |= moves & np.isnan(windows.scale(index))
    if unscored.any():
        names = listed([data.schema.observations[place] for place in np.flatnonzero(unscored)])
        notes.append(f"The scores leave out {names} where it is constant in a window's context.")
    return windows
