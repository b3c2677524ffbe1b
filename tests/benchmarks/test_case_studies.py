import numpy as np
import pytest

from benchmarks.papers.case_studies import STATES, best_slope


@pytest.mark.parametrize("theta", [-0.6, 0.8])
def test_the_search_finds_the_closed_forms(theta):
    noise = 0.2 * np.random.default_rng(0).normal(size=(2, len(STATES)))
    targets = np.stack([theta * STATES, theta**2 * STATES]) + noise
    first, second = noise @ STATES / (STATES @ STATES)
    sign = np.sign(theta)
    assert best_slope(STATES, targets, 1.0, sign) == pytest.approx(theta + first, abs=1e-3)
    assert best_slope(STATES, targets, 0.0, sign) == pytest.approx(
        sign * np.sqrt(theta**2 + second), abs=1e-3
    )
