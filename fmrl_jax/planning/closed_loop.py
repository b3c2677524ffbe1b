"""A controller and a plant in a loop, and the PI loops to compare it with."""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.interfaces import State
from fmrl_jax.planning.planners import cem
from fmrl_jax.pytrees import Node

Plant = Callable[[State, Array, "Script"], tuple[State, Array]]
"""Takes a state, an action and one row of a script to the next state and its true observation."""


class Follows(Protocol):
    """A ``Policy`` whose ``act`` takes the keywords of a ``Tracker``'s."""

    def reset(self, key: PRNGKeyArray) -> State: ...

    def act(self, key: PRNGKeyArray, memory: State, observation: Array, **given: Any) -> Any: ...


class Script(Node):
    """What happens to a loop at each step. The controller is told only the present row."""

    reference: Float[Array, "steps tracked"]
    inputs: Float[Array, "steps inputs"]
    load: Float[Array, "steps loads"]
    """What disturbs the plant unmeasured."""
    noise: Float[Array, "steps obs"]
    """What the sensors add."""


def run_loop(
    policy: Follows, plant: Plant, start: tuple[State, Array, Array], script: Script
) -> tuple[Float[Array, "steps obs"], Float[Array, "steps act"]]:
    """The true observation after each step, and its action.

    ``start`` is the plant's state, its observation, and the action that it has rested under.
    """
    key = jax.random.key(0)

    def advance(carry: Any, row: Script) -> tuple[Any, tuple[Array, Array]]:
        memory, state, observation, action = carry
        told = {"inputs": row.inputs} if row.inputs.size else {}
        memory, action = policy.act(
            key, memory, observation + row.noise, reference=row.reference, applied=action, **told
        )
        state, observation = plant(state, action, row)
        return (memory, state, observation, action), (observation, action)

    return jax.lax.scan(advance, (policy.reset(key), *start), script)[1]


class PI(Node):
    """PI loops in velocity form, which cannot wind up, with feedforward from measured inputs.

    Attributes:
        pairing: Takes the tracked columns' errors to the actions, with the sign and the size of the
            inverse of each loop's gain, ``[act, tracked]``.
        sensors: Picks those columns from an observation, ``[tracked, obs]``.
        feed: The size of the feedforward gains, ``[act, inputs]``.
        tuning: For each action, the decimal logarithms of the proportional and the integral gain,
            the set point's weight in the first, and a factor on each of ``feed``.
        limits: The least and the greatest value of each action, and its rate limit, ``[3, act]``.
    """

    pairing: Float[Array, "act tracked"]
    sensors: Float[Array, "tracked obs"]
    feed: Float[Array, "act inputs"]
    tuning: Float[Array, "act settings"]
    limits: Float[Array, "3 act"]

    def reset(self, key: PRNGKeyArray) -> tuple[Array, Array]:
        return jnp.array(False), jnp.zeros(len(self.pairing))

    def act(self, key: PRNGKeyArray, memory: State, observation: Array, **given: Any) -> Any:
        (started, before), (low, high, rate) = memory, self.limits
        wanted, found = (
            jnp.sum(self.pairing * x, axis=1)
            for x in (given["reference"], jnp.sum(self.sensors * observation, axis=1))
        )
        direct = 10 ** self.tuning[:, 0] * (self.tuning[:, 2] * wanted - found)
        direct += jnp.sum(self.feed * self.tuning[:, 3:] * given.get("inputs", 0), axis=1)
        move = jnp.where(started, direct - before, 0) + 10 ** self.tuning[:, 1] * (wanted - found)
        action = jnp.clip(given["applied"] + jnp.clip(move, -rate, rate), low, high)
        return (jnp.array(True), direct), action

    @classmethod
    def untuned(cls, gains: np.ndarray, pairs: Any, places: Any, limits: np.ndarray) -> "PI":
        """From the plant's gains ``[obs, act + inputs]``, and the loops' columns and actions."""
        count, (columns, actions) = limits.shape[1], pairs
        own, pairing = gains[places], np.zeros((count, len(places)))
        pairing[actions, columns] = 1 / own[columns, actions]
        feed = -np.linalg.pinv(own[:, :count]) @ own[:, count:]
        tuning = np.tile([-0.5, -2, 0.7, *[0.5] * feed.shape[1]], (count, 1))
        fields = pairing, np.eye(len(gains))[places], feed, tuning, limits
        return cls(*(jnp.asarray(field, float) for field in fields))

    def tuned(self, key: PRNGKeyArray, cost: Callable[["PI"], Array], effort: int = 256) -> "PI":
        """The loops with the least cost that twelve rounds of so many candidates find."""
        inputs, shape = self.feed.shape[1], self.tuning.shape
        low, high = (
            np.tile([*ends, *[feed] * inputs], shape[0])
            for ends, feed in (((-2.5, -4, 0), -0.5), ((2.5, 1.5, 1.5), 2))
        )

        def score(tuning: Array) -> Array:
            return -cost(self.replace(tuning=tuning.reshape(shape)))

        found = cem(key, score, self.tuning.reshape(1, -1), low, high, candidates=effort, rounds=12)
        return self.replace(tuning=found.reshape(shape))
