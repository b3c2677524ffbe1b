"""An extended Kalman filter of a model's state, and of the disturbances that it does not know.

A disturbance is added to each action and to each observation, and each is a random walk (Pannocchia
and Rawlings 2003). They change until the model explains the readings, so a controller that plans
with them leaves no offset. They follow what was really applied, so nothing winds up at a limit.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.backend.small_products import small_solve
from fmrl_jax.dynamics.flat import FlatModel
from fmrl_jax.pytrees import Node

FADING = 0.995
"""The two kinds of disturbance can stand in for each other, so their covariance would grow for ever
without this factor at each step. Their estimates do not fade."""
FIRST_DOUBT = 30.0
"""The disturbances start with the variance that so many steps add."""
OUTLIER = 5.0
"""An error counts as at most so many of its deviations, so that one wild reading does little."""
SMOOTHING, USUAL_SURPRISE, MOST_HASTE = 0.3, 2.0, 100.0


class Noise(Node):
    """The deviations that the filter assumes, in standard units.

    Attributes:
        readings: Of each sensor, ``[obs]``.
        actions: Of a step in the disturbance of each action, ``[act]``.
        observations: The same for each observation, ``[obs]``.
        state: Of a step's error in each number of the model's state.
    """

    readings: Float[Array, " obs"]
    actions: Float[Array, " act"]
    observations: Float[Array, " obs"]
    state: Float[Array, ""]


class Estimate(Node):
    """What the filter believes of one member, in standard units.

    Attributes:
        state: The model's own, ``[state]``.
        action_offset: The disturbance of each action, ``[act]``.
        observation_offset: That of each observation, ``[obs]``.
        covariance: Of those three, end to end.
        bias: A running mean of the latest errors of prediction, in their own deviations, ``[obs]``.
    """

    state: Float[Array, " state"]
    action_offset: Float[Array, " act"]
    observation_offset: Float[Array, " obs"]
    covariance: Float[Array, "all all"]
    bias: Float[Array, " obs"]

    @classmethod
    def of(cls, flat: FlatModel, noise: Noise, state: Array) -> "Estimate":
        """The belief in this state, with no disturbance yet."""
        actions, observations = map(jnp.zeros_like, (noise.actions, noise.observations))
        covariance = FIRST_DOUBT * _growth(flat, noise)
        return cls(state, actions, observations, covariance, observations)

    def advance(self, flat: FlatModel, action: Array, inputs: Array) -> tuple["Estimate", Array]:
        """The belief one step later without a reading, and the observation that it expects.

        ``inputs`` are those of this row and of the next, which feedthrough shows at once.
        """
        now, later = (jnp.append(action + self.action_offset, row) for row in inputs)
        state, observation, _ = flat.step(self.state, now, later)
        return self.replace(state=state), observation + self.observation_offset

    @full_precision
    def update(
        self,
        flat: FlatModel,
        noise: Noise,
        action: Float[Array, " act"],
        inputs: Float[Array, "2 inputs"],
        reading: Float[Array, " obs"],
        valid: Bool[Array, " obs"],
    ) -> tuple["Estimate", Float[Array, " obs"]]:
        """The belief after a step and the reading that followed, and what it expected to read."""
        edges = [len(self.state), len(self.state) + len(action)]

        def believing(values: Array) -> "Estimate":
            state, of_actions, of_observations = jnp.split(values, edges)
            return self.replace(
                state=state, action_offset=of_actions, observation_offset=of_observations
            )

        def step(values: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            later, expected = believing(values).advance(flat, action, inputs)
            return (both := (later._values, expected)), both

        (moves, shows), (values, expected) = jax.jacfwd(step, has_aux=True)(self._values)
        moves *= np.where(np.arange(len(values)) < edges[0], 1, FADING).astype(np.float32)[:, None]
        error = jnp.where(valid, flat.coordinates.difference(reading, expected), 0)
        shows, variances = shows * valid[:, None], noise.readings**2

        # Errors that keep their sign show a new disturbance, which the filter then learns faster.
        bias = self.bias + SMOOTHING * (
            jnp.clip(error / noise.readings, -OUTLIER, OUTLIER) - self.bias
        )
        surprise = jnp.max(bias**2) * (2 - SMOOTHING) / SMOOTHING / USUAL_SURPRISE**2
        haste = jnp.clip(surprise**2, 1, MOST_HASTE)
        before = self.covariance + haste * _growth(flat, noise)

        spread = shows @ before @ shows.T + variances * np.eye(len(error))
        gain = small_solve(spread, shows @ before @ moves.T).T
        # Joseph's form stays positive definite in float32.
        left = moves - gain @ shows
        covariance = left @ before @ left.T + (gain * variances) @ gain.T
        limit = OUTLIER * jnp.sqrt(jnp.sum(spread * np.eye(len(error)), axis=0))
        found = believing(values + gain @ jnp.clip(error, -limit, limit))
        return found.replace(covariance=(covariance + covariance.T) / 2, bias=bias), expected

    @property
    def _values(self) -> Array:
        return jnp.concatenate([self.state, self.action_offset, self.observation_offset])


def _growth(flat: FlatModel, noise: Noise) -> Array:
    """The covariance that a step adds to an estimate. ``jnp.diag`` cannot be exported as ONNX."""
    sizes = jnp.concatenate([noise.state * ~flat.identified, noise.actions, noise.observations])
    return sizes**2 * np.eye(len(sizes))
