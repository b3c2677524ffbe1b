"""Linear state-space models by subspace identification (Van Overschee and De Moor 1994).

All of it runs on the host in float64: it takes a few least-squares solves, and no compiling.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

MOST_ROWS = 10_000
LAGS = 16
SIMULATED_STEPS = 128
SLOWEST_POLE = 1 - 1e-4


@dataclass(frozen=True)
class Signals:
    """Transitions end to end. Row t holds what drives step t, and what is measured after it."""

    driving: Float[np.ndarray, "steps act"]
    """The actions that move the state."""
    direct: Float[np.ndarray, "steps direct"]
    """The actions that show in the output at once. There are none without feedthrough."""
    outputs: Float[np.ndarray, "steps obs"]
    first: Int[np.ndarray, " steps"]
    last: Int[np.ndarray, " steps"]
    """The ends of each transition's unbroken stretch."""

    @property
    def longest(self) -> int:
        """The steps of the longest stretch."""
        return int((self.last - self.first).max()) + 1

    def starts(self, before: int, after: int, limit: int = MOST_ROWS) -> np.ndarray:
        """Transitions that have ``before`` others behind them and begin ``after`` in a row."""
        index = np.arange(len(self.first))
        found = index[(index - self.first >= before) & (self.last - index >= after - 1)]
        return found[np.linspace(0, len(found) - 1, min(limit, len(found))).astype(int)]


@dataclass(frozen=True)
class LinearModel:
    """``x' = [x, u, 1] @ transition`` and ``y = [x', direct, 1] @ output``."""

    transition: np.ndarray
    output: np.ndarray
    gain: np.ndarray
    """``[obs, order]``: the Kalman gain, by which an output's error corrects the state."""
    guess: np.ndarray
    """``[obs + 1, order]``: the state that one output alone suggests."""

    @property
    def time_constant(self) -> float:
        """That of the slowest mode, in steps."""
        return float(-1 / np.log(max(_radius(self.transition[: self.gain.shape[1]]), 1e-9)))

    def error(self, signals: Signals, steps: int = SIMULATED_STEPS) -> float:
        """The mean squared error of simulations, each from a state filtered out of earlier rows."""
        past = max(min(2 * LAGS, signals.longest // 4), 1)
        horizon = min(steps, (signals.longest - past + 1) // 2)
        starts, total = signals.starts(past, horizon, 48), 0.0
        state = with_ones(signals.outputs[starts - past]) @ self.guess
        for offset in range(1 - past, horizon):
            rows = starts + offset
            state = with_ones(state, signals.driving[rows]) @ self.transition
            errors = signals.outputs[rows] - with_ones(state, signals.direct[rows]) @ self.output
            if offset < 0:
                state = state + errors @ self.gain
            else:
                total += np.vdot(errors, errors) / (errors.size * horizon)
        return float(total)


def identify(signals: Signals, orders: Sequence[int]) -> list[LinearModel]:
    """A stable model of each order. ``usable_lags`` must be above zero.

    The method has variants that each fail on some data: how far it looks, and how it weighs the
    future. Of those, this takes the one whose simulation follows the signals best.
    """
    longest, found = usable_lags(signals), []
    for lags in {longest, -(-longest // 3)}:
        for starts, states, following in _states(signals, lags, max(orders)):
            found.append([_model(signals, starts, states[:, :n], following[:, :n]) for n in orders])
    return [
        min(models, key=lambda model: model.error(signals)) for models in zip(*found, strict=True)
    ]


def usable_lags(signals: Signals) -> int:
    """How many steps identification can look each way: fewer in short or few stretches."""
    width = signals.outputs.shape[1] + 2 * signals.driving.shape[1]
    return min(LAGS, (signals.longest - 1) // 4, len(signals.first) // (8 * width))


def _states(signals: Signals, lags: int, order: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Some transitions, with the states before and after each, by MOESP's weights and N4SID's."""
    starts = signals.starts(lags, lags + 1)
    past, later = (
        lagged(rows, range(-lags, 0), signals.outputs, signals.driving)
        for rows in (starts, starts + 1)
    )
    ahead = lagged(starts, range(lags), signals.driving)
    inputs = with_ones(ahead, signals.direct[starts + lags - 1])
    # What the past says of the future, apart from what the future's own actions say.
    apart = past - inputs @ regress(inputs, past)
    foretold = regress(apart, lagged(starts, range(lags), signals.outputs))
    for weighed in (apart @ foretold, (past - past.mean(axis=0)) @ foretold):
        directions = foretold @ np.linalg.eigh(weighed.T @ weighed)[1][:, ::-1][:, :order]
        # An order beyond what the lags can show gets variables that nothing moves.
        directions = np.pad(directions, ((0, 0), (0, order - directions.shape[1])))
        yield starts, past @ directions, later @ directions


def _model(
    signals: Signals, starts: np.ndarray, states: np.ndarray, following: np.ndarray
) -> LinearModel:
    order, mean = states.shape[1], states.mean(axis=0)
    # Uncorrelated variables of deviation 1, in which later training is well conditioned.
    _, triangle = np.linalg.qr(np.vstack([states - mean, 1e-6 * np.eye(order)]))
    whiten = np.linalg.inv(triangle) * np.sqrt(len(states))
    states, following = (states - mean) @ whiten, (following - mean) @ whiten
    driving, direct, outputs = (
        x[starts] for x in (signals.driving, signals.direct, signals.outputs)
    )
    transition = regress(with_ones(states, driving), following)
    transition[:order] = _stable(transition[:order])
    transition[order:] = regress(with_ones(driving), following - states @ transition[:order])
    output = regress(with_ones(following, direct), outputs)
    predicted = with_ones(states, driving) @ transition
    gain = regress(outputs - with_ones(predicted, direct) @ output, following - predicted)
    while _radius(transition[:order] @ (np.eye(order) - output[:order] @ gain)) >= 1:
        gain /= 2
    return LinearModel(transition, output, gain, regress(with_ones(outputs), following))


def _stable(matrix: np.ndarray) -> np.ndarray:
    """The matrix with its growing modes reflected into the unit circle."""
    if _radius(matrix) <= SLOWEST_POLE:
        return matrix
    poles, modes = np.linalg.eig(matrix)
    sizes = np.maximum(np.abs(poles), 1e-12)
    poles = poles * np.minimum(np.minimum(sizes, 1 / sizes), SLOWEST_POLE) / sizes
    moved = ((modes * poles) @ np.linalg.pinv(modes)).real
    return moved * min(1, SLOWEST_POLE / max(_radius(moved), 1e-12))


def _radius(matrix: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvals(matrix)).max())


def regress(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Least squares, with just enough ridge for columns that repeat each other."""
    gram = inputs.T @ inputs
    ridge = 1e-11 * np.trace(gram) / max(len(gram), 1) + 1e-30
    return np.linalg.solve(gram + ridge * np.eye(len(gram)), inputs.T @ targets)


def lagged(rows: np.ndarray, offsets: range, *columns: np.ndarray) -> np.ndarray:
    """For each row, the values of the columns at these offsets from it, side by side."""
    places = rows[:, None] + np.array(offsets, int)
    return np.hstack([x[places].reshape(len(rows), len(offsets) * x.shape[1]) for x in columns])


def with_ones(*columns: np.ndarray) -> np.ndarray:
    return np.hstack([*columns, np.ones((len(columns[0]), 1))])
