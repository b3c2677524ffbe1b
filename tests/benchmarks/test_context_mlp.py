import jax
import numpy as np
import pytest

from benchmarks.papers.context_mlp import ContextMlp
from tests.systems import spring


@pytest.mark.slow
@pytest.mark.long
def test_the_thesis_s_mlp_learns_a_spring_from_its_context():
    arrays = spring(1, 305)
    rows, actions = arrays["observations"][0], arrays["actions"][0, :-1]
    found = ContextMlp().forecast(jax.random.key(0), rows[:300], actions, horizon=5)
    assert np.mean((found.mean - rows[300:]) ** 2) < np.mean((rows[299] - rows[300:]) ** 2) / 5
