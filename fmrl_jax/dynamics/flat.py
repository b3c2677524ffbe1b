"""A fitted model as two plain functions of vectors, for filters, Jacobians and export."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.member import Member, bind
from fmrl_jax.dynamics.networks.protocols import Identified
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Params, State


class FlatModel:
    """One member's mean path, in standard units, with its whole state in one vector.

    ``params`` are that member's weights. A model that is no ``Ensemble`` needs none.
    """

    def __init__(self, model: FittedModel, params: Params = None) -> None:
        self.model, self.coordinates, self.params = model, model.coordinates, params
        self.history: int = model.history  # type: ignore[attr-defined]
        rows = self.steady(np.zeros(self.coordinates.size), np.zeros(len(model.schema.actions)))
        shapes = jax.eval_shape(self._start, *rows, None)
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        self._unravel = ravel_pytree(blank)[1]
        parts = jax.tree.leaves(blank, lambda part: isinstance(part, Identified))
        self.identified = np.repeat(
            [isinstance(part, Identified) for part in parts],
            [sum(map(np.size, jax.tree.leaves(part))) for part in parts],
        )
        """Which entries of the state say what system this is."""
        self._unit: Any = 1
        if not isinstance(model, Ensemble):
            # Its state has units of its own. They show in how it moves with a standard deviation.
            moved = (x + 1 / np.sqrt(np.arange(x.shape[1]) + 1) for x in rows)
            change = jnp.abs(self.start(*moved) - self.start(*rows))
            self._unit = jnp.where(change > 0, 2 ** jnp.round(jnp.log2(change)), 1)

    def steady(self, observation: Any, action: Any) -> tuple[Array, Array]:
        """The context of a system that has long rested here."""
        return jnp.tile(observation, (self.history, 1)), jnp.tile(action, (self.history - 1, 1))

    def start(
        self,
        context: Float[Array, "rows obs"],
        actions: Float[Array, "past act"],
        mask: Bool[Array, " rows"] | None = None,
    ) -> Float[Array, " state"]:
        return self._ravel(self._start(context, actions, mask))

    def step(
        self, state: Float[Array, " state"], action: Array, following: Array | None = None
    ) -> tuple[Float[Array, " state"], Float[Array, " obs"], Array | None]:
        """The next state, its observation, and an ensemble's reward if it has one.

        With feedthrough, the next row's action is ``following``, or else this one again.
        """
        coordinates, inner, key = (
            self.coordinates,
            self._unravel(state * self._unit),
            jax.random.key(0),
        )
        if coordinates.feedthrough:
            action = jnp.append(action, action if following is None else following)
        if isinstance(self.model, Ensemble):
            inner, observation, reward = self._member.step(key, inner, action)
            return self._ravel(inner), observation, reward
        inner, observation, _ = self.model.step(key, inner, self._in_user_units(action))
        return self._ravel(inner), coordinates.observations.transform(observation), None

    @property
    def _member(self) -> Member:
        assert isinstance(self.model, Ensemble)
        network = bind(self.model.architecture, self.coordinates)
        return Member(network, self.coordinates, self.params, noisy=False)

    def _start(self, context: Array, actions: Array, mask: Array | None) -> State:
        key, coordinates = jax.random.key(0), self.coordinates
        if isinstance(self.model, Ensemble):
            paired = coordinates.with_next(actions, len(actions) - 1)
            return self._member.start(key, context, paired, mask)
        return self.model.start(key, coordinates.restore(context), self._in_user_units(actions))

    def _ravel(self, state: State) -> Array:
        return ravel_pytree(state)[0].astype(float) / self._unit

    def _in_user_units(self, actions: Array) -> Array | None:
        if (scaler := self.coordinates.actions) is None:
            return None
        return actions.astype(int) if self.model.schema.num_actions else scaler.inverse(actions)


def count_members(model: FittedModel) -> int:
    return model.members if isinstance(model, Ensemble) else 1


def some_members(model: FittedModel, chosen: slice) -> FittedModel:
    if not isinstance(model, Ensemble):
        return model
    return model.replace(params=jax.tree.map(lambda leaf: leaf[chosen], model.params))


def over_members(function: Callable[..., Any], model: FittedModel, *each: Any) -> Any:
    """``function(FlatModel, *its own of each)`` for every member, stacked along a first axis."""

    def one(params: Params, *own: Any) -> Any:
        return function(FlatModel(model, params), *own)

    arguments = model.params if isinstance(model, Ensemble) else None, *each
    if count_members(model) > 1:
        return jax.vmap(one)(*arguments)
    # A batch of one would make slower products.
    found = one(*jax.tree.map(lambda leaf: leaf[0], arguments))
    return jax.tree.map(partial(jnp.expand_dims, axis=0), found)


def one_member(model: FittedModel, index: int) -> FittedModel:
    if not 0 <= index < (count := count_members(model)):
        raise InputError(f"`member` is {index}. Choose from 0 to {count - 1}.")
    return some_members(model, slice(index, index + 1))


def mean_of_members(coordinates: Coordinates, observations: Any) -> Any:
    """The mean over the first axis, which for angles is taken the short way round."""
    return observations[0] + coordinates.difference(observations, observations[0]).mean(axis=0)


def require_driven(model: object, purpose: str) -> FittedModel:
    """The model, if it is fitted and has continuous actions. ``purpose`` starts the refusal."""
    if not isinstance(model, FittedModel):
        raise InputError(
            f"{purpose} needs a fitted model, and this is a {type(model).__name__}. Use one from "
            "fit, or pass your own through fmrl_jax.dynamics.calibrate."
        )
    if not model.schema.actions:
        raise InputError(f"{purpose} needs a model with actions. Fit one with --actions.")
    if model.schema.num_actions:
        raise InputError(
            f"{purpose} needs continuous actions, and the model's are choices. If they are "
            "amounts, fit it with --continuous."
        )
    require_deterministic(model, purpose)
    return model


def require_deterministic(model: FittedModel, purpose: str) -> None:
    """An ensemble has a mean path. Of any other model, one draw would be repeated at each step."""
    if isinstance(model, Ensemble):
        return
    coordinates, rows = model.coordinates, model.history  # type: ignore[attr-defined]
    context = jnp.tile(coordinates.observations.offset, (rows, 1))
    action = None if coordinates.actions is None else jnp.asarray(coordinates.actions.offset)
    action = action.astype(int) if action is not None and model.schema.num_actions else action

    def first_step(key: Array) -> Array:
        past = None if action is None else jnp.tile(action, (rows - 1, 1))
        return model.step(key, model.start(key, context, past), action)[1]

    found = jax.jit(jax.vmap(first_step))(jax.random.split(jax.random.key(0), 8))
    if np.ptp(found, axis=0).max() > 1e-6 * np.abs(found).max():
        raise InputError(
            f"{purpose} follows a model's mean, and this one's steps are random. Calibrate a "
            "version whose start and step ignore their key."
        )
