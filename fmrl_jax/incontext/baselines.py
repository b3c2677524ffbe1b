"""The simple models that a pretrained one has to beat on the same context."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from fmrl_jax.backend.batching import map_solves
from fmrl_jax.incontext.backtests import LONGEST
from fmrl_jax.incontext.base import Context, InContextModel, PlanPredictor, past_and_plan
from fmrl_jax.interfaces import Forecast

ORDERS = (1, 2, 3, 4, 6, 8)
RIDGES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
BACKTESTS = 64
REACH = 3.0
"""An unstable rollout is held at this many times the context's greatest distance from its mean."""


class Persistence(InContextModel):
    """Repeats the last observation. Samples move as far as the context did in as many steps."""

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Array | None, horizon: int, num_samples: int
    ) -> Forecast:
        lags = np.minimum(np.arange(1, horizon + 1), len(rows) // 2)
        place, side = jax.random.uniform(key, (2, num_samples, 1))
        starts = (place * (len(rows) - lags[-1])).astype(int)
        moves = jnp.where(side < 0.5, -1, 1)[..., None] * (rows[starts + lags] - rows[starts])
        return Forecast(mean=jnp.tile(rows[-1], (horizon, 1)), samples=rows[-1] + moves)


class ContextMean(InContextModel):
    """A Gaussian with the context's mean and variance, afresh at each step (section C.7)."""

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Array | None, horizon: int, num_samples: int
    ) -> Forecast:
        samples = jax.random.normal(key, (num_samples, horizon, rows.shape[1]))
        return Forecast(mean=jnp.zeros(samples.shape[1:]), samples=samples)


class ContextLinear(InContextModel):
    """Ridge regression on the latest rows, and on the actions if the future ones are known.

    The number of rows and the penalty are those whose rollouts inside the context do best. Sample
    paths are driven by the leave-one-out errors.
    """

    @property
    def follows_plans(self) -> bool:
        return True

    def _continue(
        self, key: PRNGKeyArray, rows: Array, actions: Array | None, horizon: int, num_samples: int
    ) -> Forecast:
        if len(rows) < 3:
            return Persistence()._continue(key, rows, actions, horizon, num_samples)
        past, planned = past_and_plan(rows, actions, horizon)
        best = self._fit_context(*past, horizon)
        errors = best.errors - best.errors.mean(axis=0)
        shocks = errors[jax.random.randint(key, (num_samples, horizon), 0, len(errors))]
        shocks = jnp.pad(shocks, ((1, 0), (0, 0), (0, 0)))
        paths = jax.vmap(lambda shocks: best.path(*best.start(*past), planned, shocks))(shocks)
        return Forecast(mean=paths[0], samples=paths[1:])

    def _fit_context(self, rows: Array, actions: Array, joined: Array, horizon: int) -> "LinearFit":
        past, width = len(actions), rows.shape[1] + actions.shape[1]
        orders = np.array([order for order in ORDERS if order * max(width, 4) <= past] or [1])
        # An order needs two rows for each of its weights. A constant column has none.
        varying = jnp.concatenate([rows[:past], actions], axis=1).any(axis=0).sum()
        allowed = (2 * orders * (varying + 1) <= joined.sum()) | (orders == 1)
        # Row t of the lags holds steps t, t - 1, ..., so a lower order's inputs come first.
        lags = np.arange(orders[-1] - 1, past)[:, None] - np.arange(orders[-1])
        inputs = jnp.concatenate([rows[lags], actions[lags]], axis=-1).reshape(len(lags), -1)
        masks = jnp.arange(inputs.shape[1]) < width * jnp.where(allowed, orders, 1)[:, None]
        targets, applied, real = (
            rows[lags[:, 0] + 1],
            actions[lags[:, 0]],
            joined[lags].all(axis=1),
        )
        fits = _ridges(inputs, targets, real, masks, REACH * jnp.abs(rows).max(axis=0))

        # The fit that is best for one step may be unstable over many.
        steps = max(min(horizon, LONGEST, len(lags) // 4), 1)
        starts = np.unique(np.linspace(0, len(lags) - 1 - steps, BACKTESTS).astype(int))
        ahead = starts[:, None] + 1 + np.arange(steps)

        def backtest(fit: LinearFit) -> Array:
            if steps == 1:
                return jnp.mean(fit.errors**2)
            found = jax.vmap(fit.path, (0, 0, 0, None))(
                targets[starts], inputs[starts], applied[ahead], jnp.zeros(steps)
            )
            whole = real[starts] & real[ahead].all(axis=1)
            return fit.optimism * whole @ jnp.mean((found - targets[ahead]) ** 2, axis=(1, 2))

        choice = jax.vmap(backtest)(fits).argmin()
        return jax.tree.map(lambda leaf: leaf[choice], fits)

    def _predictor(
        self, key: PRNGKeyArray, params: PyTree, context: Context, guess: Array
    ) -> PlanPredictor:
        start = params.start(*context)
        return lambda planned: params.path(*start, planned, jnp.zeros(len(planned)))


class LinearFit(NamedTuple):
    """One ridge regression. Checkpoints of ``train mpc`` hold these fields in this order."""

    weights: Array
    bias: Array
    limit: Array
    errors: Array
    """The leave-one-out error of each row."""
    optimism: Array
    """The ratio of their mean square to that of the residuals, which corrects in-sample errors."""

    def start(self, rows: Array, actions: Array, joined: Array) -> tuple[Array, Array]:
        """The last row, and the inputs before it. An episode's first row is held backward."""
        order = len(self.weights) // (rows.shape[1] + actions.shape[1])
        real = jnp.cumprod(joined[::-1][:order])
        earlier = rows[len(actions) - real.cumsum()], real[:, None] * actions[::-1][:order]
        return rows[-1], jnp.hstack(earlier).ravel()

    def path(self, row: Array, earlier: Array, actions: Array, shocks: Array) -> Array:
        def advance(
            carry: tuple[Array, Array], inputs: tuple[Array, Array]
        ) -> tuple[PyTree, Array]:
            (row, earlier), (action, shock) = carry, inputs
            latest = jnp.concatenate([row, action, earlier])[: len(earlier)]
            row = jnp.clip(latest @ self.weights + self.bias + shock, -self.limit, self.limit)
            return (row, latest), row

        return jax.lax.scan(advance, (row, earlier), (actions, shocks))[1]


def _ridges(
    inputs: Float[Array, "rows inputs"],
    targets: Float[Array, "rows outputs"],
    real: Bool[Array, " rows"],
    masks: Bool[Array, "subsets inputs"],
    limit: Array,
) -> LinearFit:
    """A fit to the real rows for each subset of the inputs and each penalty, stacked."""
    rows, count = len(inputs), jnp.maximum(real.sum(), 1)
    centre, level = real @ inputs / count, real @ targets / count
    inputs, targets = real[:, None] * (inputs - centre), real[:, None] * (targets - level)

    def fit(mask: Array, ridge: Array) -> LinearFit:
        used = inputs * mask
        # The normal equations would square the condition number, which float32 cannot afford.
        q, r = jnp.linalg.qr(jnp.concatenate([used, (ridge * count) ** 0.5 * jnp.eye(len(mask))]))
        weights = jax.scipy.linalg.solve_triangular(r, q[:rows].T @ targets)
        leverage = (q[:rows] ** 2).sum(axis=1, keepdims=True) + 1 / count
        plain = targets - used @ weights
        errors = plain / jnp.maximum(1 - leverage, 1e-4)
        optimism = jnp.mean(errors**2) / jnp.maximum(jnp.mean(plain**2), 1e-30)
        return LinearFit(weights, level - centre @ weights, limit, errors, optimism)

    pairs = jnp.repeat(masks, len(RIDGES), axis=0), jnp.tile(jnp.array(RIDGES), len(masks))
    return map_solves(lambda pair: fit(*pair), pairs)
