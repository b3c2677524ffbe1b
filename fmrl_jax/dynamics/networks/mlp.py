"""The network ``mlp``: a state estimator and a transition network, both perceptrons."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fmrl_jax.backend.columns import Precision, per_feature
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.networks.protocols import Prediction
from fmrl_jax.interfaces import Params
from fmrl_jax.nets import mlp
from fmrl_jax.settings import check_settings, freeze

MEMORY = 8
"""How many state variables an estimator adds to the observed ones, such as missing velocities."""
MEMORY_RATE = 0.1
MEMORY_LIMIT = 5.0
LOG_STD_RANGE = (-7.0, 5.0)


@dataclass(frozen=True, kw_only=True)
class MLP:
    """The default ``DynamicsNetwork``. It predicts each step's change, and starts at no change.

    Its state is a vector: an observation, followed by a memory if it has a history. It follows
    ``UsesCoordinates``, and then is a ``PredictiveNetwork``.

    Attributes:
        hidden: The sizes of the hidden layers.
        activation: Gated units extrapolate better, and train badly on long rollouts.
        history: The observations that the state is estimated from.
        gaussian: Whether it predicts variances, and trains by the likelihood.
        rollout: What a Gaussian network's rollout feeds back.
    """

    hidden: tuple[int, ...] = (64, 64)
    activation: Literal["silu", "gated"] = "silu"
    history: int = 1
    gaussian: bool = False
    rollout: Literal["mean", "sampled"] = "mean"

    def __post_init__(self) -> None:
        freeze(self)
        check_settings(self)

    @property
    def memory(self) -> int:
        """How many numbers of the state follow the observation."""
        return MEMORY if self.history > 1 else 0

    def with_coordinates(self, coordinates: Coordinates) -> "ScaledMLP":
        """Specialise the network to one data set.

        Args:
            coordinates: Those of the training rows.

        Returns:
            The network that scales its changes by the data's, and sees angles on a circle.
        """
        return ScaledMLP(self, coordinates)

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        """Draw the weights, for data of which nothing is known.

        Args:
            key: For the draw.
            obs_size: The length of an observation.
            act_size: The length of an action.

        Returns:
            The weights of the ``transition`` network, and with a history of the ``estimator``.
        """
        return self._unscaled(obs_size).init(key, obs_size, act_size)

    def encode(
        self,
        params: Params,
        observations: Float[Array, "history obs"],
        actions: Float[Array, "past act"],
        mask: Bool[Array, " history"],
    ) -> Float[Array, " state"]:
        """Estimate the state from the latest rows.

        Args:
            params: From ``init``.
            observations: ``[history, obs]``.
            actions: ``[history - 1, act]``.
            mask: ``[history]``, false for the rows to ignore.

        Returns:
            The state, ``[obs + memory]``.
        """
        return self._unscaled(observations.shape[1]).encode(params, observations, actions, mask)

    def step(
        self, params: Params, state: Float[Array, " state"], action: Float[Array, " act"]
    ) -> tuple[Float[Array, " state"], Float[Array, " obs"]]:
        """Apply one action.

        Args:
            params: From ``init``.
            state: ``[obs + memory]``.
            action: ``[act]``.

        Returns:
            The next state, and its observation ``[obs]``.
        """
        return self._unscaled(len(state) - self.memory).step(params, state, action)

    def _unscaled(self, size: int) -> "ScaledMLP":
        return self.with_coordinates(Coordinates.neutral(size))


@dataclass(frozen=True, eq=False)
class ScaledMLP:
    """An ``MLP`` on one data set: a ``ColumnNetwork``."""

    sizes: MLP
    coordinates: Coordinates
    precision: Precision = "float32"

    @property
    def history(self) -> int:
        return self.sizes.history

    @property
    def gaussian(self) -> bool:
        return self.sizes.gaussian

    @property
    def rollout(self) -> Literal["mean", "sampled"]:
        return self.sizes.rollout

    def with_precision(self, precision: Precision) -> Self:
        return replace(self, precision=precision)

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        keys, history = jax.random.split(key), self.history
        inputs = self._inputs(jnp.zeros(obs_size + self.sizes.memory), jnp.zeros(act_size))
        params = {"transition": self._transition.init(keys[0], inputs)["params"]}
        if history > 1:
            rows = jnp.zeros((history, obs_size)), jnp.zeros((history - 1, act_size))
            summary = self._summary(*rows, jnp.ones(history, bool))
            params["estimator"] = self._estimator.init(keys[1], summary)["params"]
        return params

    def encode(self, params: Params, observations: Array, actions: Array, mask: Array) -> Array:
        summarise = partial(self._summary, observations, actions, mask)
        return self._estimate(params, observations[-1], summarise)

    def encode_columns(
        self, params: Params, observations: Array, actions: Array, mask: Array
    ) -> Array:
        summarise = partial(jax.vmap(self._summary, out_axes=1), observations, actions, mask)
        return self._estimate(params, observations[:, -1].T, summarise)

    def step(self, params: Params, state: Array, action: Array) -> tuple[Array, Array]:
        state, _ = self.predict(params, state, action)
        return state, self.observation(state)

    def predict(self, params: Params, state: Array, action: Array) -> tuple[Array, Prediction]:
        memory, scale = self.sizes.memory, self.coordinates.step_scale
        # With the network's input held, a stray rollout can drift but cannot explode.
        limits = jnp.append(self.coordinates.limits(), jnp.full(memory, MEMORY_LIMIT))
        limits = per_feature(limits, state)
        inputs = self._inputs(jnp.clip(state, -limits, limits), action)
        head: Any = self._transition.apply({"params": params["transition"]}, inputs)
        change, rest = jnp.split(head, [len(state)])  # Slices have a slower gradient.
        rates = jnp.append(scale, jnp.full(memory, MEMORY_RATE))
        state = state + per_feature(rates, state) * change
        mean = self.observation(state)
        if self.coordinates.rewards is not None:
            mean, rest, scale = jnp.concatenate([mean, rest[:1]]), rest[1:], jnp.append(scale, 1.0)
        if not self.gaussian:
            return state, Prediction(mean, None)
        low, high = LOG_STD_RANGE
        bounded = low + (high - low) * jax.nn.sigmoid(rest / 3 + np.log(-low / high))
        log_scale = per_feature(jnp.log(jnp.maximum(scale, 1e-12)), state)
        return state, Prediction(mean, bounded + log_scale)

    def observation(self, state: Array) -> Array:
        return state[: self.coordinates.size]

    def with_observation(self, state: Array, observation: Array) -> Array:
        return jnp.concatenate([observation, state[self.coordinates.size :]])

    @property
    def _transition(self) -> mlp.MLP:
        sizes, predicted = (
            self.sizes,
            self.coordinates.size + (self.coordinates.rewards is not None),
        )
        outputs = (2 if self.gaussian else 1) * predicted + sizes.memory
        return mlp.MLP(sizes.hidden, outputs, sizes.activation, precision=self.precision)

    @property
    def _estimator(self) -> mlp.MLP:
        outputs = self.coordinates.size + self.sizes.memory
        return mlp.MLP(self.sizes.hidden, outputs, precision=self.precision)

    def _estimate(self, params: Params, last: Array, summarise: Callable[[], Array]) -> Array:
        if self.history == 1:
            return last
        found: Any = self._estimator.apply({"params": params["estimator"]}, summarise())
        # Noise in an observation cannot exceed the typical change between two of them.
        corrected = last + per_feature(self.coordinates.step_scale, last) * self.observation(found)
        return self.with_observation(found, corrected)

    def _inputs(self, state: Array, action: Array) -> Array:
        if self.coordinates.schema.angles:
            features = self.coordinates.features(self.observation(state).T).T
            state = self.with_observation(state, features)
        return jnp.concatenate([state, action])

    def _summary(self, context: Array, actions: Array, mask: Array) -> Array:
        """The last observation, and the past relative to it, averaged over ever longer spans."""
        coordinates, past = self.coordinates, len(context) - 1
        unit = jnp.clip(coordinates.step_scale * np.sqrt(past), 1e-6, 1.0)
        changes = coordinates.difference(context[:-1], context[-1]) / unit
        rows = jnp.concatenate([changes, actions, jnp.ones((past, 1))], axis=1)
        pooled = _spans(past) @ jnp.where(mask[:-1, None], rows, 0)
        return jnp.concatenate([coordinates.features(context[-1]), pooled.ravel()])


def _spans(past: int) -> Float[np.ndarray, "spans past"]:
    """A matrix that averages past rows over spans of 1, 1, 1, 1, 2, 3, 4, 6, ... steps back."""
    edges = [0]
    while edges[-1] < past:
        edges.append(min(past, edges[-1] + max(1, edges[-1] // 2)))
    matrix = np.zeros((len(edges) - 1, past), np.float32)
    for row, (near, far) in zip(matrix, itertools.pairwise(edges), strict=True):
        row[past - far : past - near] = 1 / (far - near)
    return matrix
