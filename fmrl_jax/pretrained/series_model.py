"""What all pretrained forecasters of a single series have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float

from fmrl_jax.errors import InputError

Reading: TypeAlias = tuple[Float[Array, "series horizon"], Float[Array, "series features"]]
"""Forecasts, and what the model's linear head was shown, in the series' units."""


class SeriesModel(struct.PyTreeNode):
    """A frozen forecaster of one series at a time, with gradients to its input.

    ``load_series_model`` gives a published one, and ``SeriesModel.of`` makes one of your function.
    """

    family: Callable[[Any, Array, int], Reading] = struct.field(pytree_node=False)
    """Takes the weights, ``[series, rows]`` values and a horizon, which it need not keep to."""
    weights: Any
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
        """The model of a JAX function from one series' ``[rows]`` to its next ``[steps]``.

        Examples:
            >>> drift = SeriesModel.of(lambda x: x[-1:] + x[-1] - x[-2])
            >>> drift(jnp.array([1.0, 2.0]), horizon=3).tolist()
            [3.0, 4.0, 5.0]
        """
        return cls(OwnFamily(function), None, context, pads=False)

    def __call__(self, series: Float[ArrayLike, "*series rows"], horizon: int) -> Array:
        """``[*series, horizon]`` forecasts. Past its own horizon, the model reads its forecasts."""
        return self.read(series, horizon)[0]

    @property
    def takes_covariates(self) -> bool:
        """Whether it reads several series together, with others whose future is known."""
        return getattr(self.family, "takes_covariates", False)

    def continue_table(
        self, table: Float[Array, "rows columns"], covariates: Float[Array, "more known"]
    ) -> Float[Array, "horizon columns"]:
        """The rows by which the covariates outlast the table. There may be no covariate column.

        Without ``takes_covariates`` each column is forecast alone. With it there is no gradient.
        """
        if not self.takes_covariates:
            return self(table.T, len(covariates) - len(table)).T
        return cast(Any, self.family).jointly(table.T, covariates.T).T

    def read(self, series: Float[ArrayLike, "*series rows"], horizon: int) -> tuple[Array, Array]:
        """The forecasts, and the head's inputs. A tuned head adds a linear map of those."""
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
    function: Callable[[Array], Array]

    def __call__(self, weights: None, series: Array, horizon: int) -> Reading:
        forecast = jnp.asarray(jax.vmap(self.function)(series))
        if forecast.ndim != 2 or not forecast.size:
            raise InputError(
                f"The model returned the shape {forecast.shape[1:]} for one series. Return its "
                "next steps, as an array of one dimension."
            )
        return forecast, series[:, :0]
