"""Intervals that follow the recent errors."""

import jax
import numpy as np
import pytest
from scipy.stats import norm, t

from fmrl_jax import InputError
from fmrl_jax.adapters import SeriesForecaster, adapt_intervals, score_forecaster
from fmrl_jax.adapters.baselines import Seasonal
from fmrl_jax.adapters.calibration import ErrorPaths
from fmrl_jax.adapters.drift import recent_errors
from fmrl_jax.adapters.rows import SeriesRows
from fmrl_jax.adapters.scoring import calibrate
from fmrl_jax.commands.forecast.report import coverage_warnings
from fmrl_jax.data import Schema
from fmrl_jax.transforms import Scaler

CONTEXT, HORIZON = 48, 4


@pytest.fixture(scope="module")
def drifting():
    """Two waves that are as lively as ever, though the first has another period from row 600."""
    steps = np.arange(1400)
    periods = np.column_stack([np.where(steps < 600, 12, 12.4), 0 * steps + 12])
    values = np.sin(2 * np.pi * steps[:, None] / periods)
    values += np.random.default_rng(0).normal(0, 0.05, values.shape)
    scaler, predictor = Scaler.fit(values[:600]), Seasonal(12, HORIZON)
    rows = SeriesRows(scaler.transform(values), steps + 1)
    paths = calibrate([(predictor, np.arange(100, 590))], rows, CONTEXT, CONTEXT)
    model = SeriesForecaster(Schema(observations=("a", "b")), scaler, predictor, CONTEXT, paths)
    return model, values, rows


def widening(model, values):
    return adapt_intervals(model, values).calibration.widening[0]


def test_intervals_hold_again_after_a_drift_and_score_better(drifting):
    model, values, _ = drifting
    fixed, adapted = (
        score_forecaster(model, values, start=900, fixed_intervals=x) for x in (True, False)
    )
    assert fixed["coverage_90"] < 0.75 < 0.86 < adapted["coverage_90"] < 0.94
    assert adapted["crps"] < fixed["crps"]
    assert adapted["mse"] == fixed["mse"]
    changed, steady = widening(model, values).T
    assert changed.min() > 2
    np.testing.assert_allclose(steady, 1, atol=0.25)


def test_a_scored_window_is_adapted_by_the_rows_before_it_and_by_no_other(drifting):
    model, values, rows = drifting
    windows = np.arange(590, 700)
    scored = recent_errors(windows, model, rows).widening(windows)[:, 0]
    for start in (590, 611, 612, 613, 614, 615, 699):
        np.testing.assert_allclose(scored[start - 590], widening(model, values[:start]), 1e-4)


def test_rows_before_a_column_s_first_value_are_no_context(drifting):
    model, values, _ = drifting
    late = values[:600].copy()
    late[:540, 1] = np.nan
    np.testing.assert_array_equal(widening(model, late), widening(model, late[540:]))


def test_a_width_from_few_errors_gives_the_tails_of_student_s_t():
    freedom, paths = 4, norm.ppf((np.arange(256) + 0.5) / 256).reshape(-1, 1, 1)
    widening = np.reshape([1, (2 * freedom) ** -0.5], (2, 1, 1))
    calibration = ErrorPaths(paths, np.ones(1), np.ones(1), widening)
    samples = calibration.sample(jax.random.key(0), np.zeros((8, 1)), 1, 50_000)
    levels = [0.05, 0.25, 0.75, 0.95]
    np.testing.assert_allclose(np.quantile(samples, levels), t.ppf(levels, freedom), rtol=0.05)


def test_empty_cells_count_as_no_error_and_a_bare_context_changes_nothing(drifting):
    model, values, _ = drifting
    request = jax.random.key(0), values[:CONTEXT]
    bare = (x.forecast(*request, horizon=6) for x in (model, adapt_intervals(model, request[1])))
    np.testing.assert_allclose(*(found.samples for found in bare), atol=1e-6)
    holed = np.where((np.arange(600) % 9 == 4)[:, None], np.nan, values[:600])
    np.testing.assert_allclose(widening(model, holed), 1, atol=0.5)
    found = adapt_intervals(model, holed).forecast(jax.random.key(0), holed, horizon=6)
    assert np.isfinite(found.samples).all()
    with pytest.raises(InputError, match=r"Give \[rows, 2\]"):
        adapt_intervals(model, values[:, 0])


@pytest.mark.parametrize(
    ("early", "late", "said"),
    [
        (0.848, 0.953, []),
        (0.9, 0.7, ["too narrow late in the horizon, where they hold 70%."]),
        (0.99, 0.8, ["too wide early in the horizon, where they hold 99%, and too narrow late"]),
    ],
)
def test_a_warning_about_intervals_agrees_with_its_figures(early, late, said):
    run = {"hparams": {}, "metrics": {"coverage_90_early": early, "coverage_90_late": late}}
    found = coverage_warnings({"forecast_run": 0, "runs": [run]})
    assert all(part in warning for part, warning in zip(said, found, strict=True))
