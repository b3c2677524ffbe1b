"""What a pretrained forecaster has to beat. Each maps standardised contexts to what follows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from fmrl_jax.adapters.calibration import Rows
from fmrl_jax.adapters.rows import SeriesRows, observed_mean
from fmrl_jax.backend.precision import full_precision
from fmrl_jax.data.series_windows import SeriesSplit, spread
from fmrl_jax.interfaces import Params
from fmrl_jax.pretrained.series_model import Reading, SeriesModel
from fmrl_jax.pytrees import Node

Level: TypeAlias = Literal["last", "mean", "none"]
LEVELS: tuple[Level, ...] = ("last", "mean", "none")
PENALTIES = 10.0 ** np.arange(-4, 2.5, 0.5)
FITTED_SERIES = 60_000
VALIDATION_WINDOWS = 512
MOST_SEPARATE = 32
"""Up to this many channels, each may get a regression of its own."""


class Seasonal(Node):
    """Repeats the last period. With a period of one it is persistence."""

    period: int = struct.field(pytree_node=False)
    horizon: int = struct.field(pytree_node=False)

    def __call__(self, context: Rows) -> Rows:
        return context[..., np.arange(self.horizon) % self.period - self.period, :]

    @classmethod
    def fit(cls, values: np.ndarray, split: SeriesSplit) -> "Seasonal":
        """The period of two or more that does best on validation rows."""
        rows, windows = SeriesRows.of(values, split), spread(split.windows("validation"), 64)
        contexts, targets = (
            rows.cut(windows, -split.recorded, 0),
            rows.cut(windows, 0, split.horizon),
        )
        observed = rows.observed(windows, 0, split.horizon)
        models = [cls(period, split.horizon) for period in range(1, split.recorded + 1)]
        return min(
            models[1:] or models,
            key=lambda model: observed_mean((model(contexts) - targets) ** 2, observed),
        )


class Ridge(Node):
    """A regression of each channel's next rows on its last ones, both less a level."""

    kernel: Float[np.ndarray, "channels lags horizon"]
    """One for all channels, or one for each."""
    level: Level = struct.field(pytree_node=False)
    """``last``, the ``mean`` of the lags, or ``none``."""

    @property
    def horizon(self) -> int:
        return self.kernel.shape[2]

    @full_precision
    def __call__(self, context: Array | np.ndarray) -> Array:
        lagged = context[..., -self.kernel.shape[1] :, :]
        level = _level(lagged, self.level)
        return jnp.einsum("...lc,clh->...hc", lagged - level, self.kernel) + level

    @classmethod
    def fit(cls, values: np.ndarray, split: SeriesSplit) -> "Ridge":
        """The lags, level, sharing and penalty that do best on validation rows."""
        rows = SeriesRows.of(values, split)
        found = [
            _regression(rows, split, lags, level)
            for lags in {max(split.recorded // share, 1) for share in (1, 2, 4, 8)}
            for level in LEVELS
        ]
        return min(found, key=lambda pair: pair[0])[1]


@dataclass(frozen=True)
class LinearFamily:
    """The family of ``linear_model``: one affine map from a context to its forecast."""

    @full_precision
    def __call__(self, weights: Params, series: Array, horizon: int) -> Reading:
        return series @ weights["kernel"][-series.shape[1] :] + weights["bias"], series[:, :0]


def linear_model(values: np.ndarray, split: SeriesSplit) -> SeriesModel:
    """The model of Assumption 5.3.2, fitted to the training rows of all channels."""
    rows = SeriesRows.of(values, split)
    _, ridge = _regression(rows, split, split.context, "none", separate=False)
    windows = spread(split.windows("training"), VALIDATION_WINDOWS)
    errors = rows.cut(windows, 0, split.horizon) - ridge(rows.cut(windows, -split.context, 0))
    weights = {"kernel": ridge.kernel[0], "bias": np.mean(errors, axis=(0, 2))}
    return SeriesModel(LinearFamily(), weights, split.context)


def _level(lagged: Array | np.ndarray, level: Level) -> Array | np.ndarray:
    if level == "none":
        return 0 * lagged[..., -1:, :]
    return lagged[..., -1:, :] if level == "last" else lagged.mean(axis=-2, keepdims=True)


def _regression(
    rows: SeriesRows, split: SeriesSplit, lags: int, level: Level, separate: bool = True
) -> tuple[float, Ridge]:
    """The validation error and the model, for the best sharing and penalty.

    All steps share one Gram matrix, so an empty target is interpolated in place of being left out.
    """

    def design(windows: np.ndarray, channel: int) -> tuple[np.ndarray, np.ndarray]:
        own = rows.channel(channel)
        lagged, targets = own.cut(windows, -lags, 0), own.cut(windows, 0, split.horizon)
        base = _level(lagged, level)
        return (lagged - base)[..., 0], (targets - base)[..., 0]

    channels, (first, stop) = range(rows.channels), split.limits("training")
    training = spread(split.between(first, stop, lags), max(FITTED_SERIES // len(channels), 64))
    validation = spread(split.windows("validation"), VALIDATION_WINDOWS)

    def moments(windows: np.ndarray, channel: int) -> np.ndarray:
        """XᵀX and XᵀY, side by side."""
        x, y = design(windows, channel)
        return np.hstack([x.T @ x, x.T @ y]).astype(float) / len(x)

    def path(
        fitted: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, Callable[[int], np.ndarray]]:
        """Each penalty's validation error, less a constant, and a function for its kernel."""
        spectrum, basis = np.linalg.eigh(fitted[:, :lags])
        rotated, gram = basis.T @ fitted[:, lags:], basis.T @ held[:, :lags] @ basis
        gains = 1 / (np.maximum(spectrum, 0) + PENALTIES[:, None])
        square = np.sum(gains @ (gram * (rotated @ rotated.T)) * gains, axis=1)
        cross = gains @ np.sum(rotated * (basis.T @ held[:, lags:]), axis=1)
        return square - 2 * cross, lambda index: basis @ (gains[index, :, None] * rotated)

    fitted_sum, held_sum, constant, own = np.zeros(()), np.zeros(()), 0.0, []
    for channel in channels:
        fitted, held = moments(training, channel), moments(validation, channel)
        fitted_sum, held_sum = fitted_sum + fitted / len(channels), held_sum + held / len(channels)
        constant += np.sum(design(validation, channel)[1] ** 2, dtype=float) / len(validation)
        if separate and 1 < len(channels) <= MOST_SEPARATE:
            own.append(path(fitted, held))
    options = []
    for paths in filter(None, ([path(fitted_sum, held_sum)], own)):
        errors = np.mean([errors for errors, _ in paths], axis=0) + constant / len(channels)
        kernels = np.stack([kernel(int(errors.argmin())) for _, kernel in paths])
        options.append((float(errors.min()), Ridge(kernels.astype(np.float32), level)))
    return min(options, key=lambda pair: pair[0])
