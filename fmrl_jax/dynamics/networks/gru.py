"""The network ``gru``: gated recurrent units (Cho et al. 2014) read the past and roll ahead."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fmrl_jax.backend.precision import network_precision
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.interfaces import Params
from fmrl_jax.nets.mlp import MLP
from fmrl_jax.settings import check_settings

State = tuple[Float[Array, " hidden"], Float[Array, " obs"]]
"""The recurrent units, and the observation."""


@dataclass(frozen=True, kw_only=True)
class GRU:
    """A recurrent ``DynamicsNetwork``, for systems whose observations hide part of their state.

    One cell reads the context and another rolls ahead. A perceptron turns the units into each
    step's change, and starts at no change. It follows ``UsesCoordinates``.

    Attributes:
        hidden: How many recurrent units there are. The perceptron's layer has twice as many.
        history: The observations that the state is estimated from.
    """

    hidden: int = 32
    history: int = 8

    def __post_init__(self) -> None:
        check_settings(self)

    def with_coordinates(self, coordinates: Coordinates) -> "ScaledGRU":
        """Specialise the network to one data set.

        Args:
            coordinates: Those of the training rows.

        Returns:
            The network that scales its changes by the data's, and sees angles on a circle.
        """
        return ScaledGRU(self.hidden, self.history, coordinates)

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        """Draw the weights, for data of which nothing is known.

        Args:
            key: For the draw.
            obs_size: The length of an observation.
            act_size: The length of an action.

        Returns:
            The weights of the two cells, and of what reads their units.
        """
        return self._unscaled(obs_size).init(key, obs_size, act_size)

    def encode(
        self,
        params: Params,
        observations: Float[Array, "history obs"],
        actions: Float[Array, "past act"],
        mask: Bool[Array, " history"],
    ) -> State:
        """Estimate the state from the latest rows.

        Args:
            params: From ``init``.
            observations: ``[history, obs]``.
            actions: ``[history - 1, act]``.
            mask: ``[history]``, false for the rows to ignore.

        Returns:
            The units ``[hidden]``, and the filtered observation ``[obs]``.
        """
        return self._unscaled(observations.shape[1]).encode(params, observations, actions, mask)

    def step(
        self, params: Params, state: State, action: Float[Array, " act"]
    ) -> tuple[State, Float[Array, " obs"]]:
        """Apply one action.

        Args:
            params: From ``init``.
            state: From ``encode`` or from the step before.
            action: ``[act]``.

        Returns:
            The next state, and its observation ``[obs]``.
        """
        return self._unscaled(len(state[1])).step(params, state, action)

    def _unscaled(self, size: int) -> "ScaledGRU":
        return self.with_coordinates(Coordinates.neutral(size))


@dataclass(frozen=True, eq=False)
class ScaledGRU:
    """A ``GRU`` on one data set."""

    hidden: int
    history: int
    coordinates: Coordinates

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        keys = jax.random.split(key, 3)
        inputs = len(self.coordinates.features(jnp.zeros(obs_size))) + act_size
        return {
            "encoder": _new_cell(keys[0], inputs + obs_size, self.hidden),
            "correction": jnp.zeros((self.hidden, obs_size)),
            "cell": _new_cell(keys[1], inputs, self.hidden),
            "head": self._head.init(keys[2], jnp.zeros(self.hidden + inputs))["params"],
        }

    @network_precision
    def encode(self, params: Params, observations: Array, actions: Array, mask: Array) -> State:
        coordinates, scale = self.coordinates, jnp.maximum(self.coordinates.step_scale, 1e-6)
        changes = coordinates.difference(observations[1:], observations[:-1]) / scale
        steps = jnp.hstack([coordinates.features(observations[1:]), actions, changes])

        def read(units: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            inputs, real = step
            return jnp.where(real, _cell(params["encoder"], units, inputs), units), None

        units, _ = jax.lax.scan(read, jnp.zeros(self.hidden), (steps, mask[:-1]))
        return units, observations[-1] + coordinates.step_scale * (units @ params["correction"])

    @network_precision
    def step(self, params: Params, state: State, action: Array) -> tuple[State, Array]:
        (units, observation), limits = state, self.coordinates.limits()
        # With the network's input held, a stray rollout can drift but cannot explode.
        seen = self.coordinates.features(jnp.clip(observation, -limits, limits))
        inputs = jnp.concatenate([seen, action])
        units = _cell(params["cell"], units, inputs)
        change: Any = self._head.apply({"params": params["head"]}, jnp.concatenate([units, inputs]))
        observation = observation + self.coordinates.step_scale * change
        return (units, observation), observation

    @property
    def _head(self) -> MLP:
        return MLP((2 * self.hidden,), self.coordinates.size)


def _new_cell(key: PRNGKeyArray, inputs: int, hidden: int) -> Params:
    """Flax's own cell starts from a QR factorisation, which can hang in a batch on a CPU."""
    draws = jax.random.uniform(key, (inputs + hidden, 3 * hidden), minval=-1)
    return {
        "inputs": draws[:inputs] * (3 / inputs) ** 0.5,
        "units": draws[inputs:] * (3 / hidden) ** 0.5,
        "bias": jnp.zeros(3 * hidden),
    }


def _cell(weights: Params, units: Array, inputs: Array) -> Array:
    driven = jnp.split(inputs @ weights["inputs"] + weights["bias"], 3)
    recurrent = jnp.split(units @ weights["units"], 3)
    reset, keep = (jax.nn.sigmoid(driven[gate] + recurrent[gate]) for gate in (0, 1))
    return keep * units + (1 - keep) * jnp.tanh(driven[2] + reset * recurrent[2])
