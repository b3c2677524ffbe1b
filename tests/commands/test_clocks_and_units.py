import csv
import json

import numpy as np
import pandas as pd
import pytest

import fmrl_jax
from fmrl_jax import jobs
from fmrl_jax.commands.common.sources import column_flags
from fmrl_jax.data import load_trajectories
from fmrl_jax.data.segments import digest
from fmrl_jax.reports.drawing import column_label
from fmrl_jax.reports.units import time_axis
from fmrl_jax.runs.folder import open_folder

ROWS = 200
TINY = {"members": 2, "hidden": (8,), "history": 1, "loss_horizon": 1, "activation": "silu"}
_RANDOM = np.random.default_rng(0)
U = _RANDOM.uniform(-1, 1, ROWS).round(3)
X = np.convolve(np.append(0, U), 30 * 0.8 ** np.arange(40))[:ROWS].round(3)


def write(path, columns, units=None):
    lines = pd.DataFrame(columns).to_csv(index=False).splitlines()
    path.write_text("\n".join([lines[0], *[units] * bool(units), *lines[1:]]))
    return path


def predicted(folder, file, **settings):
    out = file.with_name("forecast.csv")
    result = jobs.predict(jobs.PredictConfig(folder, file, out=out, **settings))
    return result, list(csv.DictReader(out.read_text().splitlines()))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("units")
    path = write(root / "log.csv", {"time": 20 * np.arange(ROWS), "x": X, "u": U}, "ms,mm,V")
    return jobs.fit(
        jobs.FitConfig((path,), actions=("u",), horizon=3, steps=10, out=root / "run", **TINY)
    )


@pytest.mark.slow
def test_fit_speaks_in_the_files_units(fitted):
    schema = fmrl_jax.load(fitted["out"]).schema
    assert (column_label(schema, 0), time_axis(schema)) == ("x\n(mm)", (20, "Milliseconds ahead"))
    assert "over 3 steps (60 ms)" in fitted["verdict"]
    assert " mm" in fitted["verdict"]


@pytest.mark.slow
def test_predict_reads_a_clock_as_its_run_did(fitted, tmp_path):
    plan = {"x": [1.0, 2.0, None], "u": [0.5] * 3}
    result, rows = predicted(fitted["out"], write(tmp_path / "a.csv", {"time": [0, 20, 40]} | plan))
    assert [row["time"] for row in rows] == ["40", "60"]
    assert f"x at {float(rows[-1]['x']):,.5g} mm" in result["verdict"]
    seconds = write(tmp_path / "b.csv", {"time": [0, 0.02, 0.04]} | plan, "s,m,V")
    result, others = predicted(fitted["out"], seconds, time_unit="s")
    assert [(float(row["time"]), row["x"]) for row in others] == [
        (0.04, rows[0]["x"]),
        (0.06, rows[1]["x"]),
    ]
    assert any("x in m, not mm" in note for note in result["notes"])


@pytest.mark.slow
def test_predict_goes_on_by_the_calendar_of_the_recordings(fitted, tmp_path):
    months = pd.date_range(end="2024-02-29", periods=ROWS, freq="BME")
    model = fmrl_jax.load(fitted["out"])
    schema = load_trajectories({"time": months, "x": X, "u": U}, actions=["u"]).schema
    fmrl_jax.save(
        model.replace(coordinates=model.coordinates.replace(schema=schema)), tmp_path / "m"
    )
    plan = {"time": [*months.date, None, None], "x": [*X, None, None], "u": [*U, 0, 0]}
    _, rows = predicted(tmp_path / "m", write(tmp_path / "a.csv", plan))
    assert [row["time"] for row in rows] == ["2024-03-29", "2024-04-30", "2024-05-31"]


@pytest.mark.slow
@pytest.mark.long
def test_forecast_and_compare_give_errors_in_the_files_units(tmp_path):
    months = pd.period_range(end="2023-12", periods=ROWS, freq="M").strftime("%Y%m")
    frame = pd.DataFrame({"month": months, "level (m)": 7 * (-1.0) ** np.arange(ROWS) + U})
    config = jobs.ForecastConfig(model="linear", adapter="identity", horizon=2, out=tmp_path / "f")
    result = jobs.forecast(config, frame)
    error = np.sqrt(result["runs"][0]["metrics"]["mse"]) * frame["level (m)"][:140].std(ddof=0)
    assert f"RMSE is {error:.3g} m in level" in result["verdict"]
    rows = csv.DictReader((tmp_path / "f" / "forecast.csv").read_text().splitlines())
    assert [row["month"] for row in rows] == ["202401", "202402"]
    config = jobs.CompareConfig(models=("persistence",), context=20, horizon=1, out=tmp_path / "c")
    result = jobs.compare(config, pd.DataFrame({"level (m)": 3.0 * np.arange(ROWS)}))
    assert result["runs"][0]["rmse_by_dimension"] == pytest.approx([3])
    assert f"RMSE is {result['ranking'][0]['rmse_by_dimension'][0]:.3g} m in" in result["verdict"]


def test_a_folder_from_before_time_units_reads_as_it_did(tmp_path):
    def read(out):
        with open_folder(out, "fit", {"time_unit": None}) as folder:
            flags = column_flags(jobs.FitConfig(time="t_ms"), folder)
            data = load_trajectories({"t_ms": 20 * np.arange(ROWS), "x": X}, **flags)
            folder.begin(digest(data))
        return data

    assert read(tmp_path / "new").schema.dt == read(tmp_path / "new").schema.dt == 0.02
    then = load_trajectories({"t_ms": 20 * np.arange(ROWS), "x": X}, time="t_ms", time_unit="s")
    record = {"format_version": 1, "command": "fit", "config": {}, "data_digest": digest(then)}
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "config.json").write_text(json.dumps(record))
    assert read(tmp_path / "old").schema.dt == 20
