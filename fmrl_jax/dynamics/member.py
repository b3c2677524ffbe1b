"""One member of an ensemble: a network with its weights, as a ``Dynamics`` in standard units."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fmrl_jax.backend.columns import per_feature
from fmrl_jax.capabilities import follows
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.networks.learned_reward import WithLearnedReward
from fmrl_jax.dynamics.networks.protocols import (
    Prediction,
    PredictiveNetwork,
    ReadsAnyLength,
    UsesCoordinates,
)
from fmrl_jax.interfaces import DynamicsNetwork, Params, State


def bind(network: DynamicsNetwork, coordinates: Coordinates) -> PredictiveNetwork:
    """The network on one data set, with whatever it does not offer itself filled in."""
    bound = network.with_coordinates(coordinates) if follows(network, UsesCoordinates) else network
    return bound if follows(bound, PredictiveNetwork) else WithLearnedReward(bound, coordinates)


def new_params(key: PRNGKeyArray, network: DynamicsNetwork, coordinates: Coordinates) -> Params:
    """The weights of an untrained member."""
    return bind(network, coordinates).init(key, coordinates.size, coordinates.action_size)


@dataclass(frozen=True, eq=False)
class Member:
    """Its ``network`` comes from ``bind``."""

    network: PredictiveNetwork
    coordinates: Coordinates
    params: Params
    noisy: bool = True
    """Whether a Gaussian network's ``step`` draws a sample, or gives the mean."""

    def start(
        self,
        key: PRNGKeyArray,
        observations: Float[Array, "context obs"],
        actions: Array | None = None,
        mask: Bool[Array, " context"] | None = None,
    ) -> State:
        """The context is cut, or padded in front, to the network's history."""
        rows, history = len(observations), self.network.history
        history = min(history, rows) if follows(self.network, ReadsAnyLength) else history
        wanted = np.arange(rows - history, rows)
        taken = np.maximum(wanted, 0)
        if actions is not None:
            # A spare row serves a context of one observation, which has no action.
            actions = jnp.pad(actions[: rows - 1], ((0, 1), (0, 0)))[taken[:-1]]
        applied = jnp.asarray(self.coordinates.action_features(actions, (len(taken) - 1,)))
        real = jnp.asarray((wanted >= 0) & (True if mask is None else mask[taken]))
        return self.network.encode(self.params, jnp.asarray(observations)[taken], applied, real)

    def step(
        self, key: PRNGKeyArray, state: State, action: Array | None
    ) -> tuple[State, Array, Array | None]:
        state, prediction = self.predict(
            state, jnp.asarray(self.coordinates.action_features(action))
        )
        outputs, size = prediction.mean, self.coordinates.size
        if self.noisy and self.network.gaussian:
            state, outputs = self.sample(state, prediction, jax.random.normal(key, outputs.shape))
        return state, outputs[:size], None if self.coordinates.rewards is None else outputs[size]

    def predict(self, state: State, action: Array) -> tuple[State, Prediction]:
        """One step of the mean, given the action as the network sees it."""
        state, prediction = self.network.predict(self.params, state, action)
        if (bounds := self.coordinates.bounds) is None:
            return state, prediction
        observation, reward = jnp.split(prediction.mean, [self.coordinates.size])
        held = jnp.clip(observation, *(per_feature(edge, observation) for edge in bounds))
        mean = jnp.concatenate([held, reward])
        return self.network.with_observation(state, held), prediction._replace(mean=mean)

    def sample(self, state: State, prediction: Prediction, noise: Array) -> tuple[State, Array]:
        """A draw from a Gaussian prediction, which a sampled rollout also goes on from."""
        assert prediction.log_std is not None
        sample = prediction.mean + jnp.exp(prediction.log_std) * noise
        if self.network.rollout == "sampled":
            state = self.network.with_observation(state, sample[: self.coordinates.size])
        return state, sample
