import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import optimize, stats

from fmrl_jax.adapters import Adapted, Adapter, AdapterLearner, Design, SeriesData
from fmrl_jax.adapters.baselines import Ridge, Seasonal
from fmrl_jax.adapters.calibration import ErrorPaths, activity
from fmrl_jax.adapters.closed_form import closed_form_decoder
from fmrl_jax.data.series_windows import SeriesSplit, cut
from fmrl_jax.pretrained import SeriesModel
from fmrl_jax.runs import Run, train

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
AXES = stats.ortho_group.rvs(3, random_state=0).astype(np.float32)
ROWS = RANDOM.normal(size=(40, 3)).astype(np.float32)
TRAINED = ("linear", "dropout", "linear-vae", "vae", "deep", "flow")


def split_of(values, context, horizon):
    rows = len(values)
    return SeriesSplit(
        np.arange(rows) + 1, (0, rows * 7 // 10, rows * 9 // 10, rows), context, horizon
    )


def last_value(weights, series, horizon):
    return series[:, -1:], series[:, -3:]


def follower_data():
    """The second series is the first, one step late. Neither says anything of its own future."""
    leader = np.random.default_rng(1).normal(size=1201)
    values = np.column_stack([leader[1:], leader[:-1]]).astype(np.float32)
    model = SeriesModel(last_value, None, 16, features=3)
    return SeriesData.of(model, values, split_of(values, 16, 1), revin=False)


@pytest.mark.parametrize("kind", ["identity", "pca", *TRAINED])
def test_every_adapter_starts_as_an_inverse_pair(kind):
    for extra in ({}, {"pca": True}, {"components": 5}):
        adapter = Adapter.create(KEY, Design(kind=kind, hidden=(8,), **extra), AXES)
        latent, _ = adapter.encode(ROWS)
        np.testing.assert_allclose(adapter.decode(latent), ROWS, atol=1e-5)
        if not extra:
            np.testing.assert_allclose(latent, ROWS @ AXES.T if kind == "pca" else ROWS, atol=1e-5)


@pytest.mark.parametrize("kind", ["pca", "vae", "flow"])
def test_fewer_components_start_on_the_first_principal_axes(kind):
    adapter = Adapter.create(KEY, Design(kind=kind, hidden=(8,), components=2), AXES)
    found = adapter.decode(adapter.encode(ROWS)[0])
    np.testing.assert_allclose(found, ROWS @ AXES[:2].T @ AXES[:2], atol=1e-5)


def test_a_flow_stays_invertible_whatever_its_weights():
    flat, rebuild = ravel_pytree(Adapter.create(KEY, Design(kind="flow", hidden=(8,)), AXES))
    adapter = rebuild(0.5 * jax.random.normal(KEY, flat.shape))
    latent, _ = adapter.encode(ROWS)
    assert (np.abs(latent - ROWS).max(axis=0) > 0.1).all()
    np.testing.assert_allclose(adapter.decode(latent), ROWS, atol=1e-4)


def test_the_divergence_is_that_of_the_draws():
    adapter = Adapter.create(KEY, Design(kind="linear-vae"), AXES)
    draws, divergence = adapter.encode(jnp.ones((20_000, 3)), key=KEY)
    posterior = stats.norm(1, np.exp(-2))
    expected = np.mean(posterior.logpdf(draws) - stats.norm.logpdf(draws))
    assert float(divergence) == pytest.approx(expected, abs=0.02)


def test_samples_hold_the_likelihoods_variance_and_the_latent_noise():
    adapter = Adapter.create(KEY, Design(kind="dropout", revin=False), AXES, sigma=0.5, dropout=0.2)
    adapted = Adapted(SeriesModel.of(lambda x: x[-1:]), adapter, 1)
    samples = np.asarray(adapted.sample(KEY, jnp.ones((4, 3)), 20_000))
    assert samples.mean() == pytest.approx(1, abs=0.02)
    assert samples.var() == pytest.approx(0.5**2 + 0.2 / 0.8, rel=0.03)


def test_the_closed_form_is_the_minimum_that_a_search_finds():
    residuals, bias = RANDOM.normal(size=(5, 6, 3)) + 1, RANDOM.normal(size=6) + 1

    def loss(decoder):
        return np.sum((residuals - np.outer(bias, np.ones(3)) @ decoder.reshape(3, 3)) ** 2)

    decoder = np.asarray(closed_form_decoder(residuals, bias))
    assert loss(decoder) == pytest.approx(optimize.minimize(loss, np.eye(3).ravel()).fun, rel=1e-5)
    assert np.linalg.cond(decoder) < 100
    np.testing.assert_array_equal(closed_form_decoder(residuals, 0 * bias), np.eye(3))


@pytest.mark.parametrize(
    "kind", [x if x == "vae" else pytest.param(x, marks=pytest.mark.long) for x in TRAINED]
)
def test_an_adapter_learns_what_one_series_says_of_another(kind):
    data = follower_data()
    learner = AdapterLearner(design=Design(kind=kind, hidden=[16], revin=False), batch_size=32)
    runs = [Run(0, {"learning_rate": 0.03, "decay_steps": 200.0})]
    losses = train(learner, data, runs, steps=200, log_every=200).history["validation_loss"]
    # Persistence has an error of 2, and the best forecast one of 0.5. A flow's decoder undoes its
    # encoder, which around persistence leaves persistence.
    assert losses[-1, 0] > 1.5 if kind == "flow" else losses[-1, 0] < 0.7


@pytest.mark.long
def test_reconstruction_finds_the_direction_that_the_series_share():
    shared = np.random.default_rng(2).normal(size=(600, 1))
    values = (shared * [1, -1, 2]).astype(np.float32)
    data = SeriesData.of(SeriesModel.of(lambda x: x[-1:]), values, split_of(values, 8, 1))
    learner = AdapterLearner(design=Design(components=1), objective="reconstruction")
    runs = [Run(0, {"learning_rate": 0.05, "decay_steps": 200.0})]
    history = train(learner, data.replace(axes=np.eye(3)), runs, steps=200, log_every=5).history
    assert history["validation_loss"][0, 0] > 0.5 > 1e-3 > history["validation_loss"][-1, 0]


def test_kept_readings_and_a_second_device_change_no_result():
    data, design = follower_data(), Design(revin=False)
    learner = AdapterLearner(design=design, trains=["head", "decoder"], batch_size=6, batch_parts=3)
    identity = Adapted(data.model, Adapter.create(KEY, design, data.axes), 1)
    alone, shared, kept = (
        ravel_pytree(train(learner, one, steps=20, devices=devices).models[0])[0]
        for one, devices in (
            (data, jax.devices()[:1]),
            (data, None),
            (data.read_by(identity), None),
        )
    )
    assert np.abs(alone[-9:-2]).max() > 0.01
    np.testing.assert_allclose(shared, alone, atol=1e-5)
    np.testing.assert_allclose(kept, alone, atol=1e-5)


def test_no_fold_trains_on_its_own_validation_rows():
    values = RANDOM.normal(size=(400, 2)).astype(np.float32)
    split = SeriesSplit(np.arange(400) + 1, (0, 280, 320, 400), 64, 10)
    data = SeriesData.of(SeriesModel.of(lambda x: x[-1:]), values, split, folds=3)
    assert data.validation.min(axis=1).tolist() == [280, 240, 200]
    assert (data.windows[data.counts - 1] + 10).tolist() == [280, 240, 200]
    assert len(data.values) == 320


def test_intervals_widen_with_the_step_and_with_a_wilder_context():
    def walks(count, size):
        rows = size * RANDOM.normal(size=(count, 84, 2)).cumsum(axis=1)
        return rows[:, :64], rows[:, 64:] - rows[:, 63:64]

    contexts, errors = walks(2000, 1.0)
    paths = ErrorPaths.fit(activity(contexts), errors, rows=40_000)
    for size, low in ((1.0, 0.87), (3.0, 0.8)):
        contexts, errors = walks(500, size)
        keys = jax.random.split(KEY, 500)
        samples = jax.vmap(lambda key, rows: paths.sample(key, rows, 40, 200))(keys, contexts)
        lower, upper = np.quantile(samples, [0.05, 0.95], axis=1)
        covered = ((lower[:, :20] < errors) & (errors < upper[:, :20])).mean(axis=(0, 2))
        assert low < covered[:5].mean() < 0.93
        assert low < covered[-5:].mean() < 0.93
    assert samples[:, :, 39].std() / samples[:, :, 19].std() == pytest.approx(2**0.5, rel=0.05)


def test_a_stuck_sensor_and_a_short_context_keep_sane_intervals():
    activities, errors = np.tile([0.0, 1.0], (300, 1)), RANDOM.normal(size=(300, 4, 2))
    paths = ErrorPaths.fit(activities, errors, rows=30_000)
    assert paths.sample(KEY, jnp.asarray(ROWS[:, :2]), 4, 500)[..., 0].std() < 3.5
    assert paths.sample(KEY, jnp.ones((1, 2)), 4, 500, short=True)[..., 1].std() > 0.9


def test_the_baselines_find_a_period_and_a_linear_rule():
    pattern = np.tile(RANDOM.normal(size=(13, 2)), (80, 1))
    values = (pattern + 0.1 * RANDOM.normal(size=pattern.shape)).astype(np.float32)
    split = split_of(values, 24, 5)
    assert Seasonal.fit(values, split).period == 13
    windows = split.windows("test")
    errors = Ridge.fit(values, split)(cut(values, windows, -24, 0)) - cut(values, windows, 0, 5)
    assert np.mean(errors**2) < 0.019  # repeating a period gives 0.02, and the noise alone 0.01
