"""A pretrained model inside an adapter, and any forecaster of series as a ``WorldModel``."""

from functools import partial
from typing import Any, Protocol, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fmrl_jax.adapters.adapter import Adapter
from fmrl_jax.adapters.calibration import ErrorPaths
from fmrl_jax.adapters.extension import extend_back
from fmrl_jax.backend.batching import on_host
from fmrl_jax.data.holes import fill_context
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.dynamics.rollouts import check_request
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Forecast
from fmrl_jax.pretrained.series_model import Reading, SeriesModel, read_on
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.revin import instance_moments
from fmrl_jax.transforms.scaling import Scaler, never_negative

Moments: TypeAlias = tuple[Array | float, Array | float]


class Predictor(Protocol):
    """A pytree that maps standardised contexts to the rows that follow them."""

    @property
    def horizon(self) -> int:
        """How many rows it predicts."""

    def __call__(self, context: Array) -> Array:
        """From ``[..., rows, obs]`` to ``[..., horizon, obs]``."""


class Adapted(Node):
    """Encode, forecast each latent channel by itself, and decode (Definition 5.2.1).

    Attributes:
        model: The frozen forecaster of single series.
        adapter: The encoder and decoder around it.
        horizon: How many rows it predicts.
    """

    model: SeriesModel
    adapter: Adapter
    horizon: int = struct.field(pytree_node=False)

    def __call__(
        self, context: Float[Array, "*windows rows obs"], *, key: PRNGKeyArray | None = None
    ) -> Float[Array, "*windows horizon obs"]:
        """Forecast standardised rows.

        Args:
            context: ``[..., rows, obs]``.
            key: For a stochastic adapter's draw. Without one, the latent rows carry no noise.

        Returns:
            The rows that follow, ``[..., horizon, obs]``.
        """
        return self.finish(self.moments(context), self.read(context, key)[0])

    def read(self, context: Array, key: PRNGKeyArray | None) -> tuple[Reading, Array]:
        """The model's forecasts and features of the latent channels, and their KL divergence."""
        mean, scale = self.moments(context)
        latent, divergence = self.adapter.encode((context - mean) / scale, key=key)
        return self.model.read(latent.swapaxes(-1, -2), self.horizon), divergence

    def finish(self, moments: Moments, reading: Reading) -> Array:
        """The forecast, from a context's ``moments`` and the first result of ``read``."""
        (forecast, features), (mean, scale) = reading, moments
        if (head := self.adapter.params.get("head")) is not None:
            # With this factor, one learning rate suits heads of any size and the adapter.
            forecast += features @ head * (4 / len(head) ** 0.5)
        return self.adapter.decode(forecast.swapaxes(-1, -2)) * scale + mean

    def moments(self, context: Array) -> Moments:
        """The mean and scale by which RevIN standardises a context."""
        return instance_moments(context) if self.adapter.design.revin else (0.0, 1.0)

    def sample(
        self, key: PRNGKeyArray, context: Float[Array, "rows obs"], count: int
    ) -> Float[Array, "count horizon obs"]:
        """Draw forecasts, with the latent noise and the likelihood's.

        Args:
            key: For the draws.
            context: ``[rows, obs]``, standardised.
            count: How many to draw.

        Returns:
            The samples, ``[count, horizon, obs]``.
        """
        latent_key, noise_key = jax.random.split(key)
        copies = count if self.adapter.design.stochastic else 1
        means = self(jnp.broadcast_to(context, (copies, *context.shape)), key=latent_key)
        noise = jax.random.normal(noise_key, (count, *means.shape[1:]))
        return means + jnp.exp(self.adapter.params["log_sigma"]) * noise


class SeriesForecaster(Node):
    """The ``WorldModel`` that ``fit_forecaster`` and ``fmrl forecast`` make. It has no actions."""

    schema: Schema = struct.field(pytree_node=False)
    """The names of its columns, and its clock. For a long table, ``episode`` is the id's column."""
    scaler: Scaler
    """Standardises the columns, by the training rows. A long table's series scale themselves."""
    predictor: Predictor
    """Maps standardised contexts to the ``horizon`` rows that follow. It is an ``Adapted``."""
    context: int = struct.field(pytree_node=False)
    """How many of the latest rows a forecast uses."""
    calibration: ErrorPaths | None = None
    """Without one, the samples are the predictor's own."""
    least: int | None = struct.field(pytree_node=False, default=None, repr=False)
    """If given, a shorter context is extended back by its mean and its seasonal pattern, and the
    intervals go by this many of its last rows."""

    @property
    def horizon(self) -> int:
        """The steps that it was trained and calibrated for. Past them it reads its own forecast."""
        return self.predictor.horizon

    def forecast(
        self,
        key: PRNGKeyArray,
        observations: Float[ArrayLike, "context obs"],
        actions: ArrayLike | None = None,
        *,
        horizon: int,
        num_samples: int = 32,
    ) -> Forecast:
        """Predict the rows that follow a context.

        Args:
            key: For the samples.
            observations: ``[rows, obs]``, in the user's units. The last ``context`` rows are used.
                In a NumPy array, NaN stands for a missing value. For a long table, give all rows
                of one series, since they also set its scale.
            actions: Ignored.
            horizon: How many steps to predict.
            num_samples: How many paths to draw.

        Returns:
            The mean path, ``[horizon, obs]``, and the sample paths, in the user's units. A column
            that was never negative, in training or in ``observations``, stays at zero or above.
        """
        if not isinstance(observations, np.ndarray):
            observations = jnp.asarray(observations)
        check_request(observations, None, horizon, num_samples)
        if observations.shape[1] != len(self.schema.observations):
            raise InputError(
                f"observations has {observations.shape[1]} columns, and the model has "
                f"{len(self.schema.observations)}: {', '.join(self.schema.observations)}."
            )
        rows: Any = (
            fill_context(observations) if isinstance(observations, np.ndarray) else observations
        )
        scaler = self.scaler if self.schema.episode is None else Scaler.fit(rows)
        context = scaler.transform(rows[-self.context :])
        short = len(context) < (self.least or self.context)
        if self.least is not None:  # At one length, the series of a long table share a program.
            padding = (self.context - len(context), 0), (0, 0)
            context = context.__array_namespace__().pad(context, padding, constant_values=np.nan)
        mean = _mean(self, context, horizon)
        paths: Any = mean, _samples(self, key, context, mean, num_samples, short)
        xp: Any = jnp
        if isinstance(context, np.ndarray) and rows.dtype == np.float64 and on_host(paths):
            paths, xp = jax.device_get(paths), np
        lowest = xp.where(never_negative(scaler, rows), 0, -np.inf)
        return Forecast(*(xp.maximum(scaler.inverse(path), lowest) for path in paths))

    def samples(
        self, key: PRNGKeyArray, context: Array, mean: Array, count: int, short: bool = False
    ) -> Array:
        """Sample paths around a mean forecast, all in standard units.

        A ``short`` context has fewer recorded rows than the intervals go by.
        """
        if self.calibration is not None:
            if self.least is not None:
                context = (extend_back(context) if short else context)[-self.least :]
            return mean + self.calibration.sample(key, context, len(mean), count, short)
        predictor = cast(Adapted, self.predictor)  # A baseline is always calibrated.
        own = predictor.sample(key, self._padded(context), count)[:, : len(mean)]
        # Past its horizon, each path keeps its last distance from the mean.
        steps = np.minimum(range(len(mean)), self.horizon - 1)
        return mean + (own - mean[: self.horizon])[:, steps]

    def _padded(self, context: Array) -> Array:
        """A user's function may need all its rows, so a short context repeats its first one."""
        if self.least is not None:
            return extend_back(context)
        if isinstance(self.predictor, Adapted) and self.predictor.model.pads:
            return context
        return jnp.pad(context, ((self.context - len(context), 0), (0, 0)), "edge")


@partial(jax.jit, static_argnums=2)
def _mean(model: SeriesForecaster, context: Array, horizon: int) -> Array:
    rounds = -(-horizon // model.horizon)
    return read_on(model.predictor, model._padded(context), rounds)[:horizon]


# Compiled apart from the mean, so that another count of samples reuses the mean's program.
_samples = jax.jit(SeriesForecaster.samples, static_argnums=(4, 5))
