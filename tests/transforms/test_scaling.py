import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from fmrl_jax.transforms.scaling import Scaler

SIGNAL = np.random.default_rng(0).normal(size=(200, 3))


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e6))
def test_matches_scikit_learn_on_any_level_and_scale(level, scale):
    values = level + scale * SIGNAL
    scaler = Scaler.fit(values)
    standard = scaler.transform(values)
    np.testing.assert_allclose(standard, StandardScaler().fit_transform(values), atol=1e-4)
    np.testing.assert_allclose(scaler.inverse(standard), values, rtol=0, atol=1e-4 * scale)


def test_a_constant_column_is_zero_inside_and_itself_outside():
    scaler = Scaler.fit(np.full((7, 1), 0.1))
    assert scaler.transform(np.array([5.0])) == 0
    np.testing.assert_allclose(scaler.inverse(np.array([3.0])), 0.1, rtol=1e-13)


def test_traced_values_agree_with_the_host():
    scaler = Scaler.fit(3 + SIGNAL)
    np.testing.assert_allclose(
        jax.jit(Scaler.transform)(scaler, SIGNAL), scaler.transform(SIGNAL), atol=1e-5
    )
