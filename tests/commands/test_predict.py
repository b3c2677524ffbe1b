import csv

import jax
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import fit_dynamics
from fmrl_jax.jobs import FitConfig, PredictConfig, fit, predict
from tests.own_networks import Residual
from tests.systems import spring_table, write_csv

pytestmark = pytest.mark.slow
LEVEL = 1e6


def recording(episodes, seed):
    table = spring_table(episodes, noise=0.01, seed=seed)
    return {
        "Trial": table["trial"],
        "Time": table["time"],
        "X": LEVEL + table["x"],
        "=V": table["v"],
        "action": table["force"],
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("model")
    path = write_csv(root / "log.csv", recording(30, 0))
    fit(
        FitConfig(
            (path,),
            episode="trial",
            horizon=10,
            history=4,
            loss_horizon=8,
            members=2,
            hidden=(32,),
            activation="silu",
            steps=500,
            out=root / "run",
        )
    )
    return root / "run"


def predicted(folder, tmp_path, table, **settings):
    out = tmp_path / "deep" / "forecast.csv"
    result = predict(
        PredictConfig(folder, write_csv(tmp_path / "new.csv", table), out=out, **settings)
    )
    header, *rows = csv.reader(out.read_text().splitlines())
    return result, dict(zip(header, np.array(rows, float).T, strict=True))


def test_a_plan_is_forecast_in_the_user_s_names_and_units(folder, tmp_path):
    table = recording(1, 1)
    blank = np.where(np.arange(60) < 52, 1, np.nan)
    result, columns = predicted(
        folder, tmp_path, table | {"X": table["X"] * blank, "=V": table["=V"] * blank}, horizon=8
    )
    assert list(columns) == [
        "step",
        "Time",
        "X",
        "X_lower",
        "X_upper",
        "'=V",
        "'=V_lower",
        "'=V_upper",
    ]
    np.testing.assert_allclose(columns["Time"], table["Time"][52:])
    np.testing.assert_allclose(columns["X"] - LEVEL, table["X"][52:] - LEVEL, atol=0.05)
    assert ((columns["X_lower"] < columns["X"]) & (columns["X"] < columns["X_upper"])).all()
    assert result["warnings"] == []

    # Without a plan the same rows are forecast, and the recorded ones are not looked at.
    _, replayed = predicted(folder, tmp_path, table, horizon=8, level=0.5)
    np.testing.assert_array_equal(replayed["X"], columns["X"])
    np.testing.assert_array_equal(replayed["X_recorded"], table["X"][52:])
    assert (replayed["X_upper"] < columns["X_upper"]).all()


def test_intervals_widen_after_a_sensor_grew_noisy_and_no_later_row_counts(folder, tmp_path):
    table = recording(1, 1)
    table["X"] += np.random.default_rng(0).normal(0, 0.1, 60)
    result, adapted = predicted(folder, tmp_path, table, horizon=8)
    kept, fixed = predicted(folder, tmp_path, table, horizon=8, fixed_intervals=True)
    np.testing.assert_array_equal(adapted["X"], fixed["X"])
    widths = [columns["X_upper"] - columns["X_lower"] for columns in (adapted, fixed)]
    assert (widths[0] > 2 * widths[1]).all()
    assert "Recent errors in X" in result["notes"][-1]
    assert "4.0 times as wide as calibrated. That is the limit" in result["notes"][-1]
    assert result["notes"][:-1] == kept["notes"]
    table["X"][52:] += 5
    _, changed = predicted(folder, tmp_path, table, horizon=8)
    np.testing.assert_array_equal(changed["X_upper"], adapted["X_upper"])


def test_warns_outside_the_training_range_and_past_the_calibrated_horizon(folder, tmp_path, capsys):
    table = recording(1, 1)
    result, columns = predicted(
        folder, tmp_path, table | {"X": table["X"] + 50}, context=1, horizon=30
    )
    assert len(columns["step"]) == 30
    assert "training range" in result["warnings"][0]
    assert "X reaches 100005" in capsys.readouterr().err.replace("100004", "100005")
    assert "calibrated for 10 steps" in result["warnings"][-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 60}, "actions for 59 steps"),
        ({"context": 61}, "60 unbroken rows"),
        ({"level": 90}, "--level"),
        ({"run": 1}, "no run 1"),
        ({"missing": (-9999,)}, "--missing does not apply"),
    ],
)
def test_refuses_what_it_cannot_do(folder, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        predicted(folder, tmp_path, recording(1, 1), **settings)
    assert not (tmp_path / "deep").exists()


@pytest.mark.parametrize(("zone", "expected"), [("", "T01:00:03"), ("+01:00", "T00:00:03Z")])
def test_dates_go_on_as_dates(folder, tmp_path, zone, expected):
    dates = np.datetime64("2024-01-01T01:00:00.050") + np.arange(60) * np.timedelta64(50, "ms")
    path = write_csv(
        tmp_path / "new.csv", recording(1, 1) | {"Time": [f"{date}{zone}" for date in dates]}
    )
    predict(PredictConfig(folder, path, out=tmp_path / "out.csv"))
    assert (
        (tmp_path / "out.csv").read_text().splitlines()[-1].startswith(f"10,2024-01-01{expected},")
    )


def test_a_saved_ensemble_predicts_as_its_run_does(folder, tmp_path):
    fmrl_jax.save(fmrl_jax.load(folder), tmp_path / "saved")
    _, ours = predicted(tmp_path / "saved", tmp_path, recording(1, 1), horizon=8)
    np.testing.assert_equal(ours, predicted(folder, tmp_path, recording(1, 1), horizon=8)[1])

    fmrl_jax.save(fmrl_jax.load(folder).calibration, tmp_path / "other")
    with pytest.raises(InputError, match="class Calibration, which predict cannot use"):
        predicted(tmp_path / "other", tmp_path, recording(1, 1))


def test_a_network_from_outside_is_given_again(tmp_path):
    data = load_trajectories(recording(30, 0), episode="trial")
    model = fit_dynamics(data, Residual, horizon=4, steps=20, members=1, loss_horizon=1)
    fmrl_jax.save(model, saved := tmp_path / "saved")
    with pytest.raises(InputError, match="--network"):
        predicted(saved, tmp_path, table := recording(1, 1))
    _, columns = predicted(saved, tmp_path, table, network="tests.own_networks:Residual")
    rows = np.column_stack([table["X"], table["=V"]])
    found = model.forecast(jax.random.key(0), rows[:56], table["action"][:59, None], horizon=4)
    np.testing.assert_allclose(columns["X"] - LEVEL, found.mean[:, 0] - LEVEL, atol=1e-4)


def test_never_overwrites_its_input(folder, tmp_path):
    path = write_csv(tmp_path / "new.csv", recording(1, 1))
    before = path.read_bytes()
    with pytest.raises(InputError, match="overwrite"):
        predict(PredictConfig(folder, path, out=path))
    assert path.read_bytes() == before


def test_empty_cells_cost_neither_the_context_nor_the_plan(folder, tmp_path):
    table, rows = recording(1, 1), np.arange(60)
    _, whole = predicted(folder, tmp_path, table, horizon=8)
    gone = {"X": np.isin(rows, [10, 49, 51]), "=V": np.isin(rows, [50, 55])}
    holed = table | {name: np.where(cells, np.nan, table[name]) for name, cells in gone.items()}
    out = tmp_path / "holed.csv"
    result = predict(
        PredictConfig(folder, write_csv(tmp_path / "log.csv", holed), horizon=8, out=out)
    )
    found = list(csv.DictReader(out.read_text().splitlines()))
    assert result["config"]["context"] == 52
    assert [row["'=V_recorded"] == "" for row in found] == gone["=V"][52:].tolist()
    np.testing.assert_allclose([float(row["X"]) for row in found], whole["X"], rtol=0, atol=0.03)
