"""The simple models that a pretrained one has to beat on the same context."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.incontext.base import InContextModel
from fmrl_jax.interfaces import Forecast

ORDERS = (1, 2, 3, 4, 6, 8)
RIDGES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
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

    The number of rows and the penalty have the least leave-one-out error in the context. Sample
    paths are driven by those errors.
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
        weights, bias, errors = _best_ridge(inputs, rows[lags[:, 0] + 1], masks)
        limit = REACH * jnp.abs(rows).max(axis=0)

        def path(shocks: Array) -> Array:
            def advance(carry: Any, inputs: Any) -> tuple[Any, Array]:
                (row, earlier), (action, shock) = carry, inputs
                latest = jnp.concatenate([row, action, earlier[:-width]])
                row = jnp.clip(latest @ weights + bias + shock, -limit, limit)
                return (row, latest), row

            return jax.lax.scan(advance, (rows[-1], inputs[-1]), (actions[past:], shocks))[1]

        shocks = errors[jax.random.randint(key, (num_samples, horizon), 0, len(errors))]
        paths = jax.vmap(path)(jnp.pad(shocks, ((1, 0), (0, 0), (0, 0))))
        return Forecast(mean=paths[0], samples=paths[1:])


def _best_ridge(
    inputs: Float[Array, "rows inputs"], targets: Float[Array, "rows outputs"], masks: Array
) -> tuple[Array, Array, Array]:
    """The weights, bias and leave-one-out errors of the best subset of inputs and penalty."""
    count, centre, level = len(inputs), inputs.mean(axis=0), targets.mean(axis=0)
    inputs, targets = inputs - centre, targets - level

    def fit(mask: Array, ridge: Array) -> tuple[Array, Array]:
        used = inputs * mask
        # The normal equations would square the condition number, which float32 cannot afford.
        q, r = jnp.linalg.qr(jnp.concatenate([used, (ridge * count) ** 0.5 * jnp.eye(len(mask))]))
        weights = jax.scipy.linalg.solve_triangular(r, q[:count].T @ targets)
        leverage = (q[:count] ** 2).sum(axis=1, keepdims=True) + 1 / count
        return weights, (targets - used @ weights) / jnp.maximum(1 - leverage, 1e-4)

    pairs = jnp.repeat(masks, len(RIDGES), axis=0), jnp.tile(jnp.array(RIDGES), len(masks))
    weights, errors = jax.vmap(fit)(*pairs)
    best = (errors**2).mean(axis=(1, 2)).argmin()
    return weights[best], level - centre @ weights[best], errors[best] - errors[best].mean(axis=0)
