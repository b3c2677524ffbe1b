"""What the library adds to a network that has only the four members of ``DynamicsNetwork``."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.backend.small_products import row_at
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.networks.protocols import Prediction
from fmrl_jax.interfaces import DynamicsNetwork, Params, State
from fmrl_jax.nets.mlp import MLP

_REWARD = MLP((64, 64), 1)


@dataclass(frozen=True, eq=False)
class WithLearnedReward:
    """Any network as a deterministic ``PredictiveNetwork``.

    Its weights are the network's own under ``network``, and if the data has rewards, those of a
    perceptron under ``reward``. Its state is the network's own, and the last observation.
    """

    network: DynamicsNetwork
    coordinates: Coordinates
    gaussian: bool = False
    rollout: Literal["mean", "sampled"] = "mean"

    @property
    def history(self) -> int:
        return self.network.history

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        network_key, reward_key = jax.random.split(key)
        params = {"network": self.network.init(network_key, obs_size, act_size)}
        if self.coordinates.rewards is not None:
            params["reward"] = new_reward(reward_key, self.coordinates, act_size)
        return params

    def encode(self, params: Params, observations: Array, actions: Array, mask: Array) -> State:
        # Padding always looks the same, so a network that ignores the mask learns what it means.
        observations = jnp.where(mask[:, None], observations, row_at(observations, mask.argmax()))
        actions, last = jnp.where(mask[:-1, None], actions, 0), observations[-1]
        if self.coordinates.schema.angles:
            changes = self.coordinates.difference(observations[:-1], observations[1:])
            observations = jnp.vstack([last + jnp.cumsum(changes[::-1], axis=0)[::-1], last])
        return self.network.encode(params["network"], observations, actions, mask), last

    def step(self, params: Params, state: State, action: Array) -> tuple[State, Array]:
        inner, following = self.network.step(params["network"], state[0], action)
        return (inner, following), following

    def predict(self, params: Params, state: State, action: Array) -> tuple[State, Prediction]:
        observation, (state, mean) = state[1], self.step(params, state, action)
        if self.coordinates.rewards is not None:
            reward = predict_reward(params["reward"], self.coordinates, observation, action, mean)
            mean = jnp.concatenate([mean, reward])
        return state, Prediction(mean, None)

    def observation(self, state: State) -> Array:
        return state[1]

    def with_observation(self, state: State, observation: Array) -> State:
        """The network's own state cannot be moved, so it goes on along its own path."""
        return state


def new_reward(key: PRNGKeyArray, coordinates: Coordinates, act_size: int) -> Params:
    zeros = jnp.zeros(coordinates.size)
    return _REWARD.init(key, _inputs(coordinates, zeros, jnp.zeros(act_size), zeros))["params"]


def predict_reward(params: Params, coordinates: Coordinates, *step: Array) -> Any:
    """``[1]``, from an observation, an action and the next observation."""
    # The reward's error must not bend the dynamics.
    return _REWARD.apply({"params": params}, jax.lax.stop_gradient(_inputs(coordinates, *step)))


def _inputs(coordinates: Coordinates, observation: Array, action: Array, following: Array) -> Array:
    limits = coordinates.limits()
    seen = [coordinates.features(jnp.clip(x, -limits, limits)) for x in (observation, following)]
    # Many rewards pay for progress, which is a small difference of the two.
    change = (following - observation) / jnp.maximum(coordinates.step_scale, 1e-6)
    return jnp.concatenate([*seen, jnp.clip(change, -10, 10), action])
