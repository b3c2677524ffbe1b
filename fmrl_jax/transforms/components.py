"""Principal and independent components (Benechehab 2026, section C.3)."""

from typing import Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from fmrl_jax.backend.batching import on_host
from fmrl_jax.backend.precision import full_precision
from fmrl_jax.errors import InputError
from fmrl_jax.pytrees import Node

NEGLIGIBLE = 1e-5
"""A deviation this small a share of the largest is float32's rounding."""


@runtime_checkable
class Transform(Protocol):
    """A fitted encoder and its decoder, on ``[rows, features]`` and ``[rows, components]``."""

    def transform(self, values: Float[Array, "rows features"]) -> Float[Array, "rows components"]:
        """Encode rows.

        Args:
            values: ``[rows, features]``.

        Returns:
            ``[rows, components]``.
        """

    def inverse(self, components: Float[Array, "rows components"]) -> Float[Array, "rows features"]:
        """Decode rows.

        Args:
            components: ``[rows, components]``.

        Returns:
            ``[rows, features]``.
        """


class _Linear(Node):
    mean: Float[Array | np.ndarray, " features"]
    """In float64 after a fit to a NumPy array, so that a small signal on a large level survives."""
    encoder: Float[Array, "components features"]
    """Each row gives one component from the centred values."""
    decoder: Float[Array, "components features"]
    """Each row is what one component adds to the mean."""

    @full_precision
    def transform(self, values: Float[ArrayLike, "*rows features"]) -> Array:
        """Encode values.

        Args:
            values: ``[..., features]``.

        Returns:
            Their components, ``[..., components]``.
        """
        return jnp.asarray(values - self.mean) @ self.encoder.T

    @full_precision
    def inverse(
        self, components: Float[ArrayLike, "*rows components"]
    ) -> Float[Array | np.ndarray, "*rows features"]:
        """Decode components. Those that were not kept count as zero.

        Args:
            components: ``[..., components]``.

        Returns:
            The values, ``[..., features]``. They are NumPy's float64 if ``mean`` is, unless traced.
        """
        centred = jnp.asarray(components) @ self.decoder
        precise = isinstance(self.mean, np.ndarray) and on_host(centred)
        return (np.asarray(centred) if precise else centred) + self.mean


class PCA(_Linear):
    """Uncorrelated components, by falling variance. Those past the data's rank are zero.

    Examples:
        >>> rows = jnp.array([[1.0, 1.0], [2.0, 2.0], [3.0, 3.0]])
        >>> pca = PCA.fit(rows, 1)
        >>> bool(jnp.allclose(pca.inverse(pca.transform(rows)), rows))
        True
    """

    variances: Float[Array, " components"]
    """The variance of each component in the fitted rows."""

    @classmethod
    @full_precision
    def fit(cls, values: Float[ArrayLike, "rows features"], components: int | None = None) -> Self:
        """Find the principal components.

        Args:
            values: ``[rows, features]``. Standardise columns of unlike scales first.
            components: How many to keep; by default all.

        Returns:
            The fitted transform.
        """
        values = (np if isinstance(values, np.ndarray) else jnp).asarray(values, float)
        rows, features = values.shape
        components = features if components is None else components
        if not 1 <= components <= features:
            raise InputError(f"`components` is {components}. Choose from 1 to {features}.")
        mean = values[0] + (values - values[0]).mean(axis=0)  # exact for a constant column
        # The covariance would square the condition number, which float32 cannot afford.
        centred = jnp.pad(values - mean, ((0, max(features - rows, 0)), (0, 0)))
        _, lengths, axes = jnp.linalg.svd(centred, full_matrices=False)
        lengths, axes = lengths[:components], axes[:components]
        real = lengths > NEGLIGIBLE * lengths[0]
        largest = jnp.take_along_axis(axes, jnp.abs(axes).argmax(axis=1, keepdims=True), axis=1)
        axes = axes * jnp.sign(largest) * real[:, None]
        return cls(mean, axes, axes, real * lengths**2 / max(rows - 1, 1))


class ICA(_Linear):
    """Independent components of variance one, by symmetric FastICA with the log-cosh contrast.

    The search starts from the principal components, so it needs no key.
    """

    converged: Bool[Array, ""]
    """False where the sources are too near Gaussian to tell apart. The inverse still holds."""

    @classmethod
    @full_precision
    def fit(
        cls,
        values: Float[ArrayLike, "rows features"],
        components: int | None = None,
        *,
        iterations: int = 200,
        tolerance: float = 1e-5,
    ) -> Self:
        """Rotate the leading principal components. Those past the data's rank stay zero.

        Args:
            values: ``[rows, features]``.
            components: How many to keep; by default all.
            iterations: The most steps of the search.
            tolerance: It stops once no direction's cosine with its last is this far from one.

        Returns:
            The fitted transform.
        """
        pca, rows = PCA.fit(values, components), jnp.shape(values)[0]
        real = pca.variances > 0
        deviations = jnp.sqrt(jnp.where(real, pca.variances * (rows - 1) / rows, 1))[:, None]
        white, identity = pca.transform(values) / deviations.T, jnp.eye(len(real))

        def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            count, rotation, _ = carry
            slopes = jnp.tanh(white @ rotation.T)
            moved = slopes.T @ white / rows - (1 - slopes**2).mean(axis=0)[:, None] * rotation
            left, _, right = jnp.linalg.svd(jnp.where(real & real[:, None], moved, identity))
            nearest = left @ right
            return count + 1, nearest, jnp.abs(jnp.abs((nearest * rotation).sum(axis=1)) - 1).max()

        _, rotation, change = jax.lax.while_loop(
            lambda carry: (carry[0] < iterations) & (carry[2] >= tolerance),
            improve,
            (jnp.zeros((), int), identity, jnp.full((), jnp.inf, identity.dtype)),
        )
        rotation = jnp.where(real[:, None], rotation, 0)
        encoder, decoder = pca.encoder / deviations, pca.decoder * deviations
        return cls(pca.mean, rotation @ encoder, rotation @ decoder, change < tolerance)
