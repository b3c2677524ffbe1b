import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition

from fmrl_jax import InputError
from fmrl_jax.transforms import ICA, PCA

FIT = {kind: jax.jit(kind.fit) for kind in (PCA, ICA)}


def mixed(seed=0, rows=600):
    random = np.random.default_rng(seed)
    sources = np.stack(
        [random.laplace(size=rows), random.uniform(-1, 1, rows), np.sign(np.sin(np.arange(rows)))]
    )
    return sources.T, sources.T @ random.normal(size=(3, 5)) + random.normal(size=5)


def test_pca_is_scikit_learn_s():
    random = np.random.default_rng(0)
    rows = random.normal(size=(200, 6)) @ random.normal(size=(6, 6)) + 3
    ours, theirs = PCA.fit(rows, 4), decomposition.PCA(4).fit(rows)
    np.testing.assert_allclose(ours.transform(rows), theirs.transform(rows), atol=1e-3)
    np.testing.assert_allclose(ours.variances, theirs.explained_variance_, rtol=1e-4)
    restored = theirs.inverse_transform(theirs.transform(rows))
    np.testing.assert_allclose(ours.inverse(ours.transform(rows)), restored, atol=1e-3)


@pytest.mark.parametrize("kind", [PCA, ICA])
def test_a_small_signal_on_a_large_level_comes_back(kind):
    rows = 1e6 + 0.1 * mixed()[1]
    fitted = kind.fit(rows, 3)
    np.testing.assert_allclose(fitted.inverse(fitted.transform(rows)), rows, rtol=0, atol=1e-4)


def test_ica_finds_the_sources_that_scikit_learn_finds():
    sources, rows = mixed()
    ica = ICA.fit(rows, 3)
    found = np.asarray(ica.transform(rows))
    theirs = decomposition.FastICA(3, random_state=0, tol=1e-6).fit_transform(rows)
    assert ica.converged
    np.testing.assert_allclose(np.cov(found.T, bias=True), np.eye(3), atol=1e-3)
    for other, least in ((theirs, 0.9999), (sources, 0.99)):
        assert (np.abs(np.corrcoef(found.T, other.T)[:3, 3:]).max(axis=0) > least).all()


@pytest.mark.parametrize("kind", [PCA, ICA])
@given(rank=st.integers(0, 5), rows=st.sampled_from([3, 40]), seed=st.integers(0, 99))
def test_data_of_any_rank_comes_back_whole(kind, rank, rows, seed):
    random = np.random.default_rng(seed)
    values = random.laplace(size=(rows, rank)) @ random.normal(size=(rank, 5)) + np.arange(5)
    fitted = FIT[kind](values)
    components = np.asarray(fitted.transform(values))
    np.testing.assert_allclose(fitted.inverse(components), values, atol=1e-3)
    assert components.any(axis=0).sum() == min(rank, rows - 1)


@pytest.mark.parametrize("kind", [PCA, ICA])
def test_a_batch_is_fitted_one_by_one(kind):
    batch = np.stack([mixed(seed)[1] for seed in range(3)])
    encode = lambda rows: kind.fit(rows, 3).transform(rows)  # noqa: E731
    np.testing.assert_allclose(jax.jit(jax.vmap(encode))(batch)[2], encode(batch[2]), atol=1e-2)
    with pytest.raises(InputError, match="from 1 to 5"):
        kind.fit(batch[0], 6)
