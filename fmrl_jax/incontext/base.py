"""What in-context models share: the way from the user's units to standard ones, and back."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, PyTree, Real

from fmrl_jax.backend.batching import on_host
from fmrl_jax.backend.precision import full_precision
from fmrl_jax.data.choices import Choices, as_choices, one_hot
from fmrl_jax.dynamics.rollouts import check_request
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Forecast
from fmrl_jax.pytrees import Node
from fmrl_jax.settings import freeze
from fmrl_jax.transforms.scaling import Scaler

PlanPredictor: TypeAlias = Callable[[Float[Array, "horizon act"]], Float[Array, "horizon features"]]
"""A function from a plan to the mean path under it."""


class Context(NamedTuple):
    """Rows and the actions between them, in standard units."""

    rows: Float[Array, "rows features"]
    actions: Float[Array, "steps act"]
    joined: Bool[Array, " steps"]
    """Whether each action led to the next row, or an episode ended there."""


class InContextModel(Node):
    """A ``WorldModel`` that needs no training. Every scale comes from the context.

    Float64 arguments give float64 results. Under a transformation all is float32.
    """

    angle_indices: tuple[int, ...] = struct.field(pytree_node=False, default=(), kw_only=True)
    """The places of the observations that wrap at 2π. Each is modelled by its sine and cosine."""
    num_actions: Choices = struct.field(pytree_node=False, default=None, kw_only=True)
    """How many values a discrete action takes, as a tuple if there are several."""

    def __post_init__(self) -> None:
        freeze(self, "angle_indices")
        object.__setattr__(self, "num_actions", as_choices(self.num_actions))

    @property
    def follows_plans(self) -> bool:
        """Whether a forecast depends on the future actions."""
        return False

    def forecast(
        self,
        key: PRNGKeyArray,
        observations: Real[ArrayLike, "context obs"],
        actions: Real[ArrayLike, "rows act"] | None = None,
        *,
        horizon: int,
        num_samples: int = 32,
    ) -> Forecast:
        """Predict the observations that follow a context.

        Args:
            key: For the samples.
            observations: ``[context, obs]``, in the user's units.
            actions: ``[context - 1 + horizon, act]``, row t applied at observation t. If the
                future ones are not known, the ``context - 1`` past ones alone, or None.
            horizon: How many steps to predict.
            num_samples: How many paths to draw.

        Returns:
            The mean path, ``[horizon, obs]``, and the paths, ``[num_samples, horizon, obs]``.
        """
        rows, applied = _array(observations, "observations"), _array(actions, "actions")
        unplanned = applied is not None and applied.shape[:-1] == (len(rows) - 1,)
        check_request(rows, None if unplanned else applied, horizon, num_samples)
        if not all(0 <= place < rows.shape[1] for place in self.angle_indices):
            raise InputError(
                f"`angle_indices` is {self.angle_indices}, for {rows.shape[1]} observations."
            )
        features = self._features(rows)
        scaler = Scaler.fit(features)
        standard = scaler.transform(features), self._standard_actions(applied, len(features) - 1)
        found = _compiled(self, key, *standard, horizon, num_samples)
        if on_host(found, scaler) and rows.dtype == np.float64:
            found = jax.tree.map(partial(np.asarray, dtype=np.float64), found)
        return jax.tree.map(lambda path: self._restore(scaler.inverse(path), rows), found)

    def _continue(
        self,
        key: PRNGKeyArray,
        rows: Float[Array, "context features"],
        actions: Float[Array, "steps act"] | None,
        horizon: int,
        num_samples: int,
    ) -> Forecast:
        """The forecast in standard units. The actions may end with the context."""
        raise NotImplementedError

    def _fit_context(
        self, rows: Array, actions: Array, joined: Bool[Array, " steps"], horizon: int
    ) -> PyTree:
        """The parameters that all plans share, fitted to the fields of a ``Context``."""
        return None

    def _predictor(
        self, key: PRNGKeyArray, params: PyTree, context: Context, guess: Array
    ) -> PlanPredictor:
        """What follows a context under plans near ``guess``, given ``_fit_context``'s result."""
        rows, actions, _ = context
        return lambda planned: jnp.asarray(
            self._continue(key, rows, jnp.vstack([actions, planned]), len(planned), 1).mean
        )

    def _features(self, observations: Any) -> Any:
        """Each angle's sine in its place, and the cosines at the end."""
        if not self.angle_indices:
            return observations
        xp, is_angle = observations.__array_namespace__(), self._is_angle(observations)
        sines = xp.where(is_angle, xp.sin(observations), observations)
        return xp.concatenate([sines, xp.cos(observations[:, is_angle])], axis=1)

    def _restore(self, features: Any, observations: Any) -> Any:
        """Angles come back within half a turn of the last observed one."""
        if not self.angle_indices:
            return features
        xp, is_angle = features.__array_namespace__(), self._is_angle(observations)
        size, last = len(is_angle), observations[-1]
        cosines = xp.where(is_angle, features[..., size - 1 + np.cumsum(is_angle)], 1)
        turned = xp.arctan2(features[..., :size], cosines) - last
        angles = last + turned - 2 * np.pi * xp.round(turned / (2 * np.pi))
        return xp.where(is_angle, angles, features[..., :size])

    def _is_angle(self, observations: Any) -> np.ndarray:
        return np.isin(np.arange(observations.shape[1]), self.angle_indices)

    def _standard_actions(self, actions: Any, past: int) -> Any:
        if actions is None or not actions.size or not past:
            return None
        if self.num_actions:
            actions = one_hot(actions, self.num_actions)
        return Scaler.fit(actions[:past]).transform(actions)


def check_forecast(forecast: Forecast, horizon: int, size: int) -> None:
    """Refuse a forecast of other shapes than were asked for, which might broadcast unnoticed."""
    mean, samples = np.shape(forecast.mean), np.shape(forecast.samples)
    if not mean == samples[1:] == (horizon, size):
        raise InputError(
            f"The model's forecast has a mean of shape {mean} and samples of shape {samples}. "
            f"Return {(horizon, size)} and (num_samples, {horizon}, {size})."
        )


def past_and_plan(rows: Array, actions: Array | None, horizon: int) -> tuple[Context, Array]:
    """The context and the plan. Without a plan, actions have no column."""
    past = len(rows) - 1
    if actions is None or len(actions) == past:
        actions = jnp.zeros((past + horizon, 0))
    return Context(rows, actions[:past], jnp.ones(past, bool)), actions[past:]


@partial(jax.jit, static_argnums=(4, 5))
@full_precision  # Fits on a few rows are badly conditioned.
def _compiled(model: InContextModel, key: PRNGKeyArray, *request: Any) -> Forecast:
    return model._continue(key, *request)


def _array(values: Any, what: str) -> Any:
    """Finite floats in NumPy or, where they are traced, in JAX."""
    if values is None or not on_host(values):
        return values if values is None else jnp.asarray(values)
    values = np.asarray(values)
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise InputError(f"Row {row} of {what} is not finite. Start the context after it.")
    return values if values.dtype.kind == "f" else values.astype(np.float64)
