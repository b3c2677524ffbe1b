"""Two plants as equations, with a noisy log of each and a script of what happens to its loop.

The equations take their ``exp``, so that JAX and CasADi can both run them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Values = Any
"""Numbers in a list or an array, of NumPy, JAX or CasADi."""
ROWS, SEGMENT = 5000, 100


@dataclass(frozen=True, kw_only=True)
class Plant:
    """``step`` takes a state, the actions, the measured inputs, the loads and ``exp``."""

    step: Callable[[Values, Values, Values, Values, Callable[[Any], Any]], list[Any]]
    observe: Callable[[Values], list[Any]]
    guess: tuple[float, ...]
    """A state from which it comes to rest."""
    dt: float
    observations: tuple[str, ...]
    tracked: tuple[str, ...]
    actions: dict[str, tuple[float, float, float]]
    """Each one's least and greatest value, and its rate limit."""
    inputs: dict[str, float]
    """Each one's usual deviation from zero."""
    loads: tuple[float, ...]
    """The size of a step in each unmeasured load."""
    noise: tuple[float, ...]
    hold: int
    """An action of the log is held for up to so many rows."""

    @property
    def limits(self) -> np.ndarray:
        return np.array(list(self.actions.values())).T

    @property
    def middle(self) -> np.ndarray:
        return self.limits[:2].mean(axis=0)

    @property
    def places(self) -> list[int]:
        return [self.observations.index(name) for name in self.tracked]

    def rest(self, action: Values, inputs: Values | None = None) -> list[float]:
        """The state after long under this action."""
        state, measured = list(self.guess), [0.0] * len(self.inputs) if inputs is None else inputs
        for _ in range(600):
            state = self.step(state, action, measured, [0.0] * len(self.loads), np.exp)
        return state

    def log(self, seed: int) -> dict[str, np.ndarray]:
        """Held random actions in open loop, under inputs that wander and with no load."""
        random, (low, high, _) = np.random.default_rng(seed), self.limits

        def held(low: float, high: float, longest: int) -> np.ndarray:
            lengths = random.integers(1, longest + 1, ROWS)
            return np.repeat(random.uniform(low, high, ROWS), lengths)[:ROWS]

        actions = [held(*ends, self.hold) for ends in zip(low, high, strict=True)]
        inputs = [held(-1.5 * size, 1.5 * size, 3 * self.hold) for size in self.inputs.values()]
        state, rows = self.rest(self.middle), []
        for row in np.array(actions + inputs).T:
            rows.append(self.observe(state))
            action, measured = np.split(row, [len(low)])
            state = self.step(state, action, measured, [0.0] * len(self.loads), np.exp)
        seen = np.array(rows) + self.noise * random.normal(size=(ROWS, len(self.noise)))
        names = ["time", *self.observations, *self.actions, *self.inputs]
        return dict(
            zip(names, [self.dt * np.arange(ROWS), *seen.T, *actions, *inputs], strict=True)
        )

    def scale(self, seed: int) -> np.ndarray:
        """The deviation of each tracked column in the log, by which errors are measured."""
        log = self.log(seed)
        return np.array([log[name].std() for name in self.tracked])

    def script(self, seed: int) -> dict[str, np.ndarray]:
        """Four steps of the set points, and a step of the loads and of the inputs, there and back.

        Every set point is where some action within the middle half of its range would hold it.
        """
        random, (low, high, _) = np.random.default_rng(seed), self.limits
        levels = [self.middle + (high - low) / 4 * random.uniform(-1, 1, len(low)) for _ in "abc"]
        points = [np.array(self.observe(self.rest(x)))[self.places] for x in [self.middle, *levels]]
        order = [1, 2, 3, 0, 0, 0] + [0, 0] * bool(self.inputs)
        lengths = [10] + [SEGMENT] * len(order)
        segment = np.repeat(np.arange(-1, len(order)), lengths)[:, None]
        return {
            "reference": np.repeat([points[place] for place in [0, *order]], lengths, axis=0),
            "inputs": (segment == 6) * np.array(list(self.inputs.values())),
            "load": (segment == 4) * np.array(self.loads),
            "noise": self.noise * random.normal(size=(len(segment), len(self.noise))),
        }


def runge_kutta(
    slopes: Callable[[Values], Values], state: Values, dt: float, parts: int
) -> list[Any]:
    def moved(rates: Values, share: float) -> list[Any]:
        return [x + share * dt / parts * rate for x, rate in zip(state, rates, strict=True)]

    for _ in range(parts):
        first = slopes(state)
        second = slopes(moved(first, 0.5))
        third = slopes(moved(second, 0.5))
        all_four = zip(first, second, third, slopes(moved(third, 1)), strict=True)
        state = moved([(a + 2 * b + 2 * c + d) / 6 for a, b, c, d in all_four], 1)
    return list(state)


def _reactor(state: Values, actions: Values, _: Values, loads: Values, exp: Any) -> list[Any]:
    """The constants are those of Morningred, Paden, Seborg and Mellichamp (1992), in minutes. The
    load is a change in the temperature of the feed."""

    def slopes(state: Values) -> Values:
        (concentration, temperature), coolant = state, actions[0]
        reaction = 7.2e10 * exp(-1e4 / temperature) * concentration
        cooling = 0.01 * coolant * (1 - exp(-700 / coolant)) * (temperature - 350)
        warming = 350 + loads[0] - temperature + 200 * reaction
        return [1 - concentration - reaction, warming - cooling]

    return runge_kutta(slopes, state, 0.1, 4)


_PATHS = (
    # The gain, the time constant, and the source: which action or input, and how many steps ago.
    *((12.8, 16.7, 0, 1), (-18.9, 21.0, 1, 3), (3.8, 14.9, 2, 8)),
    *((6.6, 10.9, 0, 7), (-19.4, 14.4, 1, 3), (4.9, 13.2, 2, 3)),
)
_LINES = (7, 3, 8)


def _column(state: Values, actions: Values, inputs: Values, loads: Values, _: Any) -> list[Any]:
    """Wood and Berry's (1973) distillation column, with its dead times in whole minutes. The state
    is the six lags and then the three delay lines. The loads add to the reflux and the steam."""
    newest = [actions[0] + loads[0], actions[1] + loads[1], inputs[0]]
    ends = 6 + np.cumsum([0, *_LINES])
    lines = [[x, *(state[i] for i in range(a, b))] for x, a, b in zip(newest, ends, ends[1:])]  # noqa: B905
    lags = [
        state[index] + float(1 - np.exp(-1 / lag)) * (gain * lines[source][age] - state[index])
        for index, (gain, lag, source, age) in enumerate(_PATHS)
    ]
    return lags + [value for line in lines for value in line[:-1]]


PLANTS = {
    "reactor": Plant(
        step=_reactor,
        observe=lambda state: [state[0], state[1]],
        guess=(0.09, 441.0),
        dt=6.0,
        observations=("concentration", "temperature"),
        tracked=("concentration",),
        actions={"coolant": (88.0, 108.0, 3.0)},
        inputs={},
        loads=(2.0,),
        noise=(5e-4, 0.1),
        hold=30,
    ),
    "column": Plant(
        step=_column,
        observe=lambda state: [sum(state[i] for i in rows) for rows in ((0, 1, 2), (3, 4, 5))],
        guess=(0.0,) * (6 + sum(_LINES)),
        dt=60.0,
        observations=("top", "bottom"),
        tracked=("top", "bottom"),
        actions={"reflux": (-0.3, 0.3, 0.1), "steam": (-0.3, 0.3, 0.1)},
        inputs={"feed": 0.3},
        loads=(0.06, -0.03),
        noise=(0.05, 0.05),
        hold=40,
    ),
}
