import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax.dynamics.calibration import Calibration, stretch_needed

WINDOWS, HORIZON = 4000, 6


def test_noise_grows_with_the_errors_and_keeps_their_memory():
    random = np.random.default_rng(0)
    lasting, fresh = random.normal(size=(WINDOWS, 1)), random.normal(size=(WINDOWS, HORIZON))
    growth = np.arange(1.0, HORIZON + 1)
    errors = np.stack([lasting * growth, fresh], axis=-1)
    calibration = Calibration.fit(errors, np.zeros_like(errors))
    samples = np.asarray(calibration.apply(jax.random.key(0), jnp.zeros((WINDOWS, HORIZON + 1, 2))))
    np.testing.assert_allclose(samples[..., 0].std(axis=0), [*growth, HORIZON], rtol=0.06)
    assert np.corrcoef(samples[:, 0, 0], samples[:, -1, 0])[0, 1] > 0.99
    assert abs(np.corrcoef(samples[:, 0, 1], samples[:, 1, 1])[0, 1]) < 0.08


def test_the_model_s_own_spread_counts_only_where_it_foretells_the_error():
    random = np.random.default_rng(0)
    spreads = np.exp(random.normal(size=(WINDOWS, HORIZON, 2)))
    errors = random.normal(size=spreads.shape) * np.where([True, False], spreads, 1)
    calibration = Calibration.fit(errors, spreads**2)
    assert (calibration.spread[:, 0] > 0.7).all()
    assert (calibration.spread[:, 1] < 0.25).all()


def test_members_that_agree_by_chance_are_not_blown_up():
    errors = np.random.default_rng(0).normal(size=(WINDOWS, 1, 1)).repeat(HORIZON, axis=1)
    calibration = Calibration.fit(errors, np.full_like(errors, 1e-6))
    assert calibration.spread.max() <= 10.001
    np.testing.assert_allclose(calibration.noise, 1, rtol=0.05)


def test_widening_reaches_the_level_under_heavy_tails():
    random = np.random.default_rng(0)
    errors = random.standard_t(2, (2 * WINDOWS, 1, 1))
    stretches = stretch_needed(errors[:WINDOWS], random.normal(size=(WINDOWS, 32, 1, 1)))
    ones = jnp.ones((1, 1))
    noise = Calibration(spread=0 * ones, noise=ones, lasting=0 * ones).widened(stretches).noise
    assert np.mean(np.abs(errors[WINDOWS:]) < 1.645 * noise) == pytest.approx(0.9, abs=0.015)
