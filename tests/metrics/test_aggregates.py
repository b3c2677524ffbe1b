import numpy as np
import pytest
from scipy import stats

from fmrl_jax import InputError, metrics


def drawn(runs, tasks, seed=0):
    """Tasks that lie far apart, so that a bootstrap across them would be far wider."""
    return np.random.default_rng(seed).normal(size=(runs, tasks)) + 3 * np.arange(tasks)


def scipy_interval(columns, statistic):
    found = stats.bootstrap(columns, statistic, n_resamples=4000, method="percentile", rng=1)
    return found.confidence_interval


def test_references_become_zero_and_one_also_for_an_error():
    scores = {"return": [10, 30, 50], "error": [4.0, 1.0]}
    found = metrics.normalise_scores(scores, {"error": (4, 2), "return": (10, 30), "more": (0, 1)})
    np.testing.assert_equal(found, {"return": [0, 1, 2], "error": [0, 1.5]})
    np.testing.assert_equal(
        metrics.normalise_scores([[1, 30]], [[0, 10], [2, 20]]), {"0": [0.5], "1": [2]}
    )


@pytest.mark.parametrize(("runs", "tasks"), [(10, 4), (5, 3), (7, 1)])
def test_the_iqm_and_its_stratified_interval_are_scipy_s(runs, tasks):
    scores = drawn(runs, tasks)
    value, *interval = metrics.iqm(scores, resamples=4000)
    assert value == pytest.approx(stats.trim_mean(scores.ravel(), 0.25))
    theirs = scipy_interval(
        scores.T, lambda *x, axis: stats.trim_mean(np.concatenate(x, axis), 0.25, axis)
    )
    assert interval == pytest.approx(theirs, abs=0.05)


def test_a_task_with_more_runs_weighs_no_more():
    few, many = {"a": [0.0, 1.0], "b": [2.0, 7.0]}, {"a": [0.0, 1.0] * 3, "b": [2.0, 7.0]}
    assert metrics.iqm(many).value == pytest.approx(1.5) == metrics.iqm(few).value
    assert metrics.performance_profile(many, [1.5]).value == pytest.approx([0.5])


def test_the_profile_of_one_task_has_the_binomial_s_interval():
    value, lower, upper = metrics.performance_profile({"a": range(40)}, [-1, 9, 29.5, 39])
    assert value == pytest.approx([1, 0.75, 0.25, 0])
    ends = stats.binom.ppf([[0.025], [0.975]], 40, [1, 0.75, 0.25, 1e-12]) / 40
    np.testing.assert_allclose([lower, upper], ends, atol=1.01 / 40)


def test_the_probability_of_improvement_is_the_mean_of_mann_and_whitney_s_statistics():
    ours, theirs = np.round(drawn(8, 3) + 0.5), np.round(drawn(6, 3, seed=1))

    def statistic(*columns, axis=-1):
        pairs = zip(columns[:3], columns[3:], strict=True)
        found = [stats.mannwhitneyu(x, y, axis=axis, method="asymptotic")[0] for x, y in pairs]
        return np.mean(found, axis=0) / 48

    value, *interval = metrics.probability_of_improvement(ours, theirs, resamples=4000)
    assert value == pytest.approx(statistic(*ours.T, *theirs.T))
    assert interval == pytest.approx(scipy_interval([*ours.T, *theirs.T], statistic), abs=0.015)
    by_name = {"2": theirs[:, 2], "0": theirs[:, 0], "1": theirs[:, 1]}
    assert metrics.probability_of_improvement(by_name, ours).value == pytest.approx(1 - value)


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: metrics.iqm([1.0, 2.0]), "a column for each"),
        (lambda: metrics.iqm([[1.0], [1.0, 2.0]]), "a column for each"),
        (lambda: metrics.iqm({"a": []}), "a list of numbers"),
        (lambda: metrics.iqm({"a": [1.0, np.nan]}), "for a that is not finite"),
        (lambda: metrics.iqm({"a": [1.0]}, level=95.0), "between 0 and 1"),
        (lambda: metrics.iqm({"a": [1.0]}, resamples=0), "at least one"),
        (lambda: metrics.normalise_scores({"a": [1.0]}, {"b": (0, 1)}), "low score for a"),
        (lambda: metrics.normalise_scores({"a": [1.0]}, {"a": (1, 1)}), "another high"),
        (lambda: metrics.probability_of_improvement({"a": [1]}, {"b": [1]}), "Only one"),
    ],
)
def test_bad_input_is_refused(call, phrase):
    with pytest.raises(InputError, match=phrase):
        call()
