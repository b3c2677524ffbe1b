import numpy as np
import pytest

from fmrl_jax.data import load_trajectories
from fmrl_jax.data.overlap import fingerprints, recognised_rows, repeated_share


def share(first, second):
    return repeated_share(*(load_trajectories({"x": x, "y": -x}) for x in (first, second)))


def test_counts_shared_runs_and_not_shared_values_or_rest():
    random = np.random.default_rng(0)
    values = random.permutation(200).astype(float)
    assert share(values[50:80], values) == 1
    assert share(values[100:], values[:150]) == pytest.approx(41 / 91)
    assert share(random.permutation(values), values) == 0
    assert share(np.zeros(50), np.zeros(50)) == 0
    assert share(values[:5], values) == 0
    assert share(np.arange(50) % 2, np.arange(50) % 2) == 0


def test_a_coarse_sensor_s_log_is_recognised_and_another_day_s_is_not():
    random, wave = np.random.default_rng(0), 20 + 2 * np.sin(np.arange(2000) / 100)
    today, tomorrow = (
        load_trajectories({"x": np.round(wave + random.normal(0, 0.02, 2000), 1)}) for _ in range(2)
    )
    assert recognised_rows(today, fingerprints(today)).mean() > 0.9
    assert recognised_rows(tomorrow, fingerprints(today)).mean() < 0.05
