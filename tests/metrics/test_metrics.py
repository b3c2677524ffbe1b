import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import r2_score

from fmrl_jax import metrics


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_r2_matches_scikit_learn_and_leaves_out_constants(random):
    targets = random.normal(size=(50, 3))
    predictions = targets + random.normal(size=(50, 3))
    expected = r2_score(targets, predictions, multioutput="raw_values")
    np.testing.assert_allclose(metrics.r2(predictions, targets), expected)
    assert np.isnan(metrics.r2(predictions, np.full((50, 3), 0.1))).all()


@pytest.mark.parametrize("count", [2, 32])
def test_crps_matches_the_closed_form_for_any_number_of_samples(random, count):
    z = 0.7
    exact = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
    scores = metrics.crps(random.normal(size=(count, 50_000)), np.full(50_000, z))
    assert scores.mean() == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("count", [3, 32])
@pytest.mark.parametrize("draw", ["normal", "poisson"])
def test_a_calibrated_forecast_scores_as_one_with_few_samples_or_ties(random, count, draw):
    values = getattr(random, draw)(size=(count + 1, 40_000))
    pits = metrics.pit(values[1:], values[0])
    assert metrics.coverage(pits) == pytest.approx(0.9, abs=0.01)
    assert metrics.ece(pits) < metrics.ks(pits) < 0.01


def test_an_overconfident_forecast_has_the_distances_of_theory(random):
    truths = 2 * random.normal(size=10_000)
    pits = metrics.pit(random.normal(size=(400, 10_000)), truths)
    levels = np.arange(1, 100) / 100
    shares = stats.norm.cdf(stats.norm.ppf(levels) / 2)
    np.testing.assert_allclose(metrics.reliability(pits), shares, atol=0.015)
    assert metrics.ks(pits) == pytest.approx(stats.kstest(truths, "norm").statistic, abs=0.01)
    assert metrics.ece(pits) == pytest.approx(np.abs(shares - levels).mean(), abs=0.01)
    assert metrics.coverage(pits) == pytest.approx(shares[94] - shares[4], abs=0.015)


def test_metrics_give_the_same_under_jit(random):
    def all_of(samples, targets):
        pits = metrics.pit(samples, targets)
        return (
            metrics.r2(samples[0], targets),
            metrics.crps(samples, targets)[0],
            metrics.coverage(pits),
        )

    values = random.normal(size=(9, 20, 2))
    np.testing.assert_allclose(
        jax.jit(all_of)(values[1:], values[0]), all_of(values[1:], values[0]), atol=1e-5
    )
