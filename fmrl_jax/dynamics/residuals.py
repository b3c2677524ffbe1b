"""The multi-step loss as a sum of squares, and the Jacobian of its terms."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from fmrl_jax.data.windows import Window
from fmrl_jax.dynamics.member import Member
from fmrl_jax.dynamics.networks.protocols import Recorded
from fmrl_jax.interfaces import State

Weights = Float[Array, " horizon"]
LONGEST_WRITTEN_OUT = 16


def residuals(member: Member, windows: Window, weights: Weights) -> Float[Array, " terms"]:
    """The terms of a batch of windows, whose squares add up to the multi-step squared error."""

    def means(window: Window) -> Array:
        first = _start(member, window)
        return jax.lax.scan(member.predict, first, _actions(member, window)[1])[1].mean

    errors, factors = _errors(member, jax.vmap(means)(windows), windows, weights)
    return (errors * factors).ravel()


def jacobian(
    member_of: Callable[[Array], Member], flat: Array, windows: Window, weights: Weights
) -> tuple[Float[Array, " terms"], Float[Array, "terms weights"]]:
    """The ``residuals`` of ``member_of(flat)``, and their derivatives by ``flat``.

    The derivatives of the state are carried along with it (forward sensitivities). A step then
    costs one backward pass for each variable of the state, and not one pass for each weight.
    """

    def along(window: Window) -> tuple[Array, Array]:
        def start(flat: Array) -> tuple[Array, State]:
            state = _start(member_of(flat), window)
            return _moving(state)[0], state

        def advance(carry: tuple[State, Array], action: Array) -> tuple[Any, Any]:
            state, sensitivities = carry
            values, put_back = _moving(state)

            def step(flat: Array, values: Array) -> tuple[Array, Any]:
                following, prediction = member_of(flat).predict(put_back(values), action)
                outputs = jnp.concatenate([_moving(following)[0], prediction.mean])
                return outputs, (following, prediction.mean)

            (direct, by_state), (state, mean) = jax.jacrev(step, (0, 1), has_aux=True)(flat, values)
            total = direct + _product(by_state, sensitivities)
            return (state, total[: len(values)]), (mean, total[len(values) :])

        sensitivities, state = jax.jacrev(start, has_aux=True)(flat)
        return jax.lax.scan(advance, (state, sensitivities), _actions(member, window)[1])[1]

    member = member_of(flat)
    means, slopes = jax.vmap(along, out_axes=1)(windows)
    errors, factors = _errors(member, means.swapaxes(0, 1), windows, weights)
    errors, factors = errors.swapaxes(0, 1), factors.swapaxes(0, 1)
    return (errors * factors).ravel(), (slopes * factors[..., None]).reshape(-1, len(flat))


def _product(x: Array, y: Array) -> Array:
    """``x @ y``. A short sum, written out, fuses into one loop along the weights."""
    if len(y) > LONGEST_WRITTEN_OUT:
        return x @ y
    return sum((x[:, k, None] * y[k] for k in range(len(y))), jnp.zeros(()))


def _moving(state: State) -> tuple[Array, Callable[[Array], State]]:
    """The part of a state that the weights can move, as a vector, and the way back."""
    leaves, structure = jax.tree.flatten(state, is_leaf=lambda x: isinstance(x, Recorded))
    moving = {
        place: leaf
        for place, leaf in enumerate(leaves)
        if not isinstance(leaf, Recorded) and jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
    }
    values, unravel = ravel_pytree(moving)

    def put_back(values: Array) -> State:
        return jax.tree.unflatten(structure, (dict(enumerate(leaves)) | unravel(values)).values())

    return values, put_back


def _actions(member: Member, window: Window) -> tuple[Array, Array]:
    past = len(window.context) - 1
    actions = member.coordinates.action_features(window.actions, (past + len(window.targets),))
    return jnp.asarray(actions[:past]), jnp.asarray(actions[past:])


def _start(member: Member, window: Window) -> State:
    context = window.context, _actions(member, window)[0], window.context_mask
    return member.network.encode(member.params, *context)


def _errors(member: Member, means: Array, windows: Window, weights: Weights) -> tuple[Array, Array]:
    """The errors ``[windows, horizon, outputs]``, and the factor that makes each a term."""
    coordinates, size = member.coordinates, member.coordinates.size
    unit = jnp.clip(coordinates.step_scale * len(weights), 1e-6, 1.0)
    unit = jnp.where(coordinates.varying, unit, 1.0)  # A constant would swamp all the damping.
    errors = coordinates.difference(means[..., :size], windows.targets)
    if windows.rewards is not None:
        unit = jnp.append(unit, 1.0)
        errors = jnp.dstack([errors, means[..., size] - windows.rewards])
    factors = jnp.sqrt(windows.mask * weights / (len(means) * len(unit)))[..., None] / unit
    if windows.observed is not None:
        factors = factors.at[..., :size].multiply(windows.observed)
    return errors, factors
