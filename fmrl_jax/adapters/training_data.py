"""The rows that an adapter's training and selection may see, with the frozen model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from fmrl_jax.adapters.forecaster import Adapted
from fmrl_jax.adapters.window_batches import over_windows
from fmrl_jax.data.series_windows import FEWEST_WINDOWS, SeriesSplit, cut, spread
from fmrl_jax.pretrained.series_model import SeriesModel
from fmrl_jax.transforms.components import PCA
from fmrl_jax.transforms.revin import instance_moments

VALIDATION_WINDOWS = 96
KEPT_SERIES, KEPT_VALUES = 20_000, 2**26


class SeriesData(struct.PyTreeNode):
    """What an ``AdapterLearner`` learns from. A window is named by its first target row."""

    model: SeriesModel
    values: Float[Any, "rows obs"]
    """Standardised, and zero where they are missing."""
    unbroken: Int[Any, " rows"]
    windows: Int[Any, " windows"]
    """Those of training, in order."""
    counts: Int[Any, " folds"]
    """How many of them each fold trains on."""
    validation: Int[Any, "folds windows"]
    axes: Float[Any, "obs obs"]
    """The principal axes of the training contexts."""
    context: int = struct.field(pytree_node=False)
    horizon: int = struct.field(pytree_node=False)
    readings: Any = None
    """The windows that the model has read once and for all, and what it made of each."""

    @classmethod
    def of(
        cls, model: SeriesModel, values: Any, split: SeriesSplit, folds: int = 1, revin: bool = True
    ) -> "SeriesData":
        """Fold 0 is the split itself. Each further one, where it fits, moves a validation back."""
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

    def window(self, start: Array) -> tuple[Array, Array]:
        """A context and its targets. Rows from before the series began hold the context's mean."""
        offsets = np.arange(-self.context, self.horizon)
        rows = jnp.asarray(self.values)[jnp.maximum(start + offsets, 0)]
        context, targets = jnp.split(rows, [self.context])
        real = (offsets[: self.context] >= -jnp.asarray(self.unbroken)[start - 1])[:, None]
        return jnp.where(real, context, context.mean(axis=0, where=real)), targets

    def read_by(self, adapted: Adapted) -> "SeriesData":
        """For training that leaves this encoder as it is, and so need not run the model again."""
        series = min(KEPT_SERIES, KEPT_VALUES // (self.model.features + self.horizon))
        windows = spread(self.windows, max(series // self.values.shape[1], 8 * FEWEST_WINDOWS))
        counts = np.searchsorted(windows, self.windows[self.counts - 1], "right")
        starts = np.union1d(windows, self.validation)
        found = over_windows(_read, (self, adapted), starts, self.values.shape[1])
        readings = jax.tree.map(lambda *parts: np.concatenate(parts), *found)
        return self.replace(windows=windows, counts=counts, readings=(starts, readings))


def _read(shared: tuple[SeriesData, Adapted], starts: Array) -> Any:
    return shared[1].read(jax.vmap(shared[0].window)(starts)[0], None)[0]
