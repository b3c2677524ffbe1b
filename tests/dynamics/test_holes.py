"""An empty cell counts in no loss, calibration or score."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import r2_score

from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import MLP, EnsembleLearner, TrainingData, score
from fmrl_jax.dynamics.baselines import fit_linear
from fmrl_jax.dynamics.batch_loss import batch_loss
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.member import Member, bind, new_params
from fmrl_jax.incontext import Persistence, compare_models
from tests.systems import spring_table

KEY = jax.random.key(0)


def with_holes(table, share=0.1):
    """The first row stays, as nothing before it could fill it."""
    random = np.random.default_rng(1)
    gone = (random.random((2, len(table["x"]))) < share) & (table["time"] > 0)
    return table | {x: np.where(row, np.nan, table[x]) for x, row in zip("xv", gone, strict=True)}


def load(table):
    return load_trajectories(table, episode="trial", actions=["force"])


def spoiled(windows):
    return windows.replace(targets=np.where(windows.observed, windows.targets, 3))


@pytest.fixture(scope="module")
def data():
    table = spring_table(3)
    recordings = load(with_holes(table | {"reward": table["x"]}))
    return TrainingData.from_trajectories(recordings, recordings, context=3, horizon=2)


@pytest.mark.parametrize("gaussian", [False, True])
def test_the_loss_and_its_gradient_ignore_an_empty_target(data, gaussian):
    network = MLP(hidden=(4,), history=3, gaussian=gaussian)
    shapes = jax.eval_shape(lambda: new_params(KEY, network, data.coordinates))
    params = jax.tree.map(lambda x: np.full(x.shape, 0.1, np.float32), shapes)

    @jax.jit
    @jax.value_and_grad
    def loss(params, windows):
        member = Member(bind(network, data.coordinates), data.coordinates, params)
        return batch_loss(member, KEY, windows, jnp.array([0.5, 0.5]), "float32")

    windows = data.validation
    chex.assert_trees_all_equal(loss(params, windows), loss(params, spoiled(windows)))
    counted = spoiled(windows).replace(observed=np.ones_like(windows.observed))
    assert loss(params, counted)[0] > loss(params, windows)[0]


def test_validation_and_the_linear_baseline_ignore_it_too(data):
    learner = EnsembleLearner(members=1, hidden=(4,), history=3)

    @jax.jit
    def error(data):
        return learner.validate(learner.init(KEY, {}, data), {}, data)[1]["validation_mse"]

    assert error(data) == error(data.replace(validation=spoiled(data.validation))) > 0
    ours, theirs = (
        fit_linear(data.coordinates, data.train, windows)
        for windows in (data.validation, spoiled(data.validation))
    )
    np.testing.assert_array_equal(ours.weights, theirs.weights)


def test_intervals_are_as_wide_as_the_observed_errors():
    random = np.random.default_rng(0)
    observed = random.random((4000, 2, 1)) < 0.5
    errors = np.where(observed, 2 * random.normal(size=observed.shape), 0)
    calibration = Calibration.fit(errors, 0 * errors, observed)
    np.testing.assert_allclose(calibration.noise, 2, rtol=0.05)
    np.testing.assert_allclose(calibration.widened(abs(errors), observed).noise, 6.58, rtol=0.1)


def test_scores_are_those_of_the_observed_targets():
    table = with_holes(spring_table(1, 200))
    rows = np.column_stack([table["x"], table["v"]])
    found = score(Persistence(), KEY, load(table), horizon=1, context=1)
    pairs = np.isfinite(rows[:-1]).all(axis=1)[:, None] & np.isfinite(rows[1:])
    expected = [r2_score(rows[1:][kept, i], rows[:-1][kept, i]) for i, kept in enumerate(pairs.T)]
    np.testing.assert_allclose(found.r2[0], expected, atol=1e-5)

    recordings = load(table)
    result = compare_models(recordings, ["persistence"], context=30, horizon=4, context_lengths=1)
    squares = []
    for start in result["window_starts"]:
        known = [np.flatnonzero(np.isfinite(x[:start])) for x in rows.T]
        context = [np.interp(range(start - 30, start), k, rows[k, i]) for i, k in enumerate(known)]
        squares.append(((rows[start : start + 4] - rows[start - 1]) / np.std(context, 1)) ** 2)
    assert np.isnan(squares).any()
    assert result["runs"][0]["metrics"]["mse"] == pytest.approx(np.nanmean(squares), rel=0.01)
    unmasked = replace(recordings, observed=None)
    assert score(Persistence(), KEY, unmasked, horizon=1, context=1).r2[0, 0] < found.r2[0, 0]
