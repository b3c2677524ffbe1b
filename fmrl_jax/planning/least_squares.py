"""A planner that follows gradients, for a cost that is a sum of squares. It knows no models."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.backend.small_products import small_product, small_solve
from fmrl_jax.planning.planners import Bound, Plan, bounded_plan, finite_or_last

Residuals: TypeAlias = Callable[[Plan], tuple[Float[Array, " errors"], Float[Array, " excesses"]]]
STEP_LENGTHS = (1.0, 0.4, 0.1, 0.0)
INTERIOR_STEPS = 12
GIVE = 1e-4
"""How far a bound gives way to a unit of force in the quadratic program. That keeps its systems
solvable in float32, and the plan is clipped afterwards."""


@full_precision
def gauss_newton(
    residuals: Residuals,
    plan: Plan,
    low: Bound,
    high: Bound,
    *,
    rate: Bound = np.inf,
    previous: Float[ArrayLike, " act"] | None = None,
    knots: int = 8,
    rounds: int = 1,
) -> Plan:
    """Improve a plan by constrained Gauss-Newton steps (Diehl, Bock and Schlöder 2005).

    The plan runs straight between a few knots, which lie closest at its start. Each round solves a
    quadratic program for their values, and keeps the best of several step lengths. From a warm
    start, one round for each action is enough.

    Args:
        residuals: A function of one plan ``[horizon, act]`` that JAX can differentiate. It gives
            two vectors. The cost is the sum of the squares of the first, and of those entries of
            the second that are above zero, which suits soft limits.
        plan: Where the search starts, ``[horizon, act]``.
        low: The least value of each action, or of all.
        high: The greatest.
        rate: The most that each action may change in one step.
        previous: The action before the plan, ``[act]``. By default the first is free to jump.
        knots: At most so many values are chosen for each action.
        rounds: How often to linearise and solve.

    Returns:
        The plan found, ``[horizon, act]``, within the bounds and the rates.

    Examples:
        >>> residuals = lambda plan: (plan.ravel() - 1, jnp.zeros(0))
        >>> plan = gauss_newton(residuals, jnp.zeros((3, 1)), -2, 2, rate=0.4, previous=[0.0])
        >>> [round(x, 2) for x in plan.ravel().tolist()]
        [0.4, 0.8, 1.0]
    """
    plan, low, high = bounded_plan(plan, low, high)
    (horizon, size), places = plan.shape, _knot_places(len(plan), knots)
    count = len(places)
    basis = np.array(
        [np.interp(np.arange(horizon), places, x) for x in np.eye(count)], np.float32
    ).T
    before = plan[0] if previous is None else jnp.clip(jnp.asarray(previous, float), low, high)
    # The most that a knot may differ from the one before it.
    gaps = np.diff(places, prepend=-np.inf if previous is None else -1)[:, None]
    reach = jnp.minimum(gaps * jnp.asarray(rate, float), 2 * (high - low) + jnp.ones(size))
    differences = np.kron(np.eye(count) - np.eye(count, k=-1), np.eye(size))
    sides = np.vstack([np.eye(count * size), -np.eye(count * size), differences, -differences])

    def feasible(values: Array) -> Array:
        def follow(last: Array, knot: tuple[Array, Array]) -> tuple[Array, Array]:
            value = jnp.clip(jnp.clip(knot[0], last - knot[1], last + knot[1]), low, high)
            return value, value

        return jax.lax.scan(follow, before, (values, reach))[1]

    def at(values: Array) -> tuple[Array, Array]:
        return residuals(small_product(jnp.asarray(basis), values.reshape(count, size)))

    def cost(values: Array) -> Array:
        errors, excesses = at(values)
        return jnp.sum(errors**2) + jnp.sum(jnp.maximum(excesses, 0) ** 2)

    def improve(values: Array, _: None) -> tuple[Array, None]:
        with_values = jax.jacfwd(lambda flat: (found := at(flat), found), has_aux=True)
        (slopes, excess_slopes), (errors, excesses) = with_values(values.ravel())
        changes = values - jnp.vstack([before, values[:-1]])
        room = jnp.stack([high - values, values - low, reach - changes, reach + changes]).ravel()
        unit = jnp.sqrt(jnp.sum(slopes**2) / values.size + 1e-30)
        move = _quadratic_program(
            slopes / unit,
            errors / unit,
            jnp.vstack([sides, excess_slopes / unit]),
            jnp.append(room, -excesses / unit),
            np.append(np.full(len(sides), GIVE), np.ones(len(excesses))).astype(np.float32),
        )
        lengths = np.array(STEP_LENGTHS, np.float32)[:, None, None]
        trials = values + lengths * (feasible(values + move.reshape(values.shape)) - values)
        return trials[jnp.argmax(finite_or_last(-jax.vmap(cost)(trials)))], None

    values, _ = jax.lax.scan(improve, feasible(plan[places]), length=rounds)
    return jnp.clip(small_product(jnp.asarray(basis), values), low, high)


def _knot_places(horizon: int, knots: int) -> np.ndarray:
    """Ever further apart, and none in the last third, where an action has little time to show.

    >>> _knot_places(60, 8).tolist(), _knot_places(3, 8).tolist()
    ([0, 1, 2, 4, 7, 13, 23, 39], [0, 1, 2])
    """
    count = min(knots, horizon)
    spread = np.geomspace(1, max(2 * horizon / 3, count), count).round().astype(int) - 1
    return np.maximum(spread, np.arange(count))


def _quadratic_program(
    slopes: Array, errors: Array, sides: Array, room: Array, give: np.ndarray
) -> Array:
    """The x that minimises ``|errors + slopes x|² + Σ max(sides x - room, 0)² / give``.

    It is a primal-dual interior-point method, whose fixed number of steps suits ``vmap``. A step
    that is not finite is not taken.
    """
    hessian, gradient = slopes.T @ slopes + 1e-6 * jnp.eye(slopes.shape[1]), errors @ slopes

    def newton(point: tuple[Array, Array, Array], _: None) -> tuple[Any, None]:
        x, slack, force = point
        aim = jnp.maximum(0.1 * jnp.mean(slack * force), 1e-10)
        stiffness = force / (slack + give * force)
        unmet = small_product(x, sides.T) - give * force - room + aim / force
        pull = (
            small_product(x, hessian) + gradient + small_product(force + stiffness * unmet, sides)
        )
        move = -small_solve(hessian + (sides.T * stiffness) @ sides, pull[:, None])[:, 0]
        more_force = stiffness * (small_product(move, sides.T) + unmet)
        more_slack = (aim - slack * more_force) / force - slack
        shrinking = jnp.maximum(-more_slack / slack, -more_force / force).max()
        length = 0.99 / jnp.maximum(shrinking, 0.99)
        moved = x + length * move, slack + length * more_slack, force + length * more_force
        finite = jnp.isfinite(moved[0].sum() + length)
        return tuple(jnp.where(finite, *pair) for pair in zip(moved, point, strict=True)), None

    slack = jnp.maximum(jnp.abs(room), 0.1)
    start = jnp.zeros_like(gradient), slack, (0.01 + 0.1 * jnp.abs(gradient).max()) / slack
    return jax.lax.scan(newton, start, length=INTERIOR_STEPS)[0][0]
