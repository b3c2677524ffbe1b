"""A tracking controller in a simulated loop with a model, beside PI loops that are tuned there."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.optimize import linear_sum_assignment

from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.flat import FlatModel, one_member, over_members, require_driven
from fmrl_jax.dynamics.linearisation import standard_response, typical
from fmrl_jax.errors import InputError
from fmrl_jax.planning.closed_loop import PI, Follows, Script, run_loop
from fmrl_jax.planning.tracker import Tracker
from fmrl_jax.planning.tracking import operating_points, sensor_noise
from fmrl_jax.pytrees import Node

SET_POINT_STEP, LOAD_STEP = 0.15, 0.08
"""As shares of each action's range: what would reach a new set point, and the unmeasured load."""
USUAL_RANGE = 6.0
"""Wider bounds count as so many deviations of the recorded actions."""
SHORTEST_PART = 60


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial:
    """What happened in the loops, in the user's units. The keys are ``controller`` and ``pi``.

    Attributes:
        events: The step at which each thing happens, by a few words for it.
        reference: The set points, ``[steps, tracked]``.
        observations: The plant's, without noise, ``[members, steps, obs]``.
        actions: ``[members, steps, act]``.
        metrics: ``iae`` is the mean absolute error in deviations of the training rows. ``offset``
            is the greatest mean error at the end of the load, and ``limit_excess`` the furthest
            that a soft limit's margin is passed, as shares of the recorded range. ``travel`` is the
            mean move of an action, as a share of its bounds.
    """

    events: dict[str, int]
    reference: Float[np.ndarray, "steps tracked"]
    observations: dict[str, Float[np.ndarray, "members steps obs"]]
    actions: dict[str, Float[np.ndarray, "members steps act"]]
    metrics: dict[str, dict[str, float]]


def try_controller(controller: Tracker, key: PRNGKeyArray, plant: FittedModel) -> Trial:
    """Simulate steps of the set points and of disturbances, as the report of ``control`` does.

    The PI loops are tuned for the least error on this very script, in the plant's first member.

    Args:
        controller: From ``tracking_controller``.
        key: For the sensors' noise and the tuning.
        plant: A model with the same training rows. Each of its members closes a loop, so give
            those that the controller does not plan in.

    Returns:
        The paths and the scores of both.
    """
    scalers = jax.tree.map(lambda x: np.asarray(x, float), controller.scalers)
    theirs = require_driven(plant, "A trial").coordinates.observations
    if plant.schema != controller.model.schema or not np.allclose(theirs.scale, scalers[0].scale):
        raise InputError("`plant` was fitted on other rows than the controller's model.")
    limits, places = np.array(controller.standard_limits(False)), controller.places
    points = operating_points(controller.model, *map(np.array, (controller.low, controller.high)))
    linear = typical(controller.model, points)
    gains = standard_response(controller.model, linear, 2 * controller.horizon)[-1]
    action = scalers[-1].transform(linear.action[: len(controller.low)]).clip(*limits[:2])
    start = scalers[0].transform(linear.observation), action
    script, events = _script(controller, key, start, gains, limits)

    own = gains[places, : len(action)]
    # Each loop pairs a column with an action by the relative gain array (Bristol 1966).
    pairs = linear_sum_assignment(-own * np.linalg.pinv(own).T)
    untuned = PI.untuned(gains, pairs, places, limits)
    loops = _tuned(untuned, key, one_member(plant, 0), start, script, controller.error_weights)
    policies: dict[str, Any] = {"controller": _InStandardUnits(controller), "pi": loops}
    paths = {name: jax.device_get(_loops(x, plant, start, script)) for name, x in policies.items()}
    return Trial(
        events=events,
        reference=scalers[1].inverse(np.asarray(script.reference, float)),
        observations={k: scalers[0].inverse(x[0].astype(float)) for k, x in paths.items()},
        actions={k: scalers[-1].inverse(x[1].astype(float)) for k, x in paths.items()},
        metrics={k: _metrics(controller, script, events, limits, *x) for k, x in paths.items()},
    )


class _InStandardUnits(Node):
    tracker: Tracker

    def reset(self, key: PRNGKeyArray) -> Any:
        return self.tracker.reset(key)

    def act(self, key: PRNGKeyArray, memory: Any, observation: Array, **given: Any) -> Any:
        rows = self.tracker.horizon + 1
        paths = (
            jnp.tile(given["reference"], (rows, 1)),
            jnp.tile(given.get("inputs", jnp.zeros(0)), (rows + 1, 1)),
        )
        return self.tracker.act_in_standard_units(
            memory, observation, *paths, given["applied"], False
        )


def _script(
    controller: Tracker, key: PRNGKeyArray, start: Any, gains: np.ndarray, limits: np.ndarray
) -> tuple[Script, dict[str, int]]:
    """Set points that the actions can reach within the limits, and then the disturbances."""
    (observation, action), (low, high, _), places = start, limits, controller.places
    own, inputs = gains[places, : len(action)], gains.shape[1] - len(action)
    toward = np.where(action < (low + high) / 2, 1, -1) * np.minimum(high - low, USUAL_RANGE)
    signs = np.array([np.ones(len(action)), -((-1) ** np.arange(len(action)))])
    changes = SET_POINT_STEP * (signs * toward) @ own.T
    changes /= np.maximum(
        np.abs(changes).max(axis=1, keepdims=True), 1
    )  # An integrator's are large.
    points = observation[places] + np.vstack([0 * changes[0], changes, 0 * changes[0]])
    for (place, side), limit in zip(
        controller.limited, np.asarray(controller.limits)[-1], strict=True
    ):
        points -= (places == place) * side * np.maximum(side * (points - limit), 0)

    names = ["set point", "another", "and back", "unmeasured load", *["measured inputs"][:inputs]]
    length = max(2 * controller.horizon, SHORTEST_PART)
    part = np.arange(-length // 2, len(names) * length) // length + 1
    noise = jax.random.normal(key, (len(part), len(observation))) * sensor_noise(controller.model)
    measured: Any = (part[:, None] >= 5) * np.full(inputs, 0.5)
    load = (part[:, None] >= 4) * -LOAD_STEP * toward
    script = Script(points[np.minimum(part, 3)], measured, load, noise)
    events = {name: int(np.argmax(part > index)) for index, name in enumerate(names)}
    return jax.tree.map(lambda values: np.asarray(values, np.float32), script), events


@jax.jit
def _loops(policy: Follows, plant: FittedModel, start: Any, script: Script) -> tuple[Array, Array]:
    def of_member(flat: FlatModel) -> tuple[Array, Array]:
        def step(state: Array, action: Array, row: Script) -> tuple[Array, Array]:
            return flat.step(state, jnp.append(action + row.load, row.inputs))[:2]

        state = flat.start(*flat.steady(start[0], jnp.append(start[1], script.inputs[0])))
        return run_loop(policy, step, (state, start[0], start[1]), script)

    return over_members(of_member, plant)


@jax.jit
def _tuned(
    loops: PI, key: PRNGKeyArray, plant: FittedModel, start: Any, script: Script, weights: Array
) -> PI:
    def cost(loops: PI) -> Array:
        tracked = jnp.sum(
            _loops(loops, plant, start, script)[0][0, :, None] * loops.sensors, axis=-1
        )
        return jnp.mean(weights * jnp.abs(tracked - script.reference))

    return loops.tuned(key, cost, 64)


def _metrics(
    controller: Tracker,
    script: Script,
    events: dict[str, int],
    limits: np.ndarray,
    observations: np.ndarray,
    actions: np.ndarray,
) -> dict[str, float]:
    scaler, places = jax.device_get(controller.model.coordinates.observations), controller.places
    ranges = (scaler.high - scaler.low) / np.maximum(scaler.scale, 1e-30)
    errors, first = observations[..., places] - script.reference, events["set point"]
    length = events["another"] - first
    ending = errors[:, events["unmeasured load"] + 3 * length // 4 :][:, : length // 4]
    moves = np.abs(np.diff(actions, axis=1)) / np.maximum(limits[1] - limits[0], 1e-30)
    found = {
        "iae": np.mean(np.abs(errors[:, first:]) * np.asarray(controller.error_weights)),
        "offset": np.max(np.abs(ending.mean(axis=1)) / ranges[places]),
        "travel": moves[:, first:].mean(),
    }
    if controller.limited:
        limited, sides = np.array(controller.limited).T
        excess = sides * (observations[:, first:, limited] - np.asarray(controller.limits)[0])
        found["limit_excess"] = np.max(excess / ranges[limited], initial=0)
    return {name: float(value) for name, value in found.items()}
