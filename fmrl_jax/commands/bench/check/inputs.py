"""The files that the check's jobs read. They are made here, and the same on every machine."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fmrl_jax.runs.files import csv_text, write_text

EPISODES, STEPS = 10, 60


def _swings(path: Path) -> None:
    """The pendulum under a noisy controller that damps it."""
    random = np.random.default_rng(0)
    angle, speed = random.uniform(-1, 1, (2, EPISODES)) * [[np.pi], [1]]
    observations, actions, rewards = [], [], []
    for _ in range(STEPS + 1):
        torque = np.clip(random.normal(-0.3 * speed, 0.5), -2, 2)
        observations.append(np.stack([np.cos(angle), np.sin(angle), speed], axis=1))
        actions.append(torque[:, None])
        rewards.append(np.cos(angle) - 1 - 0.1 * speed**2)
        speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
        angle = angle + 0.05 * speed
    np.savez(
        path,
        observations=np.stack(observations, axis=1),
        actions=np.stack(actions[:-1], axis=1),
        rewards=np.stack(rewards[:-1], axis=1),
    )


def _table(path: Path) -> None:
    """Two noisy waves, and a third column that follows from them."""
    random, steps = np.random.default_rng(0), np.arange(600)
    a, b, c = 0.2 * random.normal(size=(3, len(steps)))
    a, b = a + np.sin(steps / 3), b + np.cos(steps / 7)
    write_text(path, csv_text(["a", "b", "c"], np.stack([a, b, c + a * b], axis=1).tolist()))


def _sums(path: Path) -> None:
    examples = ({"prompt": f"{a}+{b}=", "answer": f"{a + b}"} for a in range(6) for b in range(6))
    write_text(path, "".join(json.dumps(example) + "\n" for example in examples))


def _language_model(path: Path) -> None:
    from fmrl_jax.pretrained.random_models import save_language_model

    save_language_model(path)


def _series_model(path: Path) -> None:
    from fmrl_jax.pretrained.random_models import save_series_model

    save_series_model(path)


INPUTS: dict[str, Callable[[Path], None]] = {
    "swings.npz": _swings,
    "table.csv": _table,
    "sums.jsonl": _sums,
    "tiny-llama": _language_model,
    "tiny-chronos": _series_model,
}
"""By the name under which a command asks for each."""
