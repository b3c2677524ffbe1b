"""The simple models that a learned one has to beat."""

import itertools
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.data.windows import Steps, Window, interpolated_observations
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.rollouts import sample_path
from fmrl_jax.interfaces import Forecast, State

ORDERS = (1, 2, 4, 8, 16, 32, 64)
RIDGES = (1e-8, 1e-6, 1e-4, 1e-2, 1.0)
MOST_INPUTS = 600
MOST_ROWS = 100_000
FAR = 1e4
"""Where an unstable rollout is held, in standard deviations."""


class Linear(FittedModel):
    """The next change as a linear function of the last ``order`` observations and actions.

    An angle enters by its sine and cosine. With zero weights this is persistence.
    """

    order: int = struct.field(pytree_node=False)
    weights: Float[Array, "inputs obs"]

    @property
    def history(self) -> int:
        return self.order

    def _start(self, key: PRNGKeyArray, context: Array, actions: Any) -> State:
        applied = self.coordinates.action_features(actions, (len(context) - 1,))
        missing = ((max(self.order - len(context), 0), 0), (0, 0))
        rows, applied = jnp.pad(context, missing, mode="edge"), jnp.pad(applied, missing)
        return rows[-self.order :], applied[len(rows) - self.order :]

    def _step(self, key: PRNGKeyArray, state: State, action: Any) -> tuple[State, Array, None]:
        applied = jnp.concatenate([state[1], self.coordinates.action_features(action)[None]])
        rows = _advance(self.coordinates, self.weights, state[0], applied)
        return (rows, applied[1:]), rows[-1], None

    def _paths(
        self, key: PRNGKeyArray, context: Array, actions: Any, horizon: int, num_samples: int
    ) -> Forecast:
        standard: Any = SimpleNamespace(start=self._start, step=self._step)
        mean, _ = sample_path(standard, key, context, actions, horizon)
        return Forecast(mean=mean, samples=jnp.broadcast_to(mean, (num_samples, *mean.shape)))

    def persistence(self) -> "Linear":
        """The model that repeats the last observation. It shares this one's compiled programs."""
        return self.replace(weights=np.zeros_like(self.weights))


def fit_linear(
    coordinates: Coordinates, train: Steps, validation: Window, refit: Steps | None = None
) -> Linear:
    """Ridge regression in float64, with the order and the penalty that forecast validation best.

    The arguments are in standard units. The order is at most the validation windows' context.
    Given steps to ``refit`` on, the chosen regression is solved again on those.
    """
    coordinates, train, validation = jax.device_get((coordinates, train, validation))
    _, context, size = validation.context.shape
    applied = coordinates.action_features(
        validation.actions, (len(validation.mask), _rows(validation))
    )
    width = size + applied.shape[-1]
    orders = [order for order in ORDERS if order <= context and order * width <= MOST_INPUTS] or [1]
    gram, moments = _moments(coordinates, train, orders[-1])

    def solve(order: int, ridge: float, gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
        used = len(gram) - (orders[-1] - order) * width  # a lower order's inputs come first
        penalised = gram[:used, :used] + ridge * np.eye(used)
        return np.linalg.solve(penalised, moments[:used]).astype(np.float32)

    def error(order: int, weights: np.ndarray) -> float:
        rows, total = validation.context[:, -order:], 0.0
        for step, targets in enumerate(validation.targets.swapaxes(0, 1), start=context):
            rows = _advance(coordinates, weights, rows, applied[:, step - order : step])
            errors = coordinates.difference(rows[:, -1], targets)
            if validation.observed is not None:
                errors = errors * validation.observed[:, step - context]
            total += float(np.mean(errors**2))
        return total

    order, ridge = min(
        itertools.product(orders, RIDGES),
        key=lambda x: error(x[0], solve(x[0], x[1], gram, moments)),
    )
    if refit is not None:
        gram, moments = _moments(coordinates, jax.device_get(refit), orders[-1])
    weights = solve(order, ridge, gram, moments)
    return Linear(coordinates, Calibration.neutral(1, size), order, weights)  # type: ignore[arg-type]


def _rows(windows: Window) -> int:
    return windows.context.shape[1] - 1 + windows.targets.shape[1]


def _moments(coordinates: Coordinates, train: Steps, order: int) -> tuple[np.ndarray, np.ndarray]:
    starts = train.whole_starts(order, 1, MOST_ROWS)
    if train.open_ended and (known := starts < train.last[starts]).any():
        starts = starts[known]
    rows: Any = train.observations
    if train.origins is not None:
        # One regression serves all columns, so it takes the steps between complete rows, and a
        # slow sensor's change is that along the line between its readings.
        index = np.arange(len(rows))
        between = np.roll(train.origins == index, -1)[starts] & (starts < train.last[starts])
        starts = starts[between] if between.any() else starts
        rows = interpolated_observations(train)
    gram: Any = 0.0
    moments: Any = 0.0
    for part in np.array_split(starts, 1 + len(starts) // 8192):
        windows = train.window(part, order, 1)
        applied = coordinates.action_features(windows.actions, (len(part), order))
        inputs = _inputs(coordinates, windows.context, applied).astype(np.float64)
        changes = coordinates.difference(train.next_observations[part], rows[part])
        gram, moments = gram + inputs.T @ inputs, moments + inputs.T @ changes
    return gram / len(starts), moments / len(starts)


def _inputs(coordinates: Coordinates, rows: Any, applied: Any) -> Any:
    """A constant, the latest row and action, then each earlier one relative to it, latest first."""
    xp, latest = rows.__array_namespace__(), rows[..., -1, :]
    changes = coordinates.difference(rows[..., :-1, :], rows[..., -1:, :])
    earlier = xp.concatenate([changes, applied[..., :-1, :]], axis=-1)[..., ::-1, :]
    parts = [xp.ones_like(latest[..., :1]), coordinates.features(latest), applied[..., -1, :]]
    flat = earlier.reshape(*latest.shape[:-1], earlier.shape[-2] * earlier.shape[-1])
    return xp.concatenate([*parts, flat], axis=-1)


def _advance(coordinates: Coordinates, weights: Any, rows: Any, applied: Any) -> Any:
    xp = rows.__array_namespace__()
    # A high order cancels large terms, which a GPU's default reduced precision would not survive.
    with jax.default_matmul_precision("highest"):
        following = rows[..., -1, :] + _inputs(coordinates, rows, applied) @ weights
    following = coordinates.bounded(xp.clip(following, -FAR, FAR))
    return xp.concatenate([rows[..., 1:, :], following[..., None, :]], axis=-2)
