"""What all pretrained forecasters of a single series have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PyTree

from fmrl_jax.errors import InputError
from fmrl_jax.pytrees import Node

Reading: TypeAlias = tuple[Float[Array, "series horizon"], Float[Array, "series features"]]
"""Forecasts, and the inputs of the model's linear head, in the series' units."""


@runtime_checkable
class JointFamily(Protocol):
    """A family of which some models read several series together."""

    @property
    def takes_covariates(self) -> bool:
        """Whether this model does."""

    def continue_jointly(
        self, series: Float[Array, "columns rows"], covariates: Float[Array, "known more"]
    ) -> Float[Array, "columns steps"]:
        """Continue the series to the end of the covariates, which are longer."""


class SeriesModel(Node):
    """A frozen forecaster of one series at a time, with gradients to its input.

    ``load_series_model`` gives a published one, and ``SeriesModel.of`` makes one of your function.
    """

    family: Callable[[PyTree, Array, int], Reading] = struct.field(pytree_node=False)
    """Takes the weights, ``[series, rows]`` values and a horizon, which it need not keep to."""
    weights: PyTree
    """Those of a family that runs in JAX, and otherwise None."""
    context: int = struct.field(pytree_node=False)
    """The most rows that it reads."""
    features: int = struct.field(pytree_node=False, default=0)
    """How many inputs its head has; none if it has no linear head that can be tuned."""
    needs_head: bool = struct.field(pytree_node=False, default=False)
    """Whether it was published without a head, and so forecasts only its context's mean."""
    pads: bool = struct.field(pytree_node=False, default=True)
    """Whether it takes contexts of any length."""

    @classmethod
    def of(cls, function: Callable[[Array], Array], context: int = 512) -> "SeriesModel":
        """Make a model of your own function.

        Args:
            function: A JAX function from one series' ``[rows]`` to its next ``[steps]``.
            context: The most rows that it is given.

        Returns:
            The model, which calls the function again to forecast further than ``steps``.

        Examples:
            >>> drift = SeriesModel.of(lambda x: x[-1:] + x[-1] - x[-2])
            >>> drift(jnp.array([1.0, 2.0]), horizon=3).tolist()
            [3.0, 4.0, 5.0]
        """
        return cls(OwnFamily(function), None, context, pads=False)

    def __call__(self, series: Float[ArrayLike, "*series rows"], horizon: int) -> Array:
        """Forecast each series on its own.

        Args:
            series: ``[..., rows]``.
            horizon: How many steps. Past its own horizon, the model reads its forecasts.

        Returns:
            ``[..., horizon]``.
        """
        return self.read(series, horizon)[0]

    @property
    def takes_covariates(self) -> bool:
        """Whether it reads several series together, with others whose future is known."""
        return isinstance(self.family, JointFamily) and self.family.takes_covariates

    def continue_table(
        self, table: Float[Array, "rows columns"], covariates: Float[Array, "more known"]
    ) -> Float[Array, "horizon columns"]:
        """Continue a table to the end of the covariates, which are longer and may have no column.

        Without ``takes_covariates`` each column is forecast alone. With it there is no gradient.
        """
        if isinstance(self.family, JointFamily) and self.family.takes_covariates:
            return self.family.continue_jointly(table.T, covariates.T).T
        return self(table.T, len(covariates) - len(table)).T

    def read(self, series: Float[ArrayLike, "*series rows"], horizon: int) -> tuple[Array, Array]:
        """Forecast each series, and keep the head's inputs, of which a tuned head is a linear map.

        Args:
            series: ``[..., rows]``.
            horizon: How many steps.

        Returns:
            The forecasts, ``[..., horizon]``, and the head's inputs, ``[..., features]``.
        """
        series = jnp.asarray(series, jnp.float32)
        rows = series.reshape(-1, series.shape[-1])[:, -self.context :]
        forecast, features = self.family(self.weights, rows, horizon)

        def following(seen: Array) -> Array:
            return self.family(self.weights, seen.T, horizon)[0].T

        steps = forecast.shape[1]
        while forecast.shape[1] < horizon:
            most = self.context if self.pads else rows.shape[1]
            seen = jnp.concatenate([rows, forecast], axis=1)[:, -most:]
            # A context that has stopped growing has one shape, so the rest is one loop.
            rounds = -(-(horizon - forecast.shape[1]) // steps) if seen.shape[1] == most else 1
            forecast = jnp.concatenate([forecast, read_on(following, seen.T, rounds).T], axis=1)
        leading = series.shape[:-1]
        return (
            forecast[:, :horizon].reshape(*leading, horizon),
            features.reshape(*leading, self.features),
        )


def read_on(following: Callable[[Array], Array], context: Array, rounds: int) -> Array:
    """The rows of several forecasts, each of which has those before it in its context."""

    def roll(seen: Array, _: None) -> tuple[Array, Array]:
        more = following(seen)
        return jnp.concatenate([seen, more])[-len(seen) :], more

    return jax.lax.scan(roll, context, length=rounds)[1].reshape(-1, context.shape[1])


@dataclass(frozen=True)
class OwnFamily:
    """The family of ``SeriesModel.of``."""

    function: Callable[[Array], Array]

    def __call__(self, weights: None, series: Array, horizon: int) -> Reading:
        forecast = jnp.asarray(jax.vmap(self.function)(series))
        if forecast.ndim != 2 or not forecast.size:
            raise InputError(
                f"The model returned the shape {forecast.shape[1:]} for one series. Return its "
                "next steps, as an array of one dimension."
            )
        return forecast, series[:, :0]
