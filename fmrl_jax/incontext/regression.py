"""Kernel ridge regressions of the next step, mixed by how they forecast inside the context.

The Cholesky factor of the first rows' kernel is the corner of the whole one's. So one factor gives
the fit to every beginning of the context, and a back-test's dual weights come from the rows before
its start. The scales, the penalties and the regressions' shares come from the whole context.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from fmrl_jax.backend.batching import map_members, map_solves
from fmrl_jax.incontext.backtests import hold_last, smooth_over_steps, usable_starts
from fmrl_jax.incontext.baselines import REACH

ORDERS = (1, 2, 4)
CURVES = ((0.0, 1.0), (1.0, 1.0), (10.0, 3.0))
"""The height and the width of the Gaussian kernel that is added to the linear one."""
RIDGES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0)
MOST_ROWS = 1024
"""The work grows with the cube of the rows, so only the latest are fitted."""
BACKTESTS = 32
SHARPNESS = 2.0
"""A regression's weight is its squared error to the power of minus this."""


class Regressions(struct.PyTreeNode):
    """A regression for each order and Gaussian kernel, in standard units."""

    inputs: Float[Array, "rows inputs"]
    step_scale: Float[Array, " features"]
    limit: Float[Array, " features"]
    gains: Float[Array, "fits inputs"]
    curves: Float[Array, "fits 2"]
    duals: Float[Array, "fits rows features"]
    shares: Float[Array, "fits steps features"]

    @classmethod
    def fit(
        cls,
        rows: Array,
        actions: Array,
        joined: Bool[Array, " steps"],
        steps: int,
        more_starts: Int[Array | np.ndarray, " more"],
    ) -> tuple["Regressions", Array, Array]:
        """The fit, and its errors over ``steps`` steps from its own starts and ``more_starts``.

        ``joined`` says whether an action led from its row to the next.
        """
        changes = jnp.where(joined[:, None], rows[1:] - rows[:-1], 0)
        step_scale = jnp.maximum(jnp.sqrt((changes**2).sum(0) / jnp.maximum(joined.sum(), 1)), 1e-6)
        inputs = _inputs(rows, actions, joined, step_scale)
        width, (orders, curves) = inputs.shape[1] // ORDERS[-1], _settings()
        used = (np.arange(inputs.shape[1]) < width * orders[:, None]) & inputs.any(axis=0)
        gains = used / jnp.sqrt(jnp.maximum(used.sum(axis=1, keepdims=True), 1))
        limit = REACH * jnp.abs(rows).max(axis=0)
        skipped = max(len(joined) - MOST_ROWS, 0)
        model = cls(inputs[skipped:-1], step_scale, limit, gains, curves, None, None)  # type: ignore[arg-type]
        own = skipped + usable_starts(joined[skipped:], steps, BACKTESTS, 1 / 2)
        starts = jnp.concatenate([own, more_starts])
        ahead = starts[:, None] + np.arange(steps)

        def one(setting: tuple[Array, Array]) -> tuple[Array, Array]:
            ends = jnp.append(starts - skipped, len(model.inputs))
            duals = model._solve(*setting, (changes / step_scale)[skipped:], joined[skipped:], ends)
            paths = jax.vmap(lambda *own: model._path(*setting, *own))(
                duals[:-1], inputs[starts], actions[ahead]
            )
            return duals[-1], paths - rows[ahead + 1]

        duals, errors = jax.lax.map(one, (gains, curves))  # All their factors would fill a device.
        squares = smooth_over_steps(jnp.mean(errors[:, :BACKTESTS] ** 2, axis=1))
        shares = jax.nn.softmax(-SHARPNESS * jnp.log(squares + 1e-12), axis=0)
        errors = (shares[:, None] * errors).sum(axis=0)
        return model.replace(duals=duals, shares=shares), errors[:BACKTESTS], errors[BACKTESTS:]

    def forecast(
        self, rows: Array, actions: Array, joined: Array, planned: Array
    ) -> tuple[Array, Array]:
        """The mean path that follows any rows, and the factors of the fits' disagreement."""
        last = ORDERS[-1] - 1
        start = _inputs(rows[-last - 1 :], actions[-last:], joined[-last:], self.step_scale)[-1]
        fits = self.gains, self.curves, self.duals
        paths = map_members(lambda x: self._path(x[0], x[1], x[2], start, planned), fits)
        shares = hold_last(self.shares, len(planned))
        mean = (shares * paths).sum(axis=0)
        return mean, jnp.sqrt(shares + 1e-12) * (paths - mean)

    def best(self) -> "Regressions":
        """The one with the greatest weight, alone."""
        place = self.shares.sum(axis=(1, 2)).argmax()[None]
        fits = {name: getattr(self, name)[place] for name in ("gains", "curves", "duals")}
        return self.replace(**fits, shares=jnp.ones_like(self.shares[:1]))

    def _kernel(self, gain: Array, curve: Array, inputs: Array) -> Float[Array, " rows"]:
        known, new = self.inputs * gain, inputs * gain
        products = known @ new
        squares = (known**2).sum(axis=1) + new @ new - 2 * products
        return 1 + products + curve[0] * jnp.exp(squares * (-0.5 / curve[1] ** 2))

    def _solve(
        self, gain: Array, curve: Array, targets: Array, real: Array, ends: Int[Array, " ends"]
    ) -> Float[Array, "ends rows features"]:
        """The fits to the rows before each end, with the best penalty for each feature."""
        gram = jax.vmap(lambda x: self._kernel(gain, curve, x))(self.inputs) * real * real[:, None]

        def factorise(ridge: Array) -> tuple[Array, Array]:
            factor = jnp.linalg.cholesky(gram + ridge * jnp.eye(len(gram)))
            return factor, solve_triangular(factor, targets, lower=True)

        factors, innovations = map_solves(factorise, jnp.array(RIDGES))
        # These are the errors of predicting each row from those before it.
        errors = innovations * jnp.diagonal(factors, axis1=1, axis2=2)[..., None]
        late = real & (3 * real.cumsum() > real.sum())
        best = jnp.nan_to_num(late @ errors**2, nan=jnp.inf).argmin(axis=0)
        before = np.arange(len(gram))[:, None] < ends

        def feature(place: Array) -> Array:
            seen = innovations[best[place], :, place, None] * before
            return solve_triangular(factors[best[place]], seen, lower=True, trans=1)

        return map_solves(feature, jnp.arange(targets.shape[1])).T

    def _path(self, gain: Array, curve: Array, duals: Array, start: Array, planned: Array) -> Array:
        size, acts = len(self.step_scale), planned.shape[1]

        def advance(inputs: Array, action: Array) -> tuple[Array, Array]:
            row, earlier = inputs[:size], inputs[size + acts :]
            inputs = jnp.concatenate([row, action, earlier])
            following = row + self.step_scale * (self._kernel(gain, curve, inputs) @ duals)
            following = jnp.clip(following, -self.limit, self.limit)
            latest = following, action, (following - row) / self.step_scale, action, earlier
            return jnp.concatenate(latest)[: len(inputs)], following

        return jax.lax.scan(advance, start, planned)[1]


def _settings() -> tuple[np.ndarray, Array]:
    orders, curves = zip(*itertools.product(ORDERS, CURVES), strict=True)
    return np.array(orders), jnp.array(curves)


def _inputs(rows: Array, actions: Array, joined: Array, step_scale: Array) -> Array:
    """Each row with its action, and then the latest changes with theirs, back to a break."""
    steps = jnp.hstack([(rows[1:] - rows[:-1]) / step_scale, actions])
    parts = [rows, jnp.pad(actions, ((0, 1), (0, 0)))]
    lagged = jnp.zeros((len(rows), 0))
    for _ in range(ORDERS[-1] - 1):
        lagged = jnp.where(joined[:, None], jnp.hstack([steps, lagged[:-1]]), 0)
        lagged = jnp.pad(lagged, ((1, 0), (0, 0)))
    return jnp.hstack([*parts, lagged])
