"""The rows that an adapter's training and selection may see, with the frozen model."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int

from fmrl_jax.adapters.extension import extend_back
from fmrl_jax.adapters.forecaster import Adapted, Moments
from fmrl_jax.adapters.rows import SeriesRows
from fmrl_jax.backend.window_batches import over_windows
from fmrl_jax.data.series_windows import FEWEST_WINDOWS, SeriesSplit, spread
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
    rows: SeriesRows
    windows: Int[np.ndarray, " windows"]
    """Those of training. The ones that more folds train on come first."""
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
    readings: tuple[Int[np.ndarray, " cached"], tuple[Reading, Moments | None]] | None = None
    """Some windows, with the model's cached forecasts and features of each, and the moments of
    their contexts if those are extended."""
    extends: bool = struct.field(pytree_node=False, default=False)
    """Whether rows before a series began are filled by ``extend_back``."""

    @property
    def values(self) -> Float[np.ndarray, "rows obs"]:
        return self.rows.values

    @property
    def unbroken(self) -> Int[np.ndarray, " rows"]:
        return self.rows.unbroken

    @classmethod
    def of(
        cls,
        model: SeriesModel,
        values: Float[np.ndarray, "rows obs"],
        split: SeriesSplit,
        folds: int = 1,
        revin: bool = True,
        axes: bool = True,
    ) -> "SeriesData":
        """Gather the training and validation windows of a series.

        Args:
            model: The frozen forecaster of single series.
            values: ``[rows, obs]``, standardised, and NaN where missing. No test row is read.
            split: The parts of those rows, the context and the horizon.
            folds: How many rolling folds, at most. Fold 0 is the split itself, and each further
                one validates on the stretch before that of the last.
            revin: Whether the principal axes are those of contexts standardised by themselves.
            axes: Whether to find those axes. The identity needs none.

        Returns:
            The data for ``runs.train``.
        """
        rows, windows = SeriesRows.of(values[: split.edges[-2]], split), split.windows("training")
        basis = np.eye(rows.channels, dtype=np.float32)
        if axes:
            contexts = rows.cut(spread(windows, 64), -split.recorded, 0)
            mean, scale = instance_moments(contexts) if revin else (0, 1)
            basis = np.asarray(PCA.fit(((contexts - mean) / scale).reshape(-1, len(basis))).encoder)
        if len(windows) < split.recorded:
            # A short series also learns from its first rows, whose contexts are padded.
            first, stop = split.limits("training")
            windows = split.between(first, stop, max(split.recorded // 4, 1))
        checks = split.folds()[:folds]
        trains = np.array([split.trains_on(fold, windows) for fold in range(len(checks))])
        windows, counts = (
            windows[np.argsort(-trains.sum(axis=0), kind="stable")],
            trains.sum(axis=1),
        )
        counts = counts[counts >= split.fewest]
        size = min(len(checks[0]), VALIDATION_WINDOWS)
        validation = np.array(
            [np.resize(spread(held, size), size) for held in checks[: len(counts)]]
        )
        sizes, extends = (split.context, split.horizon), split.recorded < split.context
        return cls(model, rows, windows, counts, validation, basis, *sizes, extends=extends)

    def window(
        self, start: Int[ArrayLike, ""]
    ) -> tuple[Float[Array, "context obs"], Float[Array, "horizon obs"]]:
        """Cut out one window.

        Args:
            start: Its first target row. It may be traced.

        Returns:
            The context ``[context, obs]`` and the targets ``[horizon, obs]``. Rows from before
            the series began hold the context's mean, and for a short series its seasonal pattern
            too. An empty cell of the context is filled from no target.
        """
        start = jnp.asarray(start)
        targets = self.rows.cut(start, 0, self.horizon)
        if self.extends:
            return extend_back(self.rows.contexts(start, self.context)), targets
        context, real = (
            self.rows.cut(start, -self.context, 0),
            self.rows.recorded(start, self.context),
        )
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
        most = max(series // self.rows.channels, 8 * FEWEST_WINDOWS)
        kept = spread(np.arange(len(self.windows)), most)
        windows, counts = self.windows[kept], np.searchsorted(kept, self.counts)
        starts = np.union1d(windows, self.validation)
        found = over_windows(_read, (self, adapted), starts, self.rows.channels)
        readings = jax.tree.map(lambda *parts: np.concatenate(parts), *found)
        return self.replace(windows=windows, counts=counts, readings=(starts, readings))


def _read(shared: tuple[SeriesData, Adapted], starts: Array) -> tuple[Reading, Moments | None]:
    data, adapted = shared
    contexts, moments = jax.vmap(data.window)(starts)[0], None
    if data.extends:  # Extending a context takes longer than all the rest of a cached step.
        shape = len(starts), 1, data.rows.channels
        moments = jax.tree.map(lambda x: jnp.broadcast_to(x, shape), adapted.moments(contexts))
    return adapted.read(contexts, None)[0], moments
