"""The standard units that fitted models work in, and the way to and from the user's."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from fmrl_jax.data.choices import counts_of, one_hot
from fmrl_jax.data.segments import filled_rows
from fmrl_jax.data.trajectories import Schema, Trajectories
from fmrl_jax.data.windows import Steps
from fmrl_jax.interfaces import Forecast
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.scaling import Scaler

TURN = 2 * math.pi


def _namespace(values: Any) -> Any:
    return np if isinstance(values, np.ndarray) else jnp


def action_size(schema: Schema) -> int:
    """The length of an action as a network sees it, which is one-hot if it is discrete."""
    return sum(counts_of(schema.num_actions)) or len(schema.actions)


class Coordinates(Node):
    """The scales of the training rows, and which observations are angles."""

    schema: Schema = struct.field(pytree_node=False)
    observations: Scaler
    actions: Scaler | None
    """Discrete actions stay indices; their scaler only records the range."""
    rewards: Scaler | None
    step_scale: Float[Array, " obs"]
    """The typical change in one step, in standard units."""
    wrap_centre: Float[Array, " obs"]
    wrap_period: Float[Array, " obs"]
    """The interval in which each angle was recorded, in standard units; zero if it was not."""
    feedthrough: bool = struct.field(pytree_node=False, default=False)
    """Whether a row's action shows in that row's observation. A model then gets each action
    together with the next one."""
    integrators: tuple[int, ...] = struct.field(pytree_node=False, default=())
    """The places of the observations whose level nothing depends on."""
    bounds: Float[Array, "2 obs"] | None = None
    """The least and the greatest value that each observation can take, in standard units."""

    @classmethod
    def fit(cls, data: Trajectories) -> "Coordinates":
        """The coordinates of these training rows."""
        applied = np.delete(np.arange(len(data.observations)), data.bounds[1:] - 1)
        changes = np.diff(filled_rows(data), axis=0)[applied]
        actions, rewards = (None if x is None else x[applied] for x in (data.actions, data.rewards))
        return cls._of_rows(data.schema, data.observations, changes, actions, rewards)

    @classmethod
    def neutral(cls, size: int) -> "Coordinates":
        """Those of observations that are in standard units already, and of nothing else."""
        zeros: Any = np.zeros(size, np.float32)
        scaler = Scaler(zeros, zeros, zeros + 1, zeros - 5, zeros + 5)
        schema = Schema(observations=tuple(map(str, range(size))))
        return cls(schema, scaler, None, None, zeros + 1, zeros, zeros)

    @classmethod
    def of_steps(cls, schema: Schema, steps: Steps) -> "Coordinates":
        """The same inside a compiled program, from the real rows of a replay buffer."""
        size = len(steps.first)
        count = size if steps.count is None else steps.count
        rows = jnp.minimum((np.arange(size) / size * count).astype(int), count - 1)
        values = steps.observations[rows]
        actions, rewards = jax.tree.map(lambda x: x[rows], (steps.actions, steps.rewards))
        changes = steps.next_observations[rows] - values
        return cls._of_rows(schema, values, changes, actions, rewards if schema.rewards else None)

    @classmethod
    def _of_rows(
        cls, schema: Schema, values: Any, changes: Any, actions: Any, rewards: Any
    ) -> "Coordinates":
        xp, is_angle = _namespace(values), np.isin(schema.observations, schema.angles)
        low, high = values.min(axis=0), values.max(axis=0)
        slack = 0.01  # for a π that was rounded when it was written
        signed = (low >= -math.pi - slack) & (high <= math.pi + slack)
        bounded = is_angle & (signed | ((low >= -slack) & (high <= TURN + slack)))
        if is_angle.any():
            # An angle that hovers at the seam has a small spread about its circular mean.
            centre = xp.arctan2(xp.sin(values).mean(axis=0), xp.cos(values).mean(axis=0))
            values = values - TURN * is_angle * xp.round((values - centre) / TURN)
            changes = _wrap(changes, TURN * is_angle)
        scaler = Scaler.fit(values)
        scale = xp.where(scaler.scale > 0, scaler.scale, np.inf)
        typical = xp.sqrt(xp.einsum("ij,ij->j", changes, changes) / len(changes))
        return cls(
            schema=schema,
            observations=scaler,
            actions=None if actions is None else Scaler.fit(actions),
            rewards=None if rewards is None else Scaler.fit(rewards),
            step_scale=(typical / scale).astype(np.float32),
            wrap_centre=scaler.transform(xp.where(bounded & ~signed, math.pi, 0.0)) * bounded,
            wrap_period=(bounded * TURN / scale).astype(np.float32),
        )

    @property
    def size(self) -> int:
        """The length of an observation."""
        return len(self.schema.observations)

    @property
    def action_size(self) -> int:
        """The length of an action as a network sees it."""
        return action_size(self.schema) * (1 + self.feedthrough)

    @property
    def is_angle(self) -> np.ndarray:
        return np.isin(self.schema.observations, self.schema.angles)

    @property
    def varying(self) -> Array:
        """Which observations were not constant."""
        return self.observations.scale > 0

    def standard_actions(self, actions: Any) -> Any:
        """Actions in standard units; None for a model without any."""
        if self.actions is None:
            return None
        if self.schema.num_actions:
            return actions.astype(np.float32)
        return self.actions.transform(actions)

    def with_next(self, actions: Any, last: Any) -> Any:
        """With feedthrough, each row of actions beside the next. Row ``last`` is held."""
        if not self.feedthrough:
            return actions
        xp = _namespace(actions)
        following = xp.minimum(np.arange(len(actions))[:, None] + 1, last)[:, 0]
        return xp.concatenate([actions, actions[following]], axis=1)

    def bounded(self, standard: Any) -> Any:
        """Observations ``[..., obs]`` in standard units, held within their bounds."""
        return (
            standard if self.bounds is None else _namespace(standard).clip(standard, *self.bounds)
        )

    def standardise(self, steps: Steps) -> Steps:
        """Transitions in standard units."""
        rewarded = self.rewards is not None and steps.rewards is not None
        return steps.replace(
            observations=self.observations.transform(steps.observations),
            actions=self.with_next(self.standard_actions(steps.actions), steps.last[:, None]),
            rewards=self.rewards.transform(steps.rewards) if self.rewards and rewarded else None,
            next_observations=self.observations.transform(steps.next_observations),
            open_ended=self.feedthrough,
        )

    def restore(self, standard: Any) -> Any:
        """Observations in the user's units, with angles in the interval they were recorded in."""
        if self.schema.angles:
            centre, period = map(_namespace(standard).asarray, (self.wrap_centre, self.wrap_period))
            standard = centre + _wrap(standard - centre, period)
        return self.observations.inverse(standard)

    def difference(self, a: Any, b: Any) -> Any:
        """``a - b`` in standard units, the short way round for angles."""
        change = a - b
        if not self.schema.angles:
            return change
        xp = _namespace(change)
        scale = xp.asarray(self.observations.scale)
        turning = self.is_angle & (scale > 0)
        return _wrap(change, turning * np.float32(TURN) / xp.where(turning, scale, 1))

    def interval(self, forecast: Forecast, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The central interval of a forecast in the user's units. An angle's does not wrap."""
        mean = np.asarray(forecast.mean)
        deviations = _wrap(np.asarray(forecast.samples) - mean, TURN * self.is_angle)
        lower, upper = np.quantile(deviations, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return mean + lower, mean + upper

    def features(self, standard: Any) -> Any:
        """What a model sees of an observation: an angle's sine and cosine, and no integrator."""
        if self.integrators:
            standard = standard * ~np.isin(np.arange(self.size), self.integrators)
        if not self.schema.angles:
            return standard
        xp, is_angle = _namespace(standard), self.is_angle
        scale = xp.asarray(self.observations.scale)[is_angle]
        radians, unit = standard[..., is_angle] * scale, xp.clip(scale, 1e-30, 0.7)
        circle = [xp.sin(radians) / unit, (xp.cos(radians) - 1) / unit]
        return xp.concatenate([standard[..., ~is_angle], *circle], axis=-1)

    def action_features(self, actions: Any, shape: tuple[int, ...] = ()) -> Any:
        """What a model sees of ``[*shape, act]`` actions: one-hot if discrete, empty if absent."""
        if actions is None:
            return np.zeros((*shape, 0), np.float32)
        if self.schema.num_actions:
            return one_hot(actions, self.schema.num_actions)
        return actions

    def limits(self) -> Array:
        """Twice the training rows' reach from their mean, in standard units; none for angles."""
        scaler = self.observations
        reach = jnp.maximum(scaler.high, -scaler.low) / jnp.where(self.varying, scaler.scale, 1)
        return jax.lax.stop_gradient(jnp.where(self.is_angle, jnp.inf, 2 * reach))


def _wrap(values: Any, period: Any) -> Any:
    xp = _namespace(values)
    return values - period * xp.round(values / xp.where(period > 0, period, 1))
