"""A fitted model's linear behaviour near an operating point, in the user's units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from fmrl_jax.backend.compiling import brief_jit
from fmrl_jax.backend.precision import full_precision
from fmrl_jax.data.files.tables import listed, matching
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.flat import (
    FlatModel,
    count_members,
    mean_of_members,
    one_member,
    over_members,
    require_driven,
)
from fmrl_jax.errors import InputError, reason_of

AT_REST = 1e-3
"""The most that a state at an equilibrium may change in a step, in standard units."""
NEWTON_STEPS = 30
COMPARED_STEPS = 100
STABLE = 1.001
"""The greatest size of a pole that counts as stable. An integrator's is 1, give or take."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Linearisation:
    """``x[t + 1] = A x[t] + B u[t]`` and ``y[t] = C x[t] + D u[t]``, in float64.

    u and y are the deviations from ``action`` and ``observation``, in the user's units. The first
    states are the observations, less ``D u``, and any others are the model's own. In python-control
    or MATLAB, the system is ``ss(A, B, C, D, dt)``.

    Attributes:
        A: ``[state, state]``.
        B: ``[state, act]``. Measured inputs follow the actions.
        C: ``[obs, state]``.
        D: ``[obs, act]``, which is zero without feedthrough.
        dt: The seconds in a step, or 1 if the data had no clock.
        observation: That of the operating point, ``[obs]``.
        action: The same, ``[act]``.
        drift: The most that the model's state changes in a step there, in standard units. It is
            near 0 at an equilibrium.
    """

    A: Float[np.ndarray, "state state"]
    B: Float[np.ndarray, "state act"]
    C: Float[np.ndarray, "obs state"]
    D: Float[np.ndarray, "obs act"]
    dt: float
    observation: Float[np.ndarray, " obs"]
    action: Float[np.ndarray, " act"]
    drift: float

    def step_response(self, steps: int) -> Float[np.ndarray, "rows obs act"]:
        """Follow a lasting rise of each action by one unit.

        Args:
            steps: How many steps to follow it for.

        Returns:
            The change in each observation, ``[steps + 1, obs, act]``, from the row of the rise.
        """
        states = np.zeros((steps + 1, *self.B.shape))
        for step in range(steps):
            states[step + 1] = np.clip(self.A @ states[step] + self.B, -1e100, 1e100)
        return self.C @ states + self.D

    def frequency_response(self, frequencies: ArrayLike) -> np.ndarray:
        """Evaluate the transfer function.

        Args:
            frequencies: In radians for each second, above 0.

        Returns:
            Complex gains, ``[frequencies, obs, act]``.
        """
        turns = np.exp(1j * np.ravel(frequencies) * self.dt)[:, None, None]
        return self.C @ np.linalg.solve(turns * np.eye(len(self.A)) - self.A, self.B) + self.D


def linearise(
    model: FittedModel,
    at: Mapping[str, float] | None = None,
    *,
    equilibrium: bool = True,
    member: int | None = None,
) -> Linearisation:
    """Find the matrices A, B, C and D of a fitted model at an operating point.

    Args:
        model: An ``Ensemble``, or what ``calibrate`` returns, with continuous actions.
        at: The values of any observations, actions and inputs, by name. The others start from their
            mean in training.
        equilibrium: Whether to move those others until the model is at rest. The actions move only
            if an observation is given or if they must, and the measured inputs never do.
        member: Which member to linearise. By default it is the mean of them all if their state is
            the observation alone, and otherwise the one whose step response is nearest the mean.
            Unstable members are left out unless most are unstable.

    Returns:
        The matrices, with the operating point that was found.

    Raises:
        InputError: If the model has no equilibrium with the given values.
    """
    require_driven(model, "A linearisation")
    model = model if member is None else one_member(model, member)
    found = linearise_members(model, at or {}, equilibrium)
    resting = [one for one in found if one.drift <= AT_REST]
    if equilibrium and at and not resting:
        raise InputError(
            f"The model has no equilibrium with these values of {listed(list(at))}. Give fewer or "
            "others as `at`, or linearise at a point that need not be one."
        )
    return typical(model, resting or found)


def typical(model: FittedModel, found: list[Linearisation]) -> Linearisation:
    """One linearisation that stands for those of the members.

    A member of a stable plant's model may be unstable by a little, and its step response would
    swamp the others'. So unstable ones count only where they are the majority.
    """
    if 2 * len(stable := list(filter(_is_stable, found))) >= len(found):
        found = stable
    if all(len(one.A) == len(one.C) for one in found):
        means: Any = {k: np.mean([vars(x)[k] for x in found], axis=0) for k in vars(found[0])}
        coordinates = jax.device_get(model.coordinates)
        resting = coordinates.observations.transform(np.array([x.observation for x in found]))
        means["observation"] = coordinates.restore(
            mean_of_members(coordinates, resting).astype(float)
        )
        return replace(Linearisation(**means), dt=found[0].dt, drift=float(means["drift"]))
    responses = np.array([standard_response(model, one, COMPARED_STEPS) for one in found])
    return found[np.abs(responses - responses.mean(axis=0)).sum(axis=(1, 2, 3)).argmin()]


def _is_stable(linear: Linearisation) -> bool:
    return bool(np.isfinite(linear.A).all() and np.abs(np.linalg.eigvals(linear.A)).max() <= STABLE)


def standard_response(model: FittedModel, linear: Linearisation, steps: int) -> np.ndarray:
    """The step response ``[steps + 1, obs, act]`` in standard deviations of the training rows."""
    outputs, inputs = _scales(model)
    return linear.step_response(steps) * inputs / outputs[:, None]


def linearise_members(
    model: FittedModel, at: Mapping[str, float], equilibrium: bool = True
) -> list[Linearisation]:
    """Each member at its own equilibrium, or as near to one as it comes."""
    model, size = jax.device_get(model), model.coordinates.size
    point, given = _read_point(model, at)
    movable = ~given[size:] & np.isin(model.schema.actions, model.schema.controls)
    found = []
    for index in range(count_members(model)):
        one = jax.device_put(one_member(model, index))

        def local(values: np.ndarray, one: FittedModel = one) -> tuple[np.ndarray, np.ndarray]:
            try:
                both = _value_and_slopes(one, values.astype(np.float32))
            except (TypeError, ValueError, NotImplementedError) as error:
                raise InputError(
                    f"JAX cannot differentiate the model's step in forward mode "
                    f"({reason_of(error)}). Write it without custom_vjp, callbacks or keys in its "
                    "state."
                ) from error
            return np.asarray(both[0][0], float), np.asarray(both[1][0], float)

        state = np.asarray(_resting_state(one, point[:size], point[size:]))[0]
        start = values = np.concatenate([point[:size], state, point[size:]])
        states = np.append(~given[:size], np.ones(len(state), bool))
        if equilibrium:
            values = _settle(local, start, np.append(states, movable & given[:size].any()))
            if _drift(local(values)[0], values) > AT_REST / 10 and not given[:size].any():
                values = _settle(local, start, np.append(states, movable))  # It may integrate.
        found.append(_in_user_units(model, values, *local(values)))
    return found


@brief_jit
def _resting_state(model: FittedModel, observation: Array, action: Array) -> Array:
    return over_members(lambda flat: flat.start(*flat.steady(observation, action)), model)


@brief_jit
@full_precision
def _value_and_slopes(model: FittedModel, values: Array) -> tuple[Array, Array]:
    """One step from an observation, a state and an action, which lie end to end.

    The last columns of the slopes are those by the next row's action.
    """
    size, actions = model.coordinates.size, len(model.schema.actions)

    def of_member(flat: FlatModel) -> tuple[Array, Array]:
        def step(values: Array) -> tuple[Array, Array]:
            _, *arguments = jnp.split(
                values, [size, len(values) - 2 * actions, len(values) - actions]
            )
            state, observation, _ = flat.step(*arguments)
            return (both := jnp.append(observation, state)), both

        return jax.jacfwd(step, has_aux=True)(jnp.append(values, values[-actions:]))[::-1]

    return over_members(of_member, model)


def _drift(following: np.ndarray, values: np.ndarray) -> float:
    return float(np.nan_to_num(np.abs(following - values[: len(following)]).max(), nan=np.inf))


def _settle(local: Callable[[np.ndarray], Any], values: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Levenberg-Marquardt on the change in one step, over the ``free`` values."""
    (following, slopes), damping = local(values), 1e-4
    rows = len(following)
    for _ in range(NEWTON_STEPS):
        change = following - values[:rows]
        if not (np.isfinite(slopes).all() and 1e-6 < _drift(following, values) < np.inf):
            break
        held = np.hstack([slopes[:, :rows] - np.eye(rows), sum(np.hsplit(slopes[:, rows:], 2))])
        gram = held[:, free].T @ held[:, free] + damping * np.eye(free.sum())
        move, trial = -np.linalg.solve(gram, held[:, free].T @ change), values.copy()
        trial[free] += move / max(np.abs(move).max(), 1)
        found = local(trial)
        if np.linalg.norm(found[0] - trial[:rows]) < np.linalg.norm(change):
            values, (following, slopes), damping = trial, found, max(damping / 10, 1e-10)
        else:
            damping *= 30
    return values


def _read_point(model: FittedModel, at: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """The observations and then the actions in standard units, and which of them are given."""
    coordinates, names = model.coordinates, model.schema.observations + model.schema.actions
    assert coordinates.actions is not None
    values = np.full(len(names), np.nan)
    for name, value in at.items():
        if len(found := matching(name, names)) != 1:
            raise InputError(f"`at` names {name!r}. Choose from {listed(names)}.")
        if not np.isfinite(value):
            raise InputError(f"`at` gives {name} the value {value}. Give a finite one.")
        values[names.index(found[0])] = value
    observation, action = np.split(values, [coordinates.size])
    point = coordinates.observations.transform(observation), coordinates.actions.transform(action)
    return np.nan_to_num(np.concatenate(point)), ~np.isnan(values)


def _scales(model: FittedModel) -> tuple[np.ndarray, np.ndarray]:
    """The deviations of the observations and of the actions. A constant column has 1."""
    scalers: Any = model.coordinates.observations, model.coordinates.actions
    outputs, inputs = (np.where(x.scale > 0, x.scale, 1).astype(float) for x in scalers)
    return outputs, inputs


def _in_user_units(
    model: FittedModel, values: np.ndarray, following: np.ndarray, slopes: np.ndarray
) -> Linearisation:
    coordinates, (outputs, inputs), rows = model.coordinates, _scales(model), len(following)
    assert coordinates.actions is not None
    slopes = _reduced(slopes, coordinates.size)
    units = np.append(outputs, np.ones(len(slopes) - len(outputs)))[:, None]
    transition = units * slopes[:, : len(slopes)] / units.T
    # The model ignores an action that never varied.
    driving = (
        units * slopes[:, len(slopes) :] * np.tile((coordinates.actions.scale > 0) / inputs, 2)
    )
    now, direct = np.hsplit(driving, 2)
    output = np.eye(coordinates.size, len(slopes))
    return Linearisation(
        A=transition,
        B=now + transition @ direct,
        C=output,
        D=output @ direct,
        dt=model.schema.dt or 1.0,
        observation=coordinates.restore(values[: coordinates.size]),
        action=coordinates.actions.inverse(values[rows:]),
        drift=_drift(following, values),
    )


def _reduced(slopes: np.ndarray, size: int) -> np.ndarray:
    """Without the states that repeat an observation, that none depends on, or that never move."""
    slopes, rows = slopes.copy(), len(slopes)
    kept = np.ones(rows, bool)
    for state in range(size, rows):
        ratios = slopes[:size] @ slopes[state] / (np.sum(slopes[:size] ** 2, axis=1) + 1e-300)
        same = np.isclose(ratios[:, None] * slopes[:size], slopes[state], 1e-5, 0).all(axis=1)
        if same.any():
            slopes[:, same.argmax()] += ratios[same.argmax()] * slopes[:, state]
            slopes[:, state] = 0
        kept[state] = (slopes[state] != np.eye(1, slopes.shape[1], state)).any()
    needed = np.arange(rows) < size
    for _ in range(rows):
        needed |= kept & (slopes[needed, :rows] != 0).any(axis=0)
    return slopes[needed][:, np.append(needed, np.ones(slopes.shape[1] - rows, bool))]
