import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from fmrl_jax import Forecast, InputError, WorldModel, metrics
from fmrl_jax.incontext import (
    DICL,
    TSFM,
    ContextLinear,
    ContextMean,
    Hybrid,
    Persistence,
    forecast_rewards,
)
from fmrl_jax.pretrained import SeriesModel
from fmrl_jax.pretrained.sampling import _condition
from fmrl_jax.transforms import ICA

KEY = jax.random.key(0)
PERIOD = 10


class Seasonal(struct.PyTreeNode):
    """A forecaster that repeats the last period."""

    def continue_series(self, key, series, *, horizon, num_samples=32, measurements=None):
        mean = series[-PERIOD:][np.arange(horizon) % PERIOD]
        return Forecast(mean, jnp.tile(mean, (num_samples, 1, 1)))


MODELS = {
    "persistence": Persistence(),
    "mean": ContextMean(),
    "linear": ContextLinear(),
    "tsfm": TSFM(SeriesModel.of(lambda series: series[-PERIOD:])),
    "hybrid": Hybrid(SeriesModel.of(lambda series: series[-PERIOD:])),
    "vicl": DICL(Seasonal(), transform=None),
    "dicl-s": DICL(Seasonal()),
    "dicl-sa": DICL(Seasonal(), use_actions=True),
    "ica": DICL(Seasonal(), transform=ICA.fit),
}


def driven(rows=305, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    actions, states = random.normal(size=(rows, 1)), np.zeros((rows, 2))
    for row in range(1, rows):
        states[row] = states[row - 1] @ [[0.8, 0.3], [-0.3, 0.8]] + actions[row - 1] * [0, 1]
        states[row] += noise * random.normal(size=2)
    return states, actions[:-1]


def waves(rows=110):
    phase = 2 * np.pi * np.arange(rows)[:, None] / PERIOD
    return np.sin(phase + np.arange(4)) * [1, 2, 3, 4]


@pytest.mark.parametrize(
    "name",
    [
        *("persistence", "mean", "linear", "tsfm", "dicl-sa"),
        *(pytest.param(x, marks=pytest.mark.long) for x in ("hybrid", "vicl", "dicl-s", "ica")),
    ],
)
def test_the_contract(name):
    model = MODELS[name]
    rows, actions = driven(45)
    rows = np.hstack([rows[:40], np.full((40, 1), 3.0)])

    def forecast(model, key, rows):
        return model.forecast(key, rows, actions, horizon=5, num_samples=6)

    found = forecast(model, KEY, rows)
    assert isinstance(model, WorldModel)
    assert (found.mean.shape, found.samples.shape) == ((5, 3), (6, 5, 3))
    assert (found.samples[..., 2] == 3).all()
    np.testing.assert_array_equal(forecast(model, KEY, rows).samples, found.samples)
    batched = jax.jit(jax.vmap(forecast, (None, None, 0)))(model, KEY, np.stack([-rows, rows]))
    np.testing.assert_allclose(batched.samples[1], found.samples, atol=5e-3)
    moved = forecast(model, KEY, 1e6 + rows * [1, 1e-2, 1]).samples
    np.testing.assert_allclose((moved - 1e6) / [1, 1e-2, 1], found.samples, atol=5e-3)
    with pytest.raises(InputError, match="44 rows"):
        model.forecast(KEY, rows, actions[:-1], horizon=5)
    rows[7, 1] = np.nan
    with pytest.raises(InputError, match="Row 7"):
        forecast(model, KEY, rows)


@pytest.mark.long
def test_linear_recovers_a_linear_system_and_knows_its_noise():
    rows, actions = driven()
    found = ContextLinear().forecast(KEY, rows[:300], actions, horizon=5)
    np.testing.assert_allclose(found.mean, rows[300:], atol=1e-2)
    rows, actions = map(
        np.stack, zip(*(driven(105, 0.2, seed) for seed in range(100)), strict=True)
    )
    forecast = jax.vmap(lambda *given: ContextLinear().forecast(KEY, *given, horizon=5).samples)
    pits = metrics.pit(np.asarray(forecast(rows[:, :100], actions)).swapaxes(0, 1), rows[:, 100:])
    assert metrics.coverage(pits.reshape(2, -1)) == pytest.approx(0.9, abs=0.05)


def test_linear_does_not_choose_a_fit_that_is_unstable_under_given_actions():
    # Feedback holds an unstable system, so a fit that finds the system drifts without it.
    random, rows, actions = np.random.default_rng(0), np.zeros((340, 1)), np.zeros((339, 1))
    for t in range(339):
        actions[t] = -0.5 * rows[t] + 0.1 * random.normal()
        rows[t + 1] = 1.4 * rows[t] + actions[t] + 0.01 * random.normal()
    found = ContextLinear().forecast(KEY, rows[:300], actions, horizon=40)
    assert np.mean((found.mean - rows[300:]) ** 2) < rows.var()


def test_mean_has_the_context_s_moments():
    rows = driven()[0] * [1, 50] + 4
    samples = ContextMean().forecast(KEY, rows, horizon=2, num_samples=5000).samples
    np.testing.assert_allclose(samples.std(axis=(0, 1)), rows.std(axis=0), rtol=0.03)


def test_half_of_the_components_carry_four_waves_of_one_period():
    rows = waves()
    for model in (MODELS["dicl-s"], MODELS["ica"]):
        found = model.forecast(KEY, rows[:100], horizon=10)
        np.testing.assert_allclose(found.mean, rows[100:], atol=1e-3)


def test_samples_hold_the_variance_that_the_components_drop():
    rows = waves()[:100]
    found = DICL(Seasonal(), components=1).forecast(KEY, rows, horizon=10, num_samples=500)
    np.testing.assert_allclose(found.samples.std(axis=(0, 1)), rows.std(axis=0), rtol=0.05)


def test_a_user_s_own_encoder_is_fitted_to_the_context():
    class Cubes:
        transform, inverse = staticmethod(lambda x: x**3), staticmethod(jnp.cbrt)

    seen, rows = [], waves()
    model = DICL(
        Seasonal(), transform=lambda rows, count: seen.append((rows.shape, count)) or Cubes
    )
    np.testing.assert_allclose(
        model.forecast(KEY, rows[:100], horizon=10).mean, rows[100:], atol=1e-4
    )
    assert seen == [((100, 4), 2)]


def test_only_dicl_sa_follows_a_plan():
    actions = np.random.default_rng(0).normal(size=(109, 1))
    rows = np.hstack([waves(), np.pad(actions, ((1, 0), (0, 0)))])
    errors = {
        name: np.abs(model.forecast(KEY, rows[:100], actions, horizon=10).mean - rows[100:])[:, 4]
        for name, model in (
            ("s", MODELS["dicl-s"]),
            ("sa", MODELS["dicl-sa"].replace(components=2)),
        )
    }
    assert errors["sa"].max() < 0.02 < 0.5 < errors["s"].mean()


def test_a_measurement_moves_each_series_as_bayes_rule_says():
    # Two series with variances 1 and 3, whose sum is measured as 5 with variance 1.
    variances = np.array([[[1.0], [3.0]]])
    moved = _condition(np.zeros((1, 2, 1)), variances, np.ones((1, 1, 2)), np.full((1, 1, 1), 5))
    np.testing.assert_allclose(moved.ravel(), [1, 3])


def test_an_angle_goes_on_turning():
    turning = 0.3 * np.arange(60)[:, None]
    wrapped = (turning + np.pi) % (2 * np.pi) - np.pi
    found = ContextLinear(angle_indices=(0,)).forecast(KEY, wrapped[:50], horizon=10)
    np.testing.assert_allclose(np.exp(1j * found.mean), np.exp(1j * turning[50:]), atol=1e-2)


@pytest.mark.parametrize("name", ["linear", "vicl", "dicl-s", "dicl-sa"])
def test_rewards_are_forecast_as_one_more_feature(name):
    rows = waves(111)
    rewards, actions = 5 + rows[1:, 0] - rows[1:, 2], rows[:-1, 1:2]
    given = rows[:101], actions[:100], rewards[:100]
    found = forecast_rewards(MODELS[name], KEY, *given, horizon=10)
    np.testing.assert_allclose(found.mean[:, 0], rewards[100:], atol=0.02)
    with pytest.raises(InputError, match="Pass nothing from after"):
        forecast_rewards(MODELS[name], KEY, rows[:101], actions, rewards[:100], horizon=10)


def test_a_list_of_angles_serves_as_a_tuple_and_a_model_prints_briefly():
    model = Hybrid(SeriesModel(jnp.add, {"w": np.zeros(5000)}, 8), angle_indices=[0])
    assert model.angle_indices == (0,)
    assert len(repr(model)) < 300


def test_one_pass_needs_a_forecaster_that_offers_it():
    with pytest.raises(InputError, match="needs next_values and rollout"):
        MODELS["vicl"].next_observations(KEY, waves())
