"""One member of an ensemble: a state estimator and a transition network, in standard units."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from fmrl_jax.backend.columns import Precision, beside
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.nets.mlp import MLP

MEMORY = 8
"""How many state variables an estimator adds to the observed ones, such as missing velocities."""
MEMORY_RATE = 0.1
MEMORY_LIMIT = 5.0
LOG_STD_RANGE = (-7.0, 5.0)


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The static description of a member."""

    hidden: tuple[int, ...]
    activation: Literal["silu", "gated"]
    history: int
    gaussian: bool
    rollout: Literal["mean", "sampled"]

    @property
    def memory(self) -> int:
        return MEMORY if self.history > 1 else 0


class Prediction(NamedTuple):
    """The next observation followed by the reward, if there is one."""

    mean: Float[Array, " outputs"]
    log_std: Float[Array, " outputs"] | None


class Member(struct.PyTreeNode):
    """A ``Dynamics`` in standard units. Its state is an observation followed by its memory."""

    architecture: Architecture = struct.field(pytree_node=False)
    coordinates: Coordinates
    params: Any
    noisy: bool = struct.field(pytree_node=False, default=True)
    """Whether a Gaussian network's ``step`` draws a sample, or gives the mean."""
    precision: Precision = struct.field(pytree_node=False, default="float32")

    @classmethod
    def create(
        cls, key: PRNGKeyArray, architecture: Architecture, coordinates: Coordinates
    ) -> "Member":
        """An untrained member, which predicts no change."""
        member = cls(architecture, coordinates, {})
        history, schema = architecture.history, coordinates.schema
        context = jnp.zeros((history, member.size))
        actions = jnp.zeros((history, len(schema.actions))) if schema.actions else None
        keys = jax.random.split(key)
        inputs = member._inputs(
            jnp.zeros(member.size + architecture.memory),
            coordinates.action_features(None if actions is None else actions[0]),
        )
        params = {"transition": member._transition.init(keys[0], inputs)["params"]}
        if history > 1:
            summary = member._summary(context, actions, jnp.ones(history, bool))
            params["estimator"] = member._estimator.init(keys[1], summary)["params"]
        return member.replace(params=params)

    @property
    def size(self) -> int:
        return len(self.coordinates.schema.observations)

    def start(
        self, key: PRNGKeyArray, observations: Array, actions: Array | None = None, mask: Any = None
    ) -> Array:
        rows, history = len(observations), self.architecture.history
        wanted = np.arange(rows - history, rows)
        if actions is not None:
            # A spare row serves a context of one observation, which has no action.
            actions = jnp.pad(actions[: rows - 1], ((0, 1), (0, 0)))[np.maximum(wanted, 0)]
        context = jnp.asarray(observations)[np.maximum(wanted, 0)]
        real = (wanted >= 0) & (True if mask is None else mask[np.maximum(wanted, 0)])
        return self.estimate(context, actions, jnp.asarray(real))

    def step(
        self, key: PRNGKeyArray, state: Array, action: Array | None
    ) -> tuple[Array, Array, Array | None]:
        state, prediction = self.advance(state, self.coordinates.action_features(action))
        outputs = prediction.mean
        if self.noisy and prediction.log_std is not None:
            state, outputs = self.draw(key, state, prediction)
        reward = None if self.coordinates.rewards is None else outputs[self.size]
        return state, outputs[: self.size], reward

    def estimate(
        self, context: Float[Array, "history obs"], actions: Any, mask: Bool[Array, " history"]
    ) -> Array:
        """The state behind the last observation. Masked rows are ignored.

        A batch of contexts gives a state in each column.
        """
        last = context[..., -1, :].T
        if self.architecture.history == 1:
            return last
        summarise = self._summary if last.ndim == 1 else jax.vmap(self._summary, out_axes=1)
        summary = summarise(context, actions, mask)
        found: Any = self._estimator.apply({"params": self.params["estimator"]}, summary)
        # Noise in an observation cannot exceed the typical change between two of them.
        corrected = last + beside(self.coordinates.step_scale, last) * found[: self.size]
        return jnp.concatenate([corrected, found[self.size :]])

    def advance(self, state: Array, action: Any) -> tuple[Array, Prediction]:
        """One step of the mean, given the action's features. Both may be columns of a batch."""
        memory, scale = self.architecture.memory, self.coordinates.step_scale
        # With the network's input held, a stray rollout can drift but cannot explode.
        limits = beside(
            jnp.append(self.coordinates.limits(), jnp.full(memory, MEMORY_LIMIT)), state
        )
        inputs = self._inputs(jnp.clip(state, -limits, limits), action)
        head: Any = self._transition.apply({"params": self.params["transition"]}, inputs)
        change, rest = jnp.split(head, [len(state)])  # Slices have a slower gradient.
        state = state + beside(jnp.append(scale, jnp.full(memory, MEMORY_RATE)), state) * change
        mean = state[: self.size]
        if self.coordinates.rewards is not None:
            mean, rest, scale = jnp.concatenate([mean, rest[:1]]), rest[1:], jnp.append(scale, 1.0)
        if not self.architecture.gaussian:
            return state, Prediction(mean, None)
        low, high = LOG_STD_RANGE
        bounded = low + (high - low) * jax.nn.sigmoid(rest / 3 + np.log(-low / high))
        return state, Prediction(mean, bounded + beside(jnp.log(jnp.maximum(scale, 1e-12)), state))

    def draw(self, key: PRNGKeyArray, state: Array, prediction: Prediction) -> tuple[Array, Array]:
        """A sample of a Gaussian prediction, which a sampled rollout also goes on from."""
        assert prediction.log_std is not None
        noise = jax.random.normal(key, prediction.mean.shape)
        sample = prediction.mean + jnp.exp(prediction.log_std) * noise
        if self.architecture.rollout == "sampled":
            state = jnp.concatenate([sample[: self.size], state[self.size :]])
        return state, sample

    @property
    def _transition(self) -> MLP:
        rewards = int(self.coordinates.rewards is not None)
        heads = 2 if self.architecture.gaussian else 1
        outputs = heads * (self.size + rewards) + self.architecture.memory
        hidden, activation = self.architecture.hidden, self.architecture.activation
        return MLP(hidden, outputs, activation, precision=self.precision)

    @property
    def _estimator(self) -> MLP:
        outputs = self.size + self.architecture.memory
        return MLP(self.architecture.hidden, outputs, precision=self.precision)

    def _inputs(self, state: Array, action: Any) -> Array:
        if not self.coordinates.schema.angles:
            return jnp.concatenate([state, action])
        features = self.coordinates.features(state[: self.size].T).T
        return jnp.concatenate([features, state[self.size :], action])

    def _summary(self, context: Array, actions: Any, mask: Array) -> Array:
        """The last observation, and the past relative to it, averaged over ever longer spans."""
        coordinates, past = self.coordinates, len(context) - 1
        unit = jnp.clip(coordinates.step_scale * np.sqrt(past), 1e-6, 1.0)
        changes = coordinates.difference(context[:-1], context[-1]) / unit
        applied = coordinates.action_features(None if actions is None else actions[:past], (past,))
        rows = jnp.concatenate([changes, applied, jnp.ones((past, 1))], axis=1)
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
