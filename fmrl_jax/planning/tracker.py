"""The tracking controller: model-predictive control of a fitted model's columns at set points."""

from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from fmrl_jax.backend.batching import on_host, select
from fmrl_jax.backend.small_products import small_product
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.windows import Past, remember
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.flat import FlatModel, mean_of_members, over_members
from fmrl_jax.dynamics.ranges import MARGIN
from fmrl_jax.errors import InputError
from fmrl_jax.planning.least_squares import gauss_newton
from fmrl_jax.planning.observer import Estimate, Noise
from fmrl_jax.planning.paths import as_path, renewed
from fmrl_jax.planning.planners import Plan, shift_plan
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.scaling import Scaler

LIMIT_WEIGHT = 20.0
"""Passing a soft limit costs as much as an error of so many times the size."""
GREATEST_ERROR = 5.0
"""A set point pulls as if it were at most so many deviations away, so that soft limits hold."""
FAR = 100.0
"""A value so many deviations from the training rows' mean is a fault, and no measurement."""
_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class TrackerMemory(Node):
    """What a ``Tracker`` keeps between actions. Three of its fields are for the caller to watch.

    Attributes:
        unexpected: ``[obs]``: whether the last reading lay outside the model's 99.9% interval for
            it. A disturbance or a faulty sensor does that.
        out_of_range: ``[obs + inputs]``: whether the last reading, or the present input, lay
            outside the range of the training rows. There the model only guesses. A column
            that never varied there is ignored.
        missing: ``[obs]``: for how many steps in a row each reading has been missing.
    """

    unexpected: Bool[Array, " obs"]
    out_of_range: Bool[Array, " columns"]
    missing: Int[Array, " obs"]
    seen: Bool[Array, " obs"]
    """Whether each sensor has given a reading yet."""
    aimed: Bool[Array, " tracked"]
    """Whether each column has a set point yet."""
    estimates: Estimate
    """One for each member. This and the rest are in standard units."""
    past: Past | None
    """The latest rows, if the model identifies the system from them."""
    plan: Plan
    """It starts with the last action, as the next two start with that step's rows."""
    reference: Float[Array, "horizon+1 tracked"]
    """The last row is the end of the path that was given, which may lie past the horizon."""
    inputs: Float[Array, "horizon+2 inputs"]


class Tracker(Node):
    """A ``Policy`` that holds some observations at set points. ``tracking_controller`` makes it.

    Attributes:
        model: The members that it plans in.
        tracked: The names of those observations, in the order of a set point's columns.
        low: The least value of each action, in the user's units.
        high: The greatest.
        rate_limits: The most that each may change in one step, which may be infinite.
        horizon: The steps in a plan.
    """

    model: FittedModel
    tracked: tuple[str, ...] = struct.field(pytree_node=False)
    low: tuple[float, ...] = struct.field(pytree_node=False)
    high: tuple[float, ...] = struct.field(pytree_node=False)
    rate_limits: tuple[float, ...] = struct.field(pytree_node=False)
    horizon: int = struct.field(pytree_node=False)
    limited: tuple[tuple[int, int], ...] = struct.field(pytree_node=False)
    """Each soft limit as an observation's place, and 1 for a ceiling or -1 for a floor."""
    limits: Float[Array, "horizon limited"]
    """Their values at each step, with the margin. This and the rest are in standard units."""
    error_weights: Float[Array, " tracked"]
    move_weights: Float[Array, " act"]
    noise: Noise
    alarm: Float[Array, " obs"]
    """The error of prediction past which a reading is unexpected."""
    resting_action: Float[Array, "columns act"]
    """Takes a reading and the inputs to the action that holds it, if ``applied`` is not given."""

    @jax.jit
    def reset(self, key: PRNGKeyArray) -> TrackerMemory:
        """Start a loop.

        Args:
            key: Not used, since this policy draws nothing.

        Returns:
            The memory before the first reading.
        """
        schema, horizon = self.model.schema, self.horizon
        size, rows = len(schema.observations), []

        def blank(flat: FlatModel) -> Estimate:
            rows.append(flat.history - 1 if flat.identified.any() else 0)
            return Estimate.of(flat, self.noise, jnp.zeros(len(flat.identified)))

        estimates = over_members(blank, self.model)
        return TrackerMemory(
            unexpected=jnp.zeros(size, bool),
            out_of_range=jnp.zeros(size + len(schema.inputs), bool),
            missing=jnp.zeros(size, jnp.int32),
            seen=jnp.zeros(size, bool),
            aimed=jnp.zeros(len(self.tracked), bool),
            estimates=estimates,
            past=Past.blank(rows[0], size, len(schema.actions)) if rows[0] else None,
            plan=jnp.clip(jnp.zeros((horizon, len(self.low))), *self.standard_limits(True)[:2]),
            reference=jnp.zeros((horizon + 1, len(self.tracked))),
            inputs=jnp.zeros((horizon + 2, len(schema.inputs))),
        )

    def act(
        self,
        key: PRNGKeyArray,
        memory: TrackerMemory,
        observation: Float[ArrayLike, " obs"],
        *,
        reference: ArrayLike | None = None,
        inputs: ArrayLike | None = None,
        applied: ArrayLike | None = None,
    ) -> tuple[TrackerMemory, Float[ArrayLike, " act"]]:
        """Read the sensors, improve the plan, and take its first action.

        Any value may be missing, as NaN. Without a reading, the controller goes by its model for
        one horizon, and then holds its action.

        Args:
            key: Not used.
            memory: From ``reset`` or from the call before.
            observation: ``[obs]``, in the user's units.
            reference: The set point ``[tracked]``, or its path ``[steps, tracked]`` from the next
                observation on, whose last row is held. Left out, it goes on as last given: along
                the path for one horizon, and then at its end. At first it is the first reading.
            inputs: The same for the measured inputs, from the present row on. Until they are given,
                they are at their mean in training.
            applied: The action ``[act]`` that the plant really got last, where that was not ours:
                at the start, or under manual control. The rate limits count from it.

        Returns:
            The new memory, and the action ``[act]`` within its bounds and rate limits. It is a
            float64 NumPy array if the observation is one and nothing is being traced.
        """
        schema, horizon = self.model.schema, self.horizon

        # What is left out is passed as missing, so that one program serves every call.
        def path(name: str, given: ArrayLike | None, rows: int, columns: int) -> Any:
            if given is None:
                return np.full((rows + 1, columns), np.nan)
            return as_path(name, given, rows, columns, end=True)

        given = (
            _row("observation", observation, schema.observations),
            path("reference", reference, horizon, len(self.tracked)),
            path("inputs", inputs, horizon + 1, len(schema.inputs)),
            _row("applied", applied, schema.controls),
        )
        scalers = self._host_scalers
        if not (scalers and given[0].dtype == np.float64 and on_host(given)):
            return self._act_in_float32(memory, given)
        with np.errstate(over="ignore", invalid="ignore"):
            standard = [scaler.transform(x) for scaler, x in zip(scalers, given, strict=True)]
        memory, action = self.act_in_standard_units(memory, *standard, False)
        action = np.asarray(action, float) if on_host(action) else action
        return memory, scalers[-1].inverse(action).clip(np.array(self.low), np.array(self.high))

    @jax.jit
    def _act_in_float32(self, memory: TrackerMemory, given: Any) -> tuple[TrackerMemory, Array]:
        standard = [scaler.transform(x) for scaler, x in zip(self.scalers, given, strict=True)]
        memory, action = self.act_in_standard_units(memory, *standard, True)
        inside = _rounded_up(np.array(self.low)), -_rounded_up(-np.array(self.high))
        return memory, jnp.clip(self.scalers[-1].inverse(action), *inside)

    @partial(jax.jit, static_argnums=6)
    def act_in_standard_units(
        self,
        memory: TrackerMemory,
        reading: Array,
        reference: Array,
        inputs: Array,
        applied: Array,
        in_float32: bool,
    ) -> tuple[TrackerMemory, Array]:
        """What ``act`` does after scaling. ``in_float32`` says how its action will be rounded."""
        low, high, rate = self.standard_limits(in_float32)
        coordinates, places = self.model.coordinates, self.places
        out_of_range = self._out_of_range(reading, inputs[0])
        reading, inputs, applied = (
            jnp.where(jnp.abs(x) < FAR, x, jnp.nan)
            for x in (coordinates.difference(reading, 0), inputs, applied)
        )
        valid, inputs = jnp.isfinite(reading), renewed(shift_plan(memory.inputs), inputs)
        reading, started = jnp.where(valid, reading, 0), memory.seen.any()
        aimed = memory.aimed | jnp.isfinite(reference).any(axis=0)
        known = jnp.where(memory.aimed, shift_plan(memory.reference), reading[places])
        reference = renewed(known, reference)

        guess = small_product(jnp.append(reading, inputs[0]), self.resting_action).clip(low, high)
        last = jnp.where(started | memory.missing.any(), memory.plan[0], guess)
        previous = jnp.where(jnp.isfinite(applied), applied, last)
        measured = jnp.stack([jnp.where(started, memory.inputs[0], inputs[0]), inputs[0]])
        estimates, expected, past = self._observe(memory, previous, measured, reading, valid)
        error = coordinates.difference(reading, expected)

        # After someone else's action, the plan starts from there.
        plan = jnp.where(started, shift_plan(memory.plan) + previous - last, previous)
        residuals = partial(
            self._residuals, estimates, expected, previous, reference[:-1], inputs[:-1]
        )
        plan = gauss_newton(residuals, plan, low, high, rate=rate, previous=previous)
        seen, missing = memory.seen | valid, jnp.where(valid, 0, memory.missing + 1)
        blind = (~seen | (missing > self.horizon))[places].any()
        plan = jnp.where(blind, previous, plan).clip(low, high)
        memory = TrackerMemory(
            unexpected=started & valid & (jnp.abs(error) > self.alarm),
            out_of_range=out_of_range,
            missing=missing,
            seen=seen,
            aimed=aimed | seen[places],
            estimates=estimates,
            past=past,
            plan=plan,
            reference=reference,
            inputs=inputs,
        )
        return memory, plan[0]

    def _observe(
        self, memory: TrackerMemory, action: Array, inputs: Array, reading: Array, valid: Array
    ) -> tuple[Estimate, Array, Past | None]:
        """The members' beliefs after this reading, what they expected of it, and the new past."""
        started, driving, past = memory.seen.any(), jnp.append(action, inputs[0]), memory.past
        if past is not None:  # Its last action was written before anyone knew what was applied.
            past = past.replace(actions=jnp.vstack([past.actions[:-1], driving]))

        def of_member(flat: FlatModel, estimate: Estimate) -> tuple[Estimate, Array]:
            estimate, expected = estimate.update(flat, self.noise, action, inputs, reading, valid)
            sound = started & jnp.isfinite(estimate.state.sum() + estimate.covariance.sum())
            now = jnp.where(valid | ~sound, reading, expected)
            if past is None:
                state = flat.start(*flat.steady(now, driving))
            else:
                state = flat.start(*past.context(now))
                estimate = estimate.replace(state=jnp.where(flat.identified, state, estimate.state))
            fresh = Estimate.of(flat, self.noise, state)
            return select(sound, (estimate, expected), (fresh, reading))

        estimates, expected = over_members(of_member, self.model, memory.estimates)
        expected = mean_of_members(self.model.coordinates, expected)
        later = remember(past, jnp.where(valid, reading, expected), driving)
        return estimates, expected, select(started | valid.any(), later, past)

    def _residuals(
        self,
        estimates: Estimate,
        now: Array,
        previous: Array,
        reference: Array,
        inputs: Array,
        plan: Plan,
    ) -> tuple[Array, Array]:
        difference, places = self.model.coordinates.difference, self.places
        pairs = jnp.stack([inputs[:-1], inputs[1:]], axis=1)
        # At a bound of the model, such as an empty tank, no small move would show any effect.
        model = self.model.replace(coordinates=self.model.coordinates.replace(bounds=None))

        def path_of(flat: FlatModel, estimate: Estimate) -> Array:
            def advance(state: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
                later, expected = estimate.replace(state=state).advance(flat, *step)
                return later.state, expected

            return jax.lax.scan(advance, estimate.state, (plan, pairs))[1]

        path = mean_of_members(self.model.coordinates, over_members(path_of, model, estimates))
        spread = jnp.eye(len(now))[places]
        wanted = difference(small_product(reference.clip(-1e6, 1e6), spread), now)
        errors = difference(path, now + wanted.clip(-GREATEST_ERROR, GREATEST_ERROR))[:, places]
        moves = plan - jnp.vstack([previous, plan[:-1]])
        limited, sides = np.array(self.limited, int).reshape(-1, 2).T
        excesses = LIMIT_WEIGHT * sides * (path[:, limited] - self.limits)
        return jnp.append(self.error_weights * errors, self.move_weights * moves), excesses.ravel()

    def _out_of_range(self, reading: Array, inputs: Array) -> Array:
        observed, _, measured, _ = self.scalers
        scaler = jax.tree.map(jnp.append, observed, measured)
        values = jnp.append(self.model.coordinates.difference(reading, 0), inputs) * scaler.scale
        slack = MARGIN * (scaler.high - scaler.low)
        return (values < scaler.low - slack) | (values > scaler.high + slack)

    def standard_limits(self, in_float32: bool) -> tuple[Array, Array, Array]:
        """The bounds, and the rate limits less what rounding may add to a move."""
        scaler, ends = self.scalers[-1], np.array([self.low, self.high])
        coarse = ends.astype(np.float32)
        standard = scaler.transform(jnp.asarray(coarse)) + (ends - coarse) / scaler.scale
        standard = standard.clip(1 - FAR, FAR - 1)
        size = (
            2 * jnp.abs(standard).max(axis=0) + in_float32 * jnp.abs(scaler.offset) / scaler.scale
        )
        rate = jnp.minimum(np.array(self.rate_limits) / scaler.scale, 4 * FAR)
        return standard[0], standard[1], jnp.maximum(rate - _ROUNDING * size, 0)

    @property
    def places(self) -> np.ndarray:
        """Those of the tracked columns among the observations."""
        return np.array([self.model.schema.observations.index(name) for name in self.tracked])

    @property
    def scalers(self) -> tuple[Scaler, ...]:
        """Those of the observations, the tracked ones, the inputs and the actions."""
        coordinates, count = self.model.coordinates, len(self.low)
        return (
            coordinates.observations,
            jax.tree.map(lambda x: x[self.places], coordinates.observations),
            jax.tree.map(lambda x: x[count:], coordinates.actions),
            jax.tree.map(lambda x: x[:count], coordinates.actions),
        )

    @cached_property
    def _host_scalers(self) -> tuple[Scaler, ...] | None:
        """The same in NumPy, unless the controller is being traced."""
        coordinates = self.model.coordinates
        if not on_host(coordinates):
            return None
        on_the_host = jax.tree.map(lambda x: np.asarray(x, float), coordinates)
        return self.replace(model=self.model.replace(coordinates=on_the_host)).scalers


def _row(name: str, given: ArrayLike | None, columns: tuple[str, ...]) -> Any:
    if given is None:
        return np.full(len(columns), np.nan)
    on_device = isinstance(given, jax.Array) or not on_host(given)
    values = jnp.asarray(given) if on_device else np.asarray(given)
    values = values if values.dtype.kind == "f" else values.astype(float)
    if values.shape != (len(columns),) and (values.ndim or len(columns) > 1):
        raise InputError(
            f"`{name}` has shape {values.shape}. Give one row of {listed(columns)}, and use "
            "jax.vmap for a batch."
        )
    return values if values.ndim else values[None]


def _rounded_up(values: np.ndarray) -> np.ndarray:
    """The least float32 that is not below each value."""
    rounded = values.astype(np.float32)
    return np.where(rounded < values, np.nextafter(rounded, np.float32(np.inf)), rounded)
