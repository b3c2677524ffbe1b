"""``forecast`` on long tables, empty cells, short series and counts."""

import csv
import json
from dataclasses import replace

import jax
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax.adapters import score_forecaster
from fmrl_jax.jobs import ForecastConfig, PredictConfig, forecast, predict
from tests.systems import write_csv

pytestmark = pytest.mark.slow
BARE = ForecastConfig(model="linear", adapter="identity", horizon=3, context=14)
START = np.datetime64("2022-01-01")


@pytest.fixture(autouse=True)
def no_figures(request, monkeypatch):
    """They take longer than the rest, so one test draws them."""
    if "long_table" not in request.node.name:
        monkeypatch.setattr("fmrl_jax.commands.forecast.run.forecast_figures", lambda *_: [])


def weekly(days, seed=0):
    return np.sin(days * 2 * np.pi / 7) + 0.05 * np.random.default_rng(seed).normal(size=len(days))


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def long_table(**stores):
    """Each store has its first day, its rows and its level."""
    parts = [
        (np.full(rows, name), (START + days).astype(str), level * (1 + 0.1 * weekly(days, first)))
        for name, (first, rows, level) in stores.items()
        for days in [first + np.arange(rows)]
    ]
    return dict(zip(("unique_id", "ds", "y"), map(np.concatenate, zip(*parts)), strict=True))  # noqa: B905


def test_a_long_table_is_forecast_in_its_own_form(tmp_path):
    stores = {"north": (0, 300, 20.0), "south": (150, 200, 9e5), "new": (340, 9, 3.0)}
    file = write_csv(tmp_path / "sales.csv", table := long_table(**stores))
    result = forecast(replace(BARE, file=file, out=tmp_path / "run"))
    rows = read(tmp_path / "run/forecast.csv")
    assert list(rows[0]) == ["unique_id", "step", "ds", "y", "y_lower", "y_upper"]
    assert [row["unique_id"] for row in rows] == np.repeat(list(stores), 3).tolist()
    for row in rows[:6]:
        first, count, level = stores[row["unique_id"]]
        day = first + count - 1 + int(row["step"])
        assert row["ds"] == str(START + day)
        truth = level * (1 + 0.1 * np.sin(day * 2 * np.pi / 7))
        assert float(row["y"]) == pytest.approx(truth, rel=0.015)
        assert 0.005 < (float(row["y_upper"]) - float(row["y_lower"])) / level < 0.04
    assert (result["data"]["series"], 2.5 < float(rows[-1]["y"]) < 3.5) == (3, True)
    assert any("new" in warning for warning in result["warnings"])
    assert result["runs"][0]["metrics"]["mse"] < 0.02
    assert score_forecaster(fmrl_jax.load(tmp_path / "run"), table, start=-40)["mse"] < 0.02

    asked = PredictConfig(tmp_path / "run", file, out=tmp_path / "out.csv")
    predict(asked)
    assert read(asked.out) == rows
    other = write_csv(
        tmp_path / "other.csv", table := long_table(east=(0, 60, 500.0), west=(9, 60, 5.0))
    )
    predict(replace(asked, file=other, context=50))
    recorded = [float(row["y_recorded"]) for row in read(asked.out)]
    assert recorded == [*table["y"][50:53], *table["y"][110:113]]
    assert [float(row["y"]) for row in read(asked.out)] == pytest.approx(recorded, rel=0.03)


def test_scores_leave_empty_cells_out_and_a_released_folder_still_cuts(tmp_path):
    values = np.column_stack([weekly(np.arange(400), seed) for seed in (0, 1)])
    values[1:][np.random.default_rng(0).random((399, 2)) < 0.02] = np.nan
    table, config = {"a": values[:, 0], "b": values[:, 1]}, replace(BARE, out=tmp_path / "run")
    result = forecast(config, table)
    assert result["data"]["split"]["test"]["windows"] == 78
    model, key = fmrl_jax.load(config.out), jax.random.key(0)
    errors = [
        model.forecast(key, values[:t], horizon=3).mean - values[t : t + 3] for t in range(320, 398)
    ]
    expected = np.nanmean((np.array(errors) / model.scaler.scale) ** 2)
    assert result["runs"][0]["metrics"]["mse"] == pytest.approx(expected, rel=1e-3)

    record = json.loads((config.out / "config.json").read_text())
    del record["resolved"], record["config"]["id"]
    (config.out / "config.json").write_text(json.dumps(record))
    whole = [np.isfinite(values[t - 14 : t + 3]).all() for t in range(320, 398)]
    assert forecast(config, table)["data"]["split"]["test"]["windows"] == sum(whole) < 78


def test_counts_get_no_negative_bound_and_a_signed_series_keeps_its_own(tmp_path):
    counts = np.random.default_rng(0).poisson(0.3, (2, 400))
    signed = np.where(np.arange(400) == 350, -1, counts[1])
    forecast(replace(BARE, out=tmp_path), {"sold": counts[0], "balance": signed})
    for row in read(tmp_path / "forecast.csv"):
        assert (
            float(row["balance_lower"]) < 0 == float(row["sold_lower"]) < float(row["sold_upper"])
        )


@pytest.mark.parametrize("rows", [144, pytest.param(40, marks=pytest.mark.long)])
def test_a_pretrained_model_continues_a_short_wave(tmp_path, rows):
    wave = 20 + 3 * np.sin(np.arange(rows + 12) * np.pi / 6)
    table = {"y": wave[:rows] + 0.1 * np.random.default_rng(0).normal(size=rows)}
    result = forecast(ForecastConfig(horizon=12, adapter="identity", out=tmp_path), table)
    found = [float(row["y"]) for row in read(tmp_path / "forecast.csv")]
    np.testing.assert_allclose(found, wave[rows:], atol=0.6)
    assert "scores and intervals are rough" in result["warnings"][0]
