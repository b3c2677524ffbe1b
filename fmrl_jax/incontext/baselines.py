"""The simple models that a pretrained one has to beat on the same context."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.incontext.base import InContextModel
from fmrl_jax.interfaces import Forecast

ORDERS = (1, 2, 3, 4, 6, 8)
RIDGES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
TRIALS, LONGEST_TRIAL = 64, 32
REACH = 3.0
"""An unstable rollout is held at this many times the context's reach from its mean."""


class Persistence(InContextModel):
    """Repeats the last observation. Samples move as far as the context did in as many steps."""

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Any, horizon: int, num_samples: int
    ) -> Forecast:
        lags = np.minimum(np.arange(1, horizon + 1), len(rows) // 2)
        place, side = jax.random.uniform(key, (2, num_samples, 1))
        starts = (place * (len(rows) - lags[-1])).astype(int)
        moves = jnp.where(side < 0.5, -1, 1)[..., None] * (rows[starts + lags] - rows[starts])
        return Forecast(mean=jnp.tile(rows[-1], (horizon, 1)), samples=rows[-1] + moves)


class ContextMean(InContextModel):
    """A Gaussian with the context's mean and variance, afresh at each step (section C.7)."""

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Any, horizon: int, num_samples: int
    ) -> Forecast:
        samples = jax.random.normal(key, (num_samples, horizon, rows.shape[1]))
        return Forecast(mean=jnp.zeros(samples.shape[1:]), samples=samples)


class ContextLinear(InContextModel):
    """Ridge regression on the latest rows, and on the actions if the future ones are known.

    The number of rows and the penalty are those whose rollouts inside the context do best. Sample
    paths are driven by the leave-one-out errors.
    """

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Any, horizon: int, num_samples: int
    ) -> Forecast:
        past = len(rows) - 1
        if past < 2:
            return Persistence()._continue(key, rows, actions, horizon, num_samples)
        if actions is None or len(actions) == past:
            actions = jnp.zeros((past + horizon, 0))
        width = rows.shape[1] + actions.shape[1]
        orders = np.array([order for order in ORDERS if order * max(width, 4) <= past] or [1])
        # An order needs two rows for each of its weights. A constant column has none.
        varying = jnp.concatenate([rows[:past], actions[:past]], axis=1).any(axis=0).sum()
        allowed = (2 * orders * (varying + 1) <= past) | (orders == 1)
        # Row t of the lags holds steps t, t - 1, ..., so a lower order's inputs come first.
        lags = np.arange(orders[-1] - 1, past)[:, None] - np.arange(orders[-1])
        inputs = jnp.concatenate([rows[lags], actions[lags]], axis=-1).reshape(len(lags), -1)
        masks = np.arange(inputs.shape[1]) < width * jnp.where(allowed, orders, 1)[:, None]
        targets, applied = rows[lags[:, 0] + 1], actions[lags[:, 0]]
        fits, limit = _ridges(inputs, targets, masks), REACH * jnp.abs(rows).max(axis=0)

        def path(fit: _Fit, after: Any, actions: Array, shocks: Array) -> Array:
            def advance(carry: Any, inputs: Any) -> tuple[Any, Array]:
                (row, earlier), (action, shock) = carry, inputs
                latest = jnp.concatenate([row, action, earlier[:-width]])
                row = jnp.clip(latest @ fit.weights + fit.bias + shock, -limit, limit)
                return (row, latest), row

            return jax.lax.scan(advance, (targets[after], inputs[after]), (actions, shocks))[1]

        # The fit that is best for one step may be unstable over many.
        steps = max(min(horizon, LONGEST_TRIAL, len(lags) // 4), 1)
        starts = np.unique(np.linspace(0, len(lags) - 1 - steps, TRIALS).astype(int))
        ahead = starts[:, None] + 1 + np.arange(steps)

        def trial(fit: _Fit) -> Array:
            if steps == 1:
                return jnp.mean(fit.errors**2)
            found = jax.vmap(path, (None, 0, 0, None))(
                fit, starts, applied[ahead], jnp.zeros(steps)
            )
            return fit.optimism * jnp.mean((found - targets[ahead]) ** 2)

        choice = jax.vmap(trial)(fits).argmin()
        best = jax.tree.map(lambda leaf: leaf[choice], fits)
        errors = best.errors - best.errors.mean(axis=0)
        shocks = errors[jax.random.randint(key, (num_samples, horizon), 0, len(errors))]
        shocks = jnp.pad(shocks, ((1, 0), (0, 0), (0, 0)))
        paths = jax.vmap(lambda shocks: path(best, -1, actions[past:], shocks))(shocks)
        return Forecast(mean=paths[0], samples=paths[1:])


class _Fit(NamedTuple):
    weights: Array
    bias: Array
    errors: Array
    """Each row's, with that row left out of the fit."""
    optimism: Array
    """Their mean square over that of the plain errors: how much fitted rows flatter the fit."""


def _ridges(
    inputs: Float[Array, "rows inputs"], targets: Float[Array, "rows outputs"], masks: Array
) -> _Fit:
    """A fit for each subset of the inputs and each penalty, stacked."""
    count, centre, level = len(inputs), inputs.mean(axis=0), targets.mean(axis=0)
    inputs, targets = inputs - centre, targets - level

    def fit(mask: Array, ridge: Array) -> _Fit:
        used = inputs * mask
        # The normal equations would square the condition number, which float32 cannot afford.
        q, r = jnp.linalg.qr(jnp.concatenate([used, (ridge * count) ** 0.5 * jnp.eye(len(mask))]))
        weights = jax.scipy.linalg.solve_triangular(r, q[:count].T @ targets)
        leverage = (q[:count] ** 2).sum(axis=1, keepdims=True) + 1 / count
        plain = targets - used @ weights
        errors = plain / jnp.maximum(1 - leverage, 1e-4)
        optimism = jnp.mean(errors**2) / jnp.maximum(jnp.mean(plain**2), 1e-30)
        return _Fit(weights, level - centre @ weights, errors, optimism)

    pairs = jnp.repeat(masks, len(RIDGES), axis=0), jnp.tile(jnp.array(RIDGES), len(masks))
    return jax.vmap(fit)(*pairs)
