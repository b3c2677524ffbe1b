"""Small systems with known behaviour, for the tests to record."""

import numpy as np
from scipy.signal import lfilter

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
