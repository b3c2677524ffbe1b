"""The rows that an adapter's training and selection may see, with the frozen model."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int

from fmrl_jax.adapters.forecaster import Adapted
from fmrl_jax.backend.window_batches import over_windows
from fmrl_jax.data.series_windows import FEWEST_WINDOWS, SeriesSplit, cut, spread
from fmrl_jax.pretrained.series_model import Reading, SeriesModel
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.components import PCA
from fmrl_jax.transforms.revin import instance_moments

VALIDATION_WINDOWS = 96
CACHED_SERIES, CACHED_VALUES = 20_000, 2**26
"""The limits of what ``read_by`` caches."""


class SeriesData(Node):
    """What an ``AdapterLearner`` learns from. A window is named by its first target row."""

    model: SeriesModel
    values: Float[np.ndarray, "rows obs"]
    """Standardised, and zero where they are missing."""
    unbroken: Int[np.ndarray, " rows"]
    """As ``Series.unbroken``."""
    windows: Int[np.ndarray, " windows"]
    """Those of training, in order."""
    counts: Int[np.ndarray, " folds"]
    """How many of them each fold trains on."""
    validation: Int[np.ndarray, "folds windows"]
    """The windows that each fold validates on."""
    axes: Float[np.ndarray, "obs obs"]
    """The principal axes of the training contexts."""
    context: int = struct.field(pytree_node=False)
    """The rows that a window shows the model."""
    horizon: int = struct.field(pytree_node=False)
    """The rows that it is to predict."""
    readings: tuple[Int[np.ndarray, " cached"], Reading] | None = None
    """Some windows, with the model's cached forecasts and features of each."""

    @classmethod
    def of(
        cls,
        model: SeriesModel,
        values: Float[np.ndarray, "rows obs"],
        split: SeriesSplit,
        folds: int = 1,
        revin: bool = True,
    ) -> "SeriesData":
        """Gather the training and validation windows of a series.

        Args:
            model: The frozen forecaster of single series.
            values: ``[rows, obs]``, standardised. The test rows are dropped.
            split: The parts of those rows, the context and the horizon.
            folds: How many rolling folds, at most. Fold 0 is the split itself, and each further
                one validates on the stretch before that of the last.
            revin: Whether the principal axes are those of contexts standardised by themselves.

        Returns:
            The data for ``runs.train``.
        """
        _, first, stop, _ = split.edges
        values, windows = np.nan_to_num(values[:stop]), split.windows("training")
        contexts = cut(values, spread(windows, 64), -split.context, 0)
        mean, scale = instance_moments(contexts) if revin else (0, 1)
        axes = PCA.fit(((contexts - mean) / scale).reshape(-1, values.shape[1])).encoder
        if len(windows) < split.context:
            # A short series also learns from its first rows, whose contexts are padded.
            windows = split.between(0, first, max(split.context // 4, 1))
        checks = split.folds()[:folds]
        counts = np.searchsorted(windows + split.horizon, [held[0] for held in checks], "right")
        counts = counts[counts >= FEWEST_WINDOWS]
        size = min(len(checks[0]), VALIDATION_WINDOWS)
        validation = np.array(
            [np.resize(spread(held, size), size) for held in checks[: len(counts)]]
        )
        arrays = values, split.unbroken[:stop], windows, counts, validation, np.asarray(axes)
        return cls(model, *arrays, split.context, split.horizon)

    def window(
        self, start: Int[ArrayLike, ""]
    ) -> tuple[Float[Array, "context obs"], Float[Array, "horizon obs"]]:
        """Cut out one window.

        Args:
            start: Its first target row. It may be traced.

        Returns:
            The context ``[context, obs]`` and the targets ``[horizon, obs]``. Rows from before
            the series began hold the context's mean.
        """
        offsets = np.arange(-self.context, self.horizon)
        rows = jnp.asarray(self.values)[jnp.maximum(start + offsets, 0)]
        context, targets = jnp.split(rows, [self.context])
        real = (offsets[: self.context] >= -jnp.asarray(self.unbroken)[start - 1])[:, None]
        return jnp.where(real, context, context.mean(axis=0, where=real)), targets

    def read_by(self, adapted: Adapted) -> "SeriesData":
        """Cache the model's forecasts, for training that leaves the encoder as it is.

        Args:
            adapted: The model with that encoder.

        Returns:
            The same data, on which a step need not run the model. A long series keeps only an
            evenly spread part of its training windows.
        """
        series = min(CACHED_SERIES, CACHED_VALUES // (self.model.features + self.horizon))
        windows = spread(self.windows, max(series // self.values.shape[1], 8 * FEWEST_WINDOWS))
        counts = np.searchsorted(windows, self.windows[self.counts - 1], "right")
        starts = np.union1d(windows, self.validation)
        found = over_windows(_read, (self, adapted), starts, self.values.shape[1])
        readings = jax.tree.map(lambda *parts: np.concatenate(parts), *found)
        return self.replace(windows=windows, counts=counts, readings=(starts, readings))


def _read(shared: tuple[SeriesData, Adapted], starts: Array) -> Reading:
    data, adapted = shared
    return adapted.read(jax.vmap(data.window)(starts)[0], None)[0]
