"""Empty cells and short series, on their way to a forecaster."""

import jax
import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.adapters import AdapterLearner, Design, SeriesData
from fmrl_jax.adapters.calibration import ErrorPaths
from fmrl_jax.adapters.extension import extend_back
from fmrl_jax.adapters.plan import make_plan
from fmrl_jax.adapters.rows import SeriesRows
from fmrl_jax.adapters.settings import ForecastSettings
from fmrl_jax.data import load_series
from fmrl_jax.data.series_windows import PARTS, split_series
from fmrl_jax.pretrained import SeriesModel
from fmrl_jax.runs import Run

KEY, SHARES = jax.random.key(0), (0.7, 0.1, 0.2)


def with_holes(rows=200):
    random = np.random.default_rng(0)
    values = random.normal(size=(rows, 2)).astype(np.float32)
    values[1:][random.random((rows - 1, 2)) < 0.2] = np.nan
    series = load_series({"a": values[:, 0], "b": values[:, 1]})
    return values, split_series(series, "x", SHARES, 3, 8, False)


def test_scattered_cells_cost_no_window_and_a_context_is_filled_from_its_own_past():
    values, split = with_holes()
    windows = split.windows("training")
    assert windows.tolist() == list(range(8, 138))
    rows = SeriesRows.of(values, split)
    for start, context in zip(windows, rows.contexts(windows, 8), strict=True):
        known = np.flatnonzero(np.isfinite(values[:start, 1]))
        expected = np.interp(range(start - 8, start), known, values[known, 1])
        np.testing.assert_allclose(context[:, 1], expected, atol=1e-6)
    targets = windows[:, None] + np.arange(3)
    np.testing.assert_array_equal(rows.observed(windows, 0, 3), np.isfinite(values[targets]))


def test_a_long_run_cuts_and_a_slow_sensor_does_not():
    rows = np.arange(300.0)
    fast = np.where((rows >= 100) & (rows < 111), np.nan, rows)
    series = load_series({"time": rows, "fast": fast, "slow": np.where(rows % 24, np.nan, rows)})
    assert series.reach[[99, 100, 110, 111, 299]].tolist() == [100, 0, 0, 1, 189]
    assert "slow every 24 rows" in " ".join(series.notes)
    assert load_series({"x": np.where(rows == 9, np.nan, rows)}, holes="cut").reach[-1] == 290


def test_sensors_that_share_a_time_but_not_a_row_are_merged():
    rows = np.arange(60)
    first, second = (np.where(rows % 2 == side, rows, np.nan) for side in (0, 1))
    series = load_series({"time": rows // 2, "a": first, "b": second})
    np.testing.assert_array_equal(series.values, rows.reshape(30, 2))
    assert (series.times.tolist(), series.reach[-1]) == (list(range(30)), 30)


def test_the_adapter_s_validation_loss_is_that_of_the_observed_targets():
    values, split = with_holes()
    data = SeriesData.of(SeriesModel.of(lambda x: 0 * x[-3:]), values, split)
    learner = AdapterLearner(design=Design(revin=False), batch_parts=1)
    loss = jax.jit(lambda data: learner.validate(learner.init(KEY, {}, data), {}, data)[1])(data)
    targets = values[split.windows("validation")[:, None] + np.arange(3)]
    assert loss["validation_loss"] == pytest.approx(np.nanmean(targets**2), rel=1e-5)


def test_no_path_of_errors_holds_one_against_an_empty_cell():
    random = np.random.default_rng(0)
    observed = random.random((200, 3, 2)) < 0.5
    errors = np.where(observed, random.normal(size=observed.shape), 1000)
    paths = ErrorPaths.fit(np.full((200, 2), 0.8), errors, 20_000, observed).paths
    assert paths.std() == pytest.approx(1, rel=0.15)


def test_a_context_is_extended_by_its_season_or_else_by_its_mean():
    rows = np.arange(200)
    whole = np.column_stack([5 + np.sin(rows * np.pi / 6), np.random.default_rng(0).random(200)])
    extended = np.asarray(extend_back(np.where(rows[:, None] < 80, np.nan, whole)))
    np.testing.assert_allclose(extended[:, 0], whole[:, 0], atol=0.1)
    np.testing.assert_allclose(extended[:80, 1], whole[80:, 1].mean(), rtol=1e-5)
    np.testing.assert_allclose(extended[80:], whole[80:], rtol=1e-6)


@pytest.mark.parametrize(
    ("rows", "edges", "horizon"),
    [(400, (0, 280, 320, 400), 12), (144, (0, 97, 116, 144), 12), (36, (0, 18, 27, 36), 7)],
)
def test_a_short_series_gets_windows_and_keeps_the_whole_context(rows, edges, horizon):
    series = load_series({"x": np.sin(np.arange(rows))})
    split = split_series(series, "x", SHARES, 12, 512, True, extend=True)
    assert (split.edges, split.horizon, split.context) == (edges, horizon, 512)
    assert min(len(split.windows(part)) for part in PARTS) >= 3


def test_a_handful_of_rows_is_still_refused():
    with pytest.raises(InputError, match=r"too short.*Give more rows"):
        split_series(load_series({"x": np.sin(np.arange(9))}), "x", SHARES, 2, 512, True)


def test_a_wide_table_needs_little_memory_and_is_not_searched():
    random = np.random.default_rng(0)
    series = load_series({f"s{index}": random.normal(size=600) for index in range(2000)})
    model = SeriesModel(lambda weights, x, horizon: (x[:, -1:], x[:, :0]), None, 512, features=1025)
    plan = make_plan(ForecastSettings(), series, model, [Run(0)])
    assert not plan.adapts
    assert plan.demand.shared + plan.demand.working < 3e9
