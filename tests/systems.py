"""Small systems with known behaviour, for the tests to record."""

from functools import cache

import jax
import numpy as np
from flax import struct
from scipy.signal import lfilter

from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import MLP, Ensemble, calibrate
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.member import new_params

DT = 0.05


def spring(episodes=10, steps=60, *, noise=0.0, seed=0):
    """A driven, damped, stiffening spring: ``[episodes, steps (+ 1), ...]`` arrays."""
    random = np.random.default_rng(seed)
    actions = random.uniform(-1, 1, (episodes, steps, 1))
    states = np.zeros((episodes, steps + 1, 2))
    states[:, 0] = random.uniform(-1, 1, (episodes, 2))
    for step in range(steps):
        x, v = states[:, step].T
        v = v + DT * (4 * actions[:, step, 0] - 2 * x - 6 * x**3 - 0.2 * v)
        states[:, step + 1] = np.stack([x + DT * v, v], axis=1)
    seen = states + noise * random.normal(size=states.shape)
    return {
        "observations": seen[:, :-1],
        "next_observations": seen[:, 1:],
        "actions": actions,
        "rewards": -(states[:, :-1, 0] ** 2),
    }


def spring_table(episodes=10, steps=60, **options):
    """The same as named columns."""
    arrays = spring(episodes, steps, **options)
    return {
        "trial": np.repeat(np.arange(episodes), steps),
        "time": np.tile(np.arange(steps) * DT, episodes),
        "x": arrays["observations"][..., 0].ravel(),
        "v": arrays["observations"][..., 1].ravel(),
        "force": arrays["actions"].ravel(),
    }


def wheel(episodes=10, steps=60, seed=0):
    """An angle that keeps crossing ±π, pushed by one of three discrete torques."""
    random = np.random.default_rng(seed)
    choices = random.integers(0, 3, (episodes, steps))
    speeds = np.cumsum(0.05 * np.array([-1.0, 2.0, -1.0])[choices], axis=1)
    speeds = np.pad(speeds, ((0, 0), (1, 0)))[:, :-1] + random.uniform(-1, 1, (episodes, 1))
    angles = random.uniform(-3, 3, (episodes, 1)) + np.cumsum(0.3 * speeds, axis=1)
    return {
        "episode": np.repeat(np.arange(episodes), steps),
        "angle": ((angles + np.pi) % (2 * np.pi) - np.pi).ravel(),
        "speed": speeds.ravel(),
        "action": choices.ravel(),
    }


def write_csv(path, columns, separator=","):
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    lines = [list(columns), *(["" if cell != cell else str(cell) for cell in row] for row in rows)]
    path.write_text("".join(separator.join(line) + "\n" for line in lines))
    return path


def machine(rows=1500, *, delay=0, direct=0.0, bend=0.0, integrate=False, noise=0.01, seed=0):
    """The log of a resonant second-order machine, of which only the output ``y`` is measured.

    Its action ``u`` may act late, show at once, or saturate, and ``y`` may add up its response.
    """
    random = np.random.default_rng(seed)
    u = np.repeat(random.normal(size=rows // 5), 5)
    pushed = np.tanh(bend * u) / bend if bend else u
    y = lfilter([0] * (delay + 1) + [0.05], [1, -1.7, 0.75], pushed) + direct * u
    return {"y": (np.cumsum(y) if integrate else y) + noise * random.normal(size=rows), "u": u}


LAGS, GAINS = np.array([0.9, 0.7]), np.array([[0.2, 0.05], [-0.15, 0.0]])
"""Of ``Lags``. The columns of the gains are the action and the measured input."""


class Lags(struct.PyTreeNode):
    """A ``Dynamics`` of two first-order lags around a ``level``, with known matrices."""

    level: float = 0.0

    def start(self, key, observations, actions=None):
        return observations[-1] - self.level

    def step(self, key, state, action):
        state = LAGS * state + GAINS @ (action - self.level)
        return state, state + self.level, None


def lags_log(rows=600, *, noise=0.01, level=0.0):
    """Its columns are the observations y and z, the action u and the measured input d."""
    random = np.random.default_rng(0)
    applied = np.repeat(random.uniform(-1, 1, (rows // 10, 2)), 10, axis=0)
    paths = [
        lfilter([0, 1], [1, -lag], applied @ row) for lag, row in zip(LAGS, GAINS, strict=True)
    ]
    seen = np.array(paths) + noise * random.normal(size=(2, rows))
    return dict(zip("yzud", level + np.vstack([seen, applied.T]), strict=True))


def lags_data(**options):
    return load_trajectories(lags_log(**options), actions=["u"], inputs=["d"])


@cache
def lags_model():
    """The true equations, calibrated."""
    return calibrate(Lags(), jax.random.key(0), lags_data(), horizon=8, context=1)


def lags_ensemble(level=0.0, members=2, feedthrough=None):
    """The same equations as the weights of an ``MLP`` without hidden layers."""
    coordinates = Coordinates.fit(lags_data(level=level))
    observed, applied = coordinates.observations, coordinates.actions
    means = [x.offset.astype(float) + x.remainder - level for x in (observed, applied)]
    direct = [] if feedthrough is None else [feedthrough * applied.scale]
    kernel = np.hstack([np.diag(LAGS - 1) * observed.scale, GAINS * applied.scale, *direct]).T
    bias = (LAGS - 1) * means[0] + (GAINS + (feedthrough if direct else 0)) @ means[1]
    unit = observed.scale * coordinates.step_scale
    # The head sees the inputs twice.
    head = {"kernel": np.vstack([kernel, 0 * kernel]) / unit, "bias": bias / unit}
    head = {name: np.stack([x] * members, dtype=np.float32) for name, x in head.items()}
    noise = np.full((1, 2), 0.02, np.float32)
    return Ensemble(
        coordinates.replace(feedthrough=bool(direct)),
        Calibration(0 * noise, noise, 0 * noise),
        MLP(hidden=()),
        {"transition": {"layers": {"head": head}}},
    )


def untrained(network, data, members=2):
    """An ensemble whose weights are all small random numbers."""
    coordinates, random = Coordinates.fit(data), np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: new_params(jax.random.key(0), network, coordinates))
    params = jax.tree.map(
        lambda x: 0.1 * random.normal(size=(members, *x.shape)).astype(np.float32), shapes
    )
    return Ensemble(coordinates, Calibration.neutral(1, coordinates.size), network, params)
