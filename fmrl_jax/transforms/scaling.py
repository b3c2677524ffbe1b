"""Standardisation that keeps a small signal on a large level."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real

from fmrl_jax.backend.batching import on_host
from fmrl_jax.pytrees import Node

Values = TypeVar("Values")
"""A NumPy or a JAX array. The result is of the same kind."""


class Scaler(Node):
    """Maps each column to mean zero and deviation one, and a constant column to zero.

    NumPy arrays are handled in float64, unless the scaler is being traced. Anything else is
    handled in float32.
    """

    offset: Float[Array, "..."]
    """The mean, in float32."""
    remainder: Float[Array, "..."]
    """What float32 rounds off the mean. The two together hold it to 14 digits."""
    scale: Float[Array, "..."]
    """The standard deviation, which is zero for a constant column."""
    low: Float[Array, "..."]
    high: Float[Array, "..."]
    """The extremes of the fitted values, less the mean."""

    @classmethod
    def fit(cls, values: Real[ArrayLike, "rows ..."]) -> "Scaler":
        """Measure the mean and the deviation of each column.

        Args:
            values: ``[rows, ...]``.

        Returns:
            The scaler, whose arrays have the shape of one row.
        """
        if not isinstance(values, np.ndarray):
            values = jnp.asarray(values, float)
            # Float32 sums lose a small signal on a large level, but differences from a row do not.
            first = values[0] + (values - values[0]).mean(axis=0)
            centred = values - first
            rest = centred.mean(axis=0)
            least, most = centred.min(axis=0) - rest, centred.max(axis=0) - rest
            # The square root's slope is infinite at a constant column.
            extent = jnp.where(most > least, most - least, 1)
            variance = jnp.where(most > least, (centred / extent).var(axis=0), 1)
            return cls(first, rest, (most - least) * jnp.sqrt(variance), least, most)
        mean = values.mean(axis=0, dtype=np.float64)
        low, high = values.min(axis=0) - mean, values.max(axis=0) - mean
        # A column that moves by a few units in the last place of a float64 is constant.
        scale = np.where(high - low > 1e-14 * np.abs(mean), values.std(axis=0), 0.0)
        offset = np.asarray(mean, np.float32)
        fields: list[Any] = [offset, mean - offset, scale, low, high]
        return cls(*(np.asarray(field, np.float32) for field in fields))  # type: ignore[arg-type]

    def transform(self, values: Values) -> Values:
        """Standardise values.

        Args:
            values: In their own units. The last axes have the shape of one fitted row.

        Returns:
            The same shape, in standard units and in float32.
        """
        xp, scaler = self._backend(values)
        centred = xp.asarray(values) - scaler.offset - scaler.remainder
        varying = scaler.scale > 0
        return (centred * (varying / xp.where(varying, scaler.scale, 1))).astype(np.float32)

    def inverse(self, standard: Values) -> Values:
        """Undo ``transform``.

        Args:
            standard: In standard units. The last axes have the shape of one fitted row.

        Returns:
            The same shape, in the values' own units.
        """
        _, scaler = self._backend(standard)
        return standard * scaler.scale + scaler.remainder + scaler.offset

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the range of the fitted values.

        Returns:
            The least and the greatest of each column, in their own units.
        """
        _, scaler = self._backend(np.zeros(()))
        mean = scaler.offset + scaler.remainder
        return np.asarray(mean + scaler.low), np.asarray(mean + scaler.high)

    def _backend(self, values: object) -> tuple[Any, Any]:
        """NumPy and the scaler in float64, if nothing is traced, or else ``jnp`` and itself."""
        if isinstance(values, np.ndarray | np.generic) and on_host(self):
            return np, jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), self)
        return jnp, self


def never_negative(scaler: Scaler, rows: Real[ArrayLike, "rows ..."]) -> Any:
    """Which columns have no negative value, among the fitted ones or in these further rows."""
    # The least fitted value is known only to float32's precision on the mean.
    fitted = scaler.offset + scaler.low >= -1e-6 * abs(scaler.offset)
    return fitted & ~(rows < 0).any(axis=0)  # type: ignore[operator, union-attr]
