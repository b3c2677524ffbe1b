"""Disentangled in-context learning (Benechehab 2026, section 4.3)."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Real

from fmrl_jax.backend.batching import on_host
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.base import InContextModel
from fmrl_jax.interfaces import Forecast
from fmrl_jax.pretrained.language_model import Binned
from fmrl_jax.pretrained.sampling import Rollout
from fmrl_jax.transforms import PCA, Scaler, Transform

JITTER = 1e-4
"""Added to variances in standard units, so that constant and repeated columns are legal."""


@runtime_checkable
class Forecaster(Protocol):
    """Continues each column of a table on its own, as ``pretrained.LanguageModel`` does."""

    def continue_series(
        self,
        key: PRNGKeyArray,
        series: Float[Array, "rows series"],
        *,
        horizon: int,
        num_samples: int = 32,
        measurements: tuple[Array, Array] | None = None,
    ) -> Forecast:
        """Continue each column.

        Args:
            key: For the samples.
            series: ``[rows, series]``.
            horizon: How many steps to predict.
            num_samples: How many paths to draw.
            measurements: What is known of the future, which may be ignored. In this pair
                ``(matrix, values)``, ``values[t]`` is ``matrix @ series[t]`` at step t of the
                horizon, plus standard normal noise.

        Returns:
            The mean path, ``[horizon, series]``, and the sample paths.
        """


@runtime_checkable
class OnePassForecaster(Protocol):
    """Predicts the successor of every row at once, as ``pretrained.LanguageModel`` does."""

    @property
    def rollout(self) -> Rollout:
        """Whether a draw, the mean or the mode stands for a distribution."""

    def next_values(self, series: Float[Array, " rows"]) -> Binned:
        """The distribution of the value that follows each row."""


class DICL(InContextModel):
    """Encodes the context, continues each component on its own, and decodes.

    By default this is DICL-(s). With ``use_actions`` it is DICL-(s, a), and with
    ``transform=None`` it is vICL.
    """

    forecaster: Forecaster
    """What continues the components: a pytree, such as a ``pretrained.LanguageModel``."""
    transform: Callable[[Array, int], Transform] | None = struct.field(
        pytree_node=False, default=PCA.fit, kw_only=True
    )
    """Fits an encoder to ``(rows, components)``, in JAX. The rows are standardised."""
    components: int | None = struct.field(pytree_node=False, default=None, kw_only=True)
    """By default half of the features, rounded up."""
    use_actions: bool = struct.field(pytree_node=False, default=False, kw_only=True)
    """Encode each observation with the action that led to it, and follow known future actions."""

    @property
    def follows_plans(self) -> bool:
        return self.use_actions

    def next_observations(
        self,
        key: PRNGKeyArray,
        observations: Real[ArrayLike, "rows obs"],
        actions: Real[ArrayLike, "rows-1 act"] | None = None,
    ) -> Float[Array | np.ndarray, "rows obs"]:
        """Predict a successor for every row in one pass, as DICL-SAC does.

        The scales and components come from all the rows, so this serves to make synthetic
        transitions along a known trajectory, and not to score a model. The forecaster needs
        ``next_values`` and ``rollout``, as a ``LanguageModel`` has.

        Args:
            key: For the draws, if the forecaster's ``rollout`` is ``"sampled"``.
            observations: ``[rows, obs]``, in the user's units.
            actions: The ``[rows - 1, act]`` actions between them, which ``use_actions`` reads.

        Returns:
            ``[rows, obs]``: a draw, the mean or the mode of what follows each row.
        """
        if not isinstance(forecaster := self.forecaster, OnePassForecaster):
            raise InputError("`forecaster` needs next_values and rollout, as a LanguageModel has.")
        xp: Any = np if on_host(observations) else jnp
        given = xp.asarray(observations)
        features = self._features(given)
        scaler, size = Scaler.fit(features), features.shape[1]
        rows = scaler.transform(features)
        if self.use_actions and actions is not None:
            applied = self._standard_actions(jnp.asarray(actions), len(given) - 1)
            rows = jnp.hstack([rows, jnp.pad(applied, ((1, 0), (0, 0)))])

        def successors(key: PRNGKeyArray, series: Array) -> Array:
            found = forecaster.next_values(series)
            if forecaster.rollout == "sampled":
                return found.sample(key, 1)[0]
            return found.mode() if forecaster.rollout == "mode" else found.mean()

        encoder = self._fit_encoder(rows)
        latent = encoder.transform(rows)
        latent = jax.vmap(successors, (0, 1), 1)(jax.random.split(key, latent.shape[1]), latent)
        found: Array | np.ndarray = encoder.inverse(latent)[:, :size]
        if on_host(found, scaler) and given.dtype == np.float64:
            found = np.asarray(found, np.float64)
        around_zero = np.zeros(given.shape)  # so that angles lie in ±π
        return self._restore(scaler.inverse(found), around_zero)

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Array | None, horizon: int, num_samples: int
    ) -> Forecast:
        size, past, planned = rows.shape[1], len(rows) - 1, None
        if self.use_actions and actions is not None:
            rows = jnp.concatenate([rows[1:], actions[:past]], axis=1)
            planned = actions[past:] if len(actions) > past else None
        encoder = self._fit_encoder(rows)
        latent = encoder.transform(rows)
        discarded = rows - encoder.inverse(latent)

        path_key, noise_key = jax.random.split(key)
        known = (
            {} if planned is None else {"measurements": _measure(latent, rows[:, size:], planned)}
        )
        found: Any = self.forecaster.continue_series(
            path_key, latent, horizon=horizon, num_samples=num_samples, **known
        )
        decoded = jax.vmap(encoder.inverse)(found.samples)
        # The samples' own mean cancels for a linear decoder, and corrects for a curved one.
        centre = encoder.inverse(jnp.mean(found.samples, axis=0))
        mean = encoder.inverse(found.mean) + decoded.mean(axis=0) - centre + discarded.mean(axis=0)
        # What the encoder drops comes back as stretches of the context's own remainder.
        starts = jax.random.randint(noise_key, (num_samples, 1), 0, len(rows))
        samples = decoded + discarded[(starts + np.arange(horizon)) % len(rows)]
        if planned is not None:
            # The part of an action that the components miss foretells what they miss of the state.
            gain = _regress(discarded[:, size:], discarded)
            mean, samples = (x + (planned - x[..., size:]) @ gain for x in (mean, samples))
        return Forecast(mean=mean[..., :size], samples=samples[..., :size])

    def _fit_encoder(self, rows: Array) -> Transform:
        if self.transform is None:
            return _Identity()
        features = rows.shape[1]
        components = (features + 1) // 2 if self.components is None else self.components
        if not 1 <= components <= features:
            raise InputError(f"`components` is {components}. Choose from 1 to {features}.")
        return self.transform(rows, components)


class _Identity:
    def transform(self, values: Array) -> Array:
        return values

    def inverse(self, components: Array) -> Array:
        return components


def _regress(inputs: Array, targets: Array) -> Array:
    """Least-squares slopes."""
    inputs = inputs - inputs.mean(axis=0)
    gram = inputs.T @ inputs / len(inputs)
    gram += JITTER * jnp.diag(jnp.maximum(jnp.diag(gram), JITTER))
    return jnp.linalg.solve(gram, inputs.T @ targets / len(inputs))


def _measure(latent: Array, actions: Array, planned: Array) -> tuple[Array, Array]:
    """Planned actions as measurements of the components, by how the two relate in the context."""
    slopes = _regress(latent, actions)
    rest = actions - latent @ slopes
    covariance = jnp.atleast_2d(jnp.cov(rest.T, bias=True)) + JITTER * jnp.eye(len(slopes.T))
    whiten = jnp.linalg.inv(jnp.linalg.cholesky(covariance))
    return whiten @ slopes.T, (planned - rest.mean(axis=0)) @ whiten.T
