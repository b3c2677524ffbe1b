"""A trained network on another data set, whose scales and order of columns are not its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.member import Member, bind, new_params
from fmrl_jax.dynamics.networks.learned_reward import new_reward, predict_reward
from fmrl_jax.dynamics.networks.protocols import Prediction, PredictiveNetwork
from fmrl_jax.interfaces import DynamicsNetwork, Params, State
from fmrl_jax.transforms.scaling import Scaler

INHERITED = "inherited"
"""The key of the trained network's weights."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Transferred:
    """A ``DynamicsNetwork`` that converts to the units of another's training rows, and back.

    Attributes:
        network: That other one.
        source: The coordinates that it was trained in, on the host.
        observations: The place in the new data of each of its observations.
        actions: The same for its actions.
        partial: Whether only its vectors, such as biases, and its last layers go on learning.
    """

    network: DynamicsNetwork
    source: Coordinates
    observations: tuple[int, ...]
    actions: tuple[int, ...]
    partial: bool = False

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        leaves, structure = jax.tree.flatten(self.source)
        scales = structure, *(np.asarray(leaf).tobytes() for leaf in leaves)
        return self.network, scales, self.observations, self.actions, self.partial

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transferred) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def history(self) -> int:
        return self.network.history

    @property
    def training_rows(self) -> int:
        """It follows ``ReadsAnyLength`` if its network does, and else this raises."""
        return self.network.training_rows  # type: ignore[attr-defined]

    def with_coordinates(self, coordinates: Coordinates) -> "ScaledTransferred":
        return ScaledTransferred(self, coordinates)

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        return self._unscaled.init(key, obs_size, act_size)

    def encode(self, params: Params, observations: Array, actions: Array, mask: Array) -> State:
        return self._unscaled.encode(params, observations, actions, mask)

    def step(self, params: Params, state: State, action: Array) -> tuple[State, Array]:
        return self._unscaled.step(params, state, action)

    @property
    def _unscaled(self) -> "ScaledTransferred":
        return self.with_coordinates(Coordinates.neutral(len(self.observations)))


@dataclass(frozen=True, eq=False)
class ScaledTransferred:
    """A ``Transferred`` on the new data set: a ``PredictiveNetwork``.

    If that has rewards and the network knows none, they are learned beside it.
    """

    sizes: Transferred
    coordinates: Coordinates

    @property
    def history(self) -> int:
        return self.sizes.history

    @property
    def training_rows(self) -> int:
        return self.sizes.training_rows

    @property
    def gaussian(self) -> bool:
        return self._inner.gaussian

    @property
    def rollout(self) -> Literal["mean", "sampled"]:
        return self._inner.rollout

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        params = {INHERITED: new_params(key, self.sizes.network, self._source)}
        if self.coordinates.rewards is not None and self._source.rewards is None:
            params["reward"] = new_reward(key, self.coordinates, act_size)
        return params

    def encode(self, params: Params, observations: Array, actions: Array, mask: Array) -> State:
        rows = self._inward(observations), self._actions(actions)
        return self._inner.encode(self._weights(params), *rows, mask)

    def step(self, params: Params, state: State, action: Array) -> tuple[State, Array]:
        state, prediction = self.predict(params, state, action)
        return state, prediction.mean[: self.coordinates.size]

    def predict(self, params: Params, state: State, action: Array) -> tuple[State, Prediction]:
        ours, source, size = self.coordinates, self._source, self.coordinates.size
        member, before = Member(self._inner, source, self._weights(params)), self.observation(state)
        state, (mean, log_std) = member.predict(state, self._actions(action))
        back = np.argsort(self.sizes.observations)
        means, ratios = (
            [self._outward(mean[:size])],
            [_ratio(source.observations, self._ordered)[back]],
        )
        log_stds = [] if log_std is None else [log_std[:size][back]]
        if ours.rewards is not None and source.rewards is not None:
            means.append(_convert(mean[size:], source.rewards, ours.rewards))
            ratios.append(_ratio(source.rewards, ours.rewards)[None])
            log_stds += [] if log_std is None else [log_std[size:]]
        elif ours.rewards is not None:
            means.append(predict_reward(params["reward"], ours, before, action, means[0]))
            ratios.append(jnp.ones(1))
            log_stds.append(jnp.full(1, -2.0))
        if log_std is not None:
            log_std = jnp.concatenate(log_stds) + jnp.log(jnp.concatenate(ratios) + 1e-6)
        return state, Prediction(jnp.concatenate(means), log_std)

    def observation(self, state: State) -> Array:
        return self._outward(self._inner.observation(state))

    def with_observation(self, state: State, observation: Array) -> State:
        return self._inner.with_observation(state, self._inward(observation))

    @property
    def _source(self) -> Coordinates:
        return self.sizes.source

    @property
    def _inner(self) -> PredictiveNetwork:
        return bind(self.sizes.network, self._source)

    @property
    def _ordered(self) -> Scaler:
        """The new data's scales in the network's order."""
        return _take(self.coordinates.observations, self.sizes.observations)

    def _weights(self, params: Params) -> Params:
        def held(path: Any, leaf: Array) -> Array:
            learns = leaf.ndim < 2 or "head" in jax.tree_util.keystr(path)
            return leaf if learns else jax.lax.stop_gradient(leaf)

        inherited = params[INHERITED]
        return jax.tree.map_with_path(held, inherited) if self.sizes.partial else inherited

    def _inward(self, observations: Array) -> Array:
        taken = jnp.asarray(observations)[..., np.array(self.sizes.observations)]
        return _convert(taken, self._ordered, self._source.observations)

    def _outward(self, observation: Array) -> Array:
        converted = _convert(observation, self._source.observations, self._ordered)
        return converted[np.argsort(self.sizes.observations)]

    def _actions(self, actions: Array) -> Array:
        """With feedthrough, those of two rows lie side by side. One that is lacking is held."""
        ours, source, places = self.coordinates, self._source, self.sizes.actions
        if source.actions is None or source.schema.num_actions:
            return actions
        rows = [x[..., np.array(places)] for x in jnp.split(actions, 1 + ours.feedthrough, axis=-1)]
        if ours.actions is not None:
            rows = [_convert(x, _take(ours.actions, places), source.actions) for x in rows]
        return jnp.concatenate([rows[0], rows[-1]][: 1 + source.feedthrough], axis=-1)


def _take(scaler: Scaler, places: tuple[int, ...]) -> Scaler:
    return jax.tree.map(lambda values: values[np.array(places)], scaler)


def _ratio(given: Scaler, wanted: Scaler) -> Array:
    return given.scale * _reciprocal(wanted.scale)


def _convert(values: Array, given: Scaler, wanted: Scaler) -> Array:
    """From one set of standard units to another, without passing through a large level."""
    shift = (given.offset - wanted.offset) + (given.remainder - wanted.remainder)
    return (values * given.scale + shift) * _reciprocal(wanted.scale)


def _reciprocal(scale: Array) -> Array:
    return jnp.where(scale > 0, 1 / jnp.where(scale > 0, scale, 1), 0)
