import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmrl_jax import InputError
from fmrl_jax.imitation import instability, stability_margin, uncertainty
from fmrl_jax.transforms import (
    harmonic_basis,
    harmonic_transform,
    random_shift,
    remove_frequency,
    stable_basis_noise,
)

KEYS = jax.random.split(jax.random.key(0), 300)
RANDOM = np.random.default_rng(0)


def by_fourier(image, frequency, mask):
    down, across = (np.minimum(np.arange(n), n - np.arange(n)) for n in image.shape[-2:])
    paired = (np.minimum if mask == "corners" else np.maximum).outer(down, across)
    return np.fft.ifft2(np.fft.fft2(image) * (paired != frequency)).real


@pytest.mark.parametrize("mask", ["corners", "band"])
@pytest.mark.parametrize("shape", [(4, 84, 84), (7, 10), (2, 3, 12, 5)])
def test_every_frequency_goes_as_in_a_fourier_transform(shape, mask):
    image, frequencies = RANDOM.random(shape), np.arange(max(shape[-2:]) // 2 + 2)
    found = jax.jit(jax.vmap(lambda x: remove_frequency(image, x, mask)))(frequencies)
    np.testing.assert_allclose(found, [by_fourier(image, x, mask) for x in frequencies], atol=1e-5)


@pytest.mark.parametrize(("mask", "highest"), [("corners", 3), ("band", 5)])
def test_the_draws_cover_all_frequencies_but_zero_and_a_stack_shares_one(mask, highest):
    image = RANDOM.integers(0, 256, (3, 6, 10), np.uint8)
    found = jax.vmap(lambda key: harmonic_transform(key, image, mask))(KEYS)
    wanted = np.stack([by_fourier(image, x, mask) for x in range(7)])
    errors = np.abs(found[:, None] - wanted).max(axis=(2, 3, 4))
    assert errors.min(axis=1).max() < 255e-5
    assert set(errors.argmin(axis=1).tolist()) == set(range(1, highest + 1))
    with pytest.raises(InputError, match="'corners' or 'band'"):
        harmonic_transform(KEYS[0], image, "ring")


def test_a_shift_moves_the_whole_stack_by_up_to_a_twentieth():
    image = np.zeros((2, 40, 50), np.uint8)
    image[:, 20, 20] = 9
    _, _, rows, columns = np.nonzero(jax.vmap(random_shift, (0, None))(KEYS, image))
    assert (rows[::2] == rows[1::2]).all()
    moves = set(zip(rows.tolist(), columns.tolist(), strict=True))
    assert moves == {(i, j) for i in range(18, 23) for j in range(18, 23)}


@given(st.integers(0, 10**6))
def test_the_noise_s_variance_is_the_uncertainty(seed):
    random = np.random.default_rng(seed)
    (features, weights), basis = (
        random.normal(size=(2, 5)),
        np.linalg.qr(random.normal(size=(5, 5)))[0],
    )
    values = jax.vmap(stable_basis_noise, (0, None, None))(KEYS, features, basis) @ weights
    outcomes = np.unique(values)
    assert len(outcomes) == 5
    assert outcomes.var() == pytest.approx(float(uncertainty(features, weights, basis)), rel=1e-3)
    assert outcomes.mean() == pytest.approx(0.8 * features @ weights, abs=1e-5)


def test_within_the_margin_no_draw_changes_the_best_action():
    basis, (states, slopes) = harmonic_basis(8), RANDOM.normal(size=(2, 400, 8))
    np.testing.assert_allclose(basis @ basis.T, np.eye(8), atol=1e-6)

    def values(state):
        return 2 + jax.numpy.tanh(slopes[:3] @ state / 3)

    def check(state):
        noisy = jax.vmap(harmonic_transform, (0, None))(KEYS[:60], state)
        kept = (jax.vmap(values)(noisy).argmax(axis=1) == values(state).argmax()).all()
        return instability(values, state, basis) < stability_margin(values(state), 8), kept

    stable, kept = map(np.asarray, jax.vmap(check)(states))
    assert 10 < stable.sum() < kept.sum() < 400
    assert kept[stable].all()
    assert stability_margin(np.array([1.0, 4.0, 2.0]), 4) == (3 / 4 * 4 - 5 / 4 * 2) / 2
