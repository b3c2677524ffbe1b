"""The network ``context``: it identifies the system from the rows that it is shown.

A perceptron gives each step's change as ``f(x, u) + Φ(x, u) z``. The code z stands for the system,
and has a standard normal prior. Given the context it is a Bayesian linear regression, which is
solved in closed form, and training on many systems learns the features Φ through that solve
(Harrison, Sharma and Pavone 2018).
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.backend.small_products import small_product, small_solve
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.networks.learned_reward import new_reward, predict_reward
from fmrl_jax.dynamics.networks.protocols import Identified, Prediction
from fmrl_jax.interfaces import Params
from fmrl_jax.nets.mlp import MLP
from fmrl_jax.settings import check_settings, freeze

TRAINING_ROWS = 64
LEAST_NOISE = 1e-3
"""In typical changes of one step, as are all the deviations here."""
PRIOR_ROWS = 2.0
"""The learned level of noise counts as so many rows beside those of the context."""
MOST_SMOOTHING = 0.97
LOG_STD_RANGE = (-9.0, 6.0)


class Posterior(NamedTuple):
    code: Float[Array, " code"]
    covariance: Float[Array, "code code"]
    log_noise: Float[Array, " obs"]
    """Of what the code leaves unexplained in a step of the context."""


class State(NamedTuple):
    observation: Float[Array, " obs"]
    waiting: Float[Array, "lags act"]
    """The latest actions, newest first."""
    log_std: Float[Array, " obs"]
    system: Identified
    """A ``Posterior``."""


@dataclass(frozen=True, kw_only=True)
class ContextNetwork:
    """A ``DynamicsNetwork`` for a family of systems, which tells them apart with no gradient step.

    It reads any number of rows from one up, and its variances fall as they grow. The observations
    must show the whole state, but for actions that are still on their way. It follows
    ``UsesCoordinates``, and then is a Gaussian ``PredictiveNetwork``.

    Attributes:
        hidden: The sizes of the perceptron's hidden layers.
        code: How many numbers stand for a system.
        history: The most observations that it reads.
        lags: How many earlier actions a step depends on, as under a delay.
    """

    hidden: tuple[int, ...] = (64, 64)
    code: int = 8
    history: int = 256
    lags: int = 0

    def __post_init__(self) -> None:
        freeze(self)
        check_settings(self, code=(1, 128), lags=(0, 128))

    @property
    def training_rows(self) -> int:
        """The rows of a context in training; see ``ReadsAnyLength``."""
        return min(self.history, TRAINING_ROWS)

    def with_coordinates(self, coordinates: Coordinates) -> "ScaledContext":
        """Specialise the network to one data set.

        Args:
            coordinates: Those of the training rows.

        Returns:
            The network that scales its changes by the data's, and sees angles on a circle.
        """
        return ScaledContext(self, coordinates)

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        """Draw the weights, for data of which nothing is known.

        Args:
            key: For the draw.
            obs_size: The length of an observation.
            act_size: The length of an action.

        Returns:
            The weights of the ``features``, of the ``spread`` and of the ``noise``.
        """
        return self._unscaled(obs_size).init(key, obs_size, act_size)

    def encode(
        self,
        params: Params,
        observations: Float[Array, "rows obs"],
        actions: Float[Array, "past act"],
        mask: Bool[Array, " rows"],
    ) -> State:
        """Identify the system, and filter the last observation.

        Args:
            params: From ``init``.
            observations: ``[rows, obs]``.
            actions: ``[rows - 1, act]``.
            mask: ``[rows]``, false for the rows to ignore.

        Returns:
            The state, which holds the observation and the system's code with its covariance.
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
        return self._unscaled(len(state.observation)).step(params, state, action)

    def _unscaled(self, size: int) -> "ScaledContext":
        return self.with_coordinates(Coordinates.neutral(size))


@dataclass(frozen=True, eq=False)
class ScaledContext:
    """A ``ContextNetwork`` on one data set."""

    sizes: ContextNetwork
    coordinates: Coordinates
    gaussian: bool = True
    rollout: Literal["mean", "sampled"] = "mean"

    @property
    def history(self) -> int:
        return self.sizes.history

    @property
    def training_rows(self) -> int:
        return self.sizes.training_rows

    def init(self, key: PRNGKeyArray, obs_size: int, act_size: int) -> Params:
        keys, zeros = jax.random.split(key, 4), jnp.zeros(obs_size)
        inputs = self._inputs(zeros, jnp.zeros((self.sizes.lags + 1) * act_size))
        features: Any = self._features.init(keys[0], inputs)["params"]
        # Features of zero would never get a gradient, since the code would be zero too.
        head = features["layers"]["head"]
        head["kernel"] = 0.02 * jax.random.normal(keys[1], head["kernel"].shape)
        params = {
            "features": features,
            "spread": self._spread.init(keys[2], jnp.zeros(4 * obs_size + len(inputs)))["params"],
            "noise": {"log_std": zeros - 1, "smoothing": zeros, "first_log_std": zeros - 1},
        }
        if self.coordinates.rewards is not None:
            params["reward"] = new_reward(keys[3], self.coordinates, act_size)
            params["noise"]["reward_log_std"] = jnp.zeros(1)
        return params

    def encode(self, params: Params, observations: Array, actions: Array, mask: Array) -> State:
        lags, scale, real = self.sizes.lags, self._scale, mask[:-1, None]
        line = jnp.pad(jnp.where(real, actions, 0), ((lags, 0), (0, 0)))
        lagged = jnp.hstack([line[lags - lag :][: len(actions)] for lag in range(lags + 1)])
        before = jnp.where(real, observations[:-1], 0)
        usual, features, roughness = jax.vmap(self._local, (None, 0, 0))(params, before, lagged)
        changes = self.coordinates.difference(observations[1:], observations[:-1]) / scale
        rows = jnp.where(real[..., None], jnp.dstack([features, changes - usual]), 0)
        system, noise = _identify(params["noise"], rows, real * jnp.exp(-2 * roughness), real.sum())
        waiting = line[len(line) - lags :][::-1]
        first = params["noise"]["first_log_std"]
        return State(observations[-1] - scale * noise, waiting, first, Identified(system))

    def step(self, params: Params, state: State, action: Array) -> tuple[State, Array]:
        state, _ = self.predict(params, state, action)
        return state, state.observation

    def predict(self, params: Params, state: State, action: Array) -> tuple[State, Prediction]:
        system, line = state.system.value, jnp.vstack([action, state.waiting])
        usual, features, roughness = self._local(params, state.observation, line.ravel())
        change = usual + jnp.sum(features * system.code, axis=1)
        mean = state.observation + self.coordinates.step_scale * change

        # The deviation moves toward one that follows from the noise and the doubt about the code.
        doubt = jnp.sum(small_product(features, system.covariance) * features, axis=1)
        known = roughness, system.log_noise, jnp.log(jnp.abs(doubt) + LEAST_NOISE**2) / 2
        seen = self._inputs(state.observation, line.ravel())
        inputs = jnp.append(jax.lax.stop_gradient(jnp.concatenate([*known, seen])), state.log_std)
        head: Any = self._spread.apply({"params": params["spread"]}, inputs / 2)
        share, shift = jnp.split(head, 2)
        fresh = jax.lax.stop_gradient(jnp.logaddexp(known[0] + known[1], known[2]))
        aim = jnp.clip(jnp.logaddexp(fresh, state.log_std) + shift, *LOG_STD_RANGE)
        log_std = state.log_std + jax.nn.sigmoid(share + 2) * (aim - state.log_std)

        following = State(mean, line[:-1], log_std, state.system)
        log_std += jnp.log(self._scale)
        if self.coordinates.rewards is not None:
            step = state.observation, action, mean
            mean = jnp.append(mean, predict_reward(params["reward"], self.coordinates, *step))
            log_std = jnp.append(log_std, params["noise"]["reward_log_std"])
        return following, Prediction(mean, log_std)

    def observation(self, state: State) -> Array:
        return state.observation

    def with_observation(self, state: State, observation: Array) -> State:
        return state._replace(observation=observation)

    @property
    def _scale(self) -> Array:
        return jnp.maximum(self.coordinates.step_scale, 1e-6)

    @property
    def _features(self) -> MLP:
        return MLP(self.sizes.hidden, self.coordinates.size * (self.sizes.code + 2))

    @property
    def _spread(self) -> MLP:
        return MLP((32,), 2 * self.coordinates.size)

    def _inputs(self, observation: Array, actions: Array) -> Array:
        # With the network's input held, a stray rollout can drift but cannot explode.
        limits = self.coordinates.limits()
        return jnp.append(
            self.coordinates.features(jnp.clip(observation, -limits, limits)), actions
        )

    def _local(self, params: Params, observation: Array, actions: Array) -> tuple[Array, ...]:
        """f ``[obs]``, Φ ``[obs, code]``, and the logarithm of a factor on the noise ``[obs]``."""
        inputs, size = self._inputs(observation, actions), self.coordinates.size
        head: Any = self._features.apply({"params": params["features"]}, inputs)
        usual, roughness, features = jnp.split(head, [size, 2 * size])
        return usual, features.reshape(size, -1), 3 * jnp.tanh(roughness / 3)


def _identify(
    learned: Params,
    rows: Float[Array, "steps obs code+1"],
    weights: Float[Array, "steps obs"],
    count: Array,
) -> tuple[Posterior, Float[Array, " obs"]]:
    """The posterior, and the sensor's error in the last reading, from features and their targets.

    A first regression measures the noise. A sensor's error enters two successive changes with
    opposite signs, so the second regression is on rows that a leaky sum has made white again.
    """
    prior = jnp.exp(2 * learned["log_std"]) + LEAST_NOISE**2

    def variance(errors: Array) -> Array:
        squares = jnp.sum(weights * errors**2, axis=0)
        return (squares + PRIOR_ROWS * prior) / (count + PRIOR_ROWS) + LEAST_NOISE**2

    *_, errors = _regress(rows, weights / prior)
    scaled, first = jnp.sqrt(weights + 1e-12) * errors, variance(errors)
    correlation = jnp.sum(scaled[1:] * scaled[:-1], axis=0) / (first * (count + PRIOR_ROWS))
    kept = MOST_SMOOTHING * jax.nn.sigmoid(4 * learned["smoothing"] - 2 - 8 * correlation)

    def add(total: Array, row: Array) -> tuple[Array, Array]:
        return (total := kept[:, None] * total + row), total

    _, sums = jax.lax.scan(add, jnp.zeros(rows.shape[1:]), rows)
    # As under Student's t, a row that the first regression missed by far counts for little.
    code, covariance, errors = _regress(sums, weights / (first + scaled**2 / 4))
    last = kept * errors[-1] if len(errors) else 0 * kept
    return Posterior(code, covariance, jnp.log(variance(errors)) / 2), last


@full_precision
def _regress(rows: Array, precisions: Array) -> tuple[Array, Array, Array]:
    """The code's posterior mean and covariance, and the errors ``[steps, obs]`` that it leaves."""
    size = rows.shape[-1] - 1
    flat = rows.reshape(-1, size + 1)
    moments = (flat[:, :size] * precisions.reshape(-1, 1)).T @ flat
    # The second term keeps the system solvable in float32.
    ridge = (1 + 1e-6 * jnp.sum(moments[:, :size] * np.eye(size))) * np.eye(size)
    solved = small_solve(moments[:, :size] + ridge, jnp.hstack([moments[:, size:], np.eye(size)]))
    code = solved[:, 0]
    return code, solved[:, 1:], rows[..., size] - jnp.sum(rows[..., :size] * code, axis=-1)
