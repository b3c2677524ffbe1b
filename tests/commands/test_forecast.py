import csv
import json
from dataclasses import replace

import jax
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import DivergedError, InputError, metrics
from fmrl_jax.adapters import fit_forecaster, score_forecaster, selection
from fmrl_jax.adapters.selection import gain
from fmrl_jax.jobs import ForecastConfig, PredictConfig, forecast, predict
from fmrl_jax.pretrained import SeriesModel

pytestmark = pytest.mark.slow
KEY, ROWS, LEVEL = jax.random.key(0), 900, 1e6
SETTINGS = {"horizon": 2, "context": 24, "steps": 60, "learning_rate": 0.05, "hidden": [8]}
SMALL = ForecastConfig(model="linear", **SETTINGS)


def persistence(series):
    return series[-1:]


def columns():
    """Demand follows the price two hours later, on a large level."""
    price = np.random.default_rng(0).normal(size=ROWS + 2)
    dates = np.datetime64("2024-01-01T00") + np.arange(ROWS)
    return {
        "date": dates.astype("datetime64[s]").astype(str),
        "=price": price[2:],
        "<b>demand": LEVEL + price[:-2],
    }


def numbers():
    return np.column_stack(list(columns().values())[1:])


def save(path, table):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
    return path


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast")
    file = save(folder / "load.csv", columns())
    config = replace(SMALL, file=file, adapter="linear", out=folder / "run")
    return config, forecast(config, model=persistence)


def test_the_scores_are_those_of_the_saved_model_on_every_test_window(made):
    config, result = made
    model = fmrl_jax.load(config.out, model=persistence)
    assert isinstance(model, fmrl_jax.WorldModel)
    values = numbers()
    found = [
        model.forecast(jax.random.key(start), values[:start], horizon=2, num_samples=200)
        for start in range(720, 899)
    ]
    scale, truths = values[:630].std(axis=0), np.stack([values[t : t + 2] for t in range(720, 899)])
    errors = (np.stack([one.mean for one in found]) - truths) / scale
    samples = (np.stack([one.samples for one in found], axis=1) - truths) / scale
    scores = result["runs"][0]["metrics"]
    assert scores["mse"] == pytest.approx(np.mean(errors**2), rel=1e-3)
    assert scores["mae"] == pytest.approx(np.mean(abs(errors)), rel=1e-3)
    assert scores["crps"] == pytest.approx(metrics.crps(samples, 0 * errors).mean(), rel=0.03)
    covered = metrics.coverage(metrics.pit(samples, 0 * errors)).mean()
    assert scores["coverage_90"] == pytest.approx(covered, abs=0.02)
    assert 0.85 < covered < 0.95
    baselines = result["baselines"]
    assert list(baselines) == ["identity", "persistence", "seasonal", "ridge"]
    assert baselines["identity"]["mse"] == pytest.approx(baselines["persistence"]["mse"], rel=1e-4)
    assert scores["mse"] < 0.55 * baselines["identity"]["mse"]


def test_the_table_goes_on_from_the_files_end_and_names_stay_text(made):
    config, _ = made
    rows = read(config.out / "forecast.csv")
    assert [row["date"] for row in rows] == ["2024-02-07T12:00:00", "2024-02-07T13:00:00"]
    assert "'=price" in rows[0]
    for row in rows:
        lower, mean, upper = (float(row[f"<b>demand{end}"]) for end in ("_lower", "", "_upper"))
        assert LEVEL - 4 < lower < mean < upper < LEVEL + 4
    assert "<b>demand" not in (config.out / "report.html").read_text()


def test_a_saved_model_works_under_transformations(made):
    model = fmrl_jax.load(made[0].out, model=persistence)
    context = numbers()[:30].astype(np.float32)

    def total(model, rows):
        return model.forecast(KEY, rows, horizon=5).mean[:, 0].sum()

    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(total, 1), (None, 0)))(
        model, context[None]
    )
    assert float(values[0]) == pytest.approx(float(total(model, context)), abs=1e-3)
    assert np.isfinite(gradients).all()
    assert not gradients[0, :6].any()
    with pytest.raises(InputError, match="your own model"):
        fmrl_jax.load(made[0].out)


def test_predict_repeats_the_forecast_and_goes_over_rows_with_missing_values(made, tmp_path):
    config, out = made[0], tmp_path / "out.csv"
    (tmp_path / "sixth.py").write_text("def last(series):\n    return series[-1:]\n")
    asked = PredictConfig(config.out, config.file, model=f"{tmp_path}/sixth.py:last", out=out)
    predict(asked)
    assert read(out) == read(config.out / "forecast.csv")

    predict(replace(asked, context=100, horizon=3))
    assert [float(row["'=price_recorded"]) for row in read(out)] == list(
        columns()["=price"][100:103]
    )

    table = columns()
    table["=price"][-1] = -9999
    result = predict(replace(asked, file=save(tmp_path / "late.csv", table), missing=(-9999,)))
    assert read(out)[0]["date"] == "2024-02-07T12:00:00"
    assert "lack values" in result["warnings"][0]

    table["=price"][-1] = 1e9
    result = predict(replace(asked, file=save(tmp_path / "far.csv", table)))
    assert "leaves the training range" in result["warnings"][-1]


def test_the_same_command_resumes_to_the_same_numbers(made):
    config, result = made
    again = forecast(config, model=persistence)
    assert again["timing"]["resumed_steps"] == 60
    assert again["runs"] == result["runs"]
    with pytest.raises(InputError, match="another model"):
        forecast(config, model=lambda series: series[-2:])
    with pytest.raises(InputError, match="other data"):
        forecast(
            replace(config, file=None), columns() | {"more": np.arange(ROWS)}, model=persistence
        )


def test_a_function_that_changes_only_its_late_steps_is_another_model(tmp_path, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("fmrl_jax.commands.forecast.run.announce", stop)
    config = replace(SMALL, horizon=12, adapter="identity", out=tmp_path)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            forecast(config, columns(), model=lambda series: series[-12:])
    with pytest.raises(InputError, match="another model"):
        forecast(config, columns(), model=lambda series: series[-12:].at[-1].set(0))


def test_a_model_s_folder_with_other_weights_is_another_model(tmp_path, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    model = SeriesModel(with_head, None, 24, features=3)
    monkeypatch.setattr("fmrl_jax.commands.forecast.run.announce", stop)
    monkeypatch.setattr("fmrl_jax.adapters.plan.load_series_model", lambda name: model)
    (weights := tmp_path / "model.safetensors").write_text("first")
    config = replace(SMALL, model=str(tmp_path), out=tmp_path / "run")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            forecast(config, columns())
    weights.write_text("other")
    with pytest.raises(InputError, match="another model"):
        forecast(config, columns())


def test_the_recipe_gives_the_command_s_model_and_scores_with_no_folder(
    made, tmp_path, monkeypatch, capfd
):
    config, result = made
    monkeypatch.chdir(tmp_path)
    stored, values = fmrl_jax.load(config.out, model=persistence), numbers()
    capfd.readouterr()
    for series in (columns(), values):
        model = fit_forecaster(series, persistence, adapter="linear", **SETTINGS)
        for ours, theirs in zip(*map(jax.tree.leaves, (model, stored)), strict=True):
            np.testing.assert_array_equal(ours, theirs)
        assert score_forecaster(model, series, start=-180) == result["runs"][0]["metrics"]
    assert (model.schema.observations, len(repr(model).splitlines())) == (
        ("column_0", "column_1"),
        7,
    )
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])
    assert score_forecaster(stored, values, start=720) == result["runs"][0]["metrics"]
    with pytest.raises(InputError, match="earlier `start`"):
        score_forecaster(stored, values, start=-1)
    with pytest.raises(InputError, match="Give the forecaster's"):
        score_forecaster(stored, values[:, :1])
    with pytest.raises(DivergedError, match="`learning_rate`"):
        fit_forecaster(values, persistence, adapter="linear", **SETTINGS | {"learning_rate": 1e30})


@pytest.mark.parametrize(
    ("series", "settings", "message"),
    [
        (np.ones((4, 3, 2)), {}, "shape"),
        ([["a", "b"]], {}, "no array of numbers"),
        (None, {"adaptor": "pca"}, "Did you mean 'adapter'"),
        (None, {"adapter": "pca", "components": 3}, "`components` is 3"),
        (None, {"seed": -1}, "`seed`"),
    ],
)
def test_the_recipe_names_its_own_arguments(series, settings, message):
    with pytest.raises(InputError, match=message):
        fit_forecaster(numbers() if series is None else series, "linear", **settings)


def test_predict_takes_a_saved_forecaster(made, tmp_path):
    config, out = made[0], tmp_path / "out.csv"
    fmrl_jax.save(fmrl_jax.load(config.out, model=persistence), tmp_path / "saved")
    (tmp_path / "saved_last.py").write_text("def last(series):\n    return series[-1:]\n")
    own = f"{tmp_path}/saved_last.py:last"
    predict(PredictConfig(tmp_path / "saved", config.file, model=own, out=out))
    assert read(out) == read(config.out / "forecast.csv")


def with_head(weights, series, horizon):
    return series[:, -1:], series[:, -3:]


def test_auto_keeps_a_clear_gain_and_never_looks_at_test_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "AUTO", selection.AUTO[:2])
    model, found = SeriesModel(with_head, None, 24, features=3), []
    changed = columns()
    changed["=price"][720:] *= -7
    for name, table in (("a", columns()), ("b", changed)):
        config = replace(SMALL, split=(705, 15, 180), out=tmp_path / name, budget=1e4)
        found.append(forecast(config, table, model=model))
    first, second = found
    assert first["data"]["folds"] == 3
    assert first["selection"] == second["selection"]
    assert first["runs"][0]["adapter"] != "identity"
    assert first["runs"][0]["metrics"]["mse"] != second["runs"][0]["metrics"]["mse"]
    ours, theirs = (jax.tree.leaves(fmrl_jax.load(one["out"], model=model)) for one in found)
    recipe = fit_forecaster(columns(), model, split=(705, 15, 180), budget=1e4, **SETTINGS)
    for a, b, c in zip(ours, theirs, jax.tree.leaves(recipe), strict=True):
        np.testing.assert_array_equal(a, b)
        np.testing.assert_array_equal(a, c)

    # A resumed search goes by the first one's seconds, and not by its own.
    search = config.out / "checkpoints/search.json"
    assert len(json.loads(search.read_text())) == 3
    search.write_text("[1, 1e4]")
    assert forecast(config, changed, model=model)["notes"][-1].endswith("no time for: linear.")


def test_a_gain_that_one_stretch_or_one_fold_makes_is_not_clear():
    identity, blocks = np.ones((2, 50)), np.arange(100).reshape(2, 50) // 10
    assert gain(identity, 0.9 * identity, blocks) == (pytest.approx(0.1), True)
    assert not gain(identity, 0.995 * identity, blocks)[1]
    assert not gain(identity, np.where(blocks % 5 == 0, 0.0, 1.05), blocks)[1]
    assert not gain(identity, np.array([[0.1], [1.01]]) * identity, blocks)[1]
    assert not gain(identity, np.inf * identity, blocks)[1]


def test_with_no_time_auto_is_the_identity_and_says_so(tmp_path):
    late = {
        "flat": np.ones(ROWS),
        "moved": 5.0 * (np.arange(ROWS) > 800),
        "cut": np.sin(np.arange(ROWS)),
    }
    late["cut"][-1] = np.nan
    result = forecast(replace(SMALL, budget=0, calibration="none", out=tmp_path), columns() | late)
    assert [row["moved"] for row in read(tmp_path / "forecast.csv")] == ["5.0", "5.0"]
    assert result["runs"][0]["metrics"] == result["baselines"]["identity"]
    assert "left no time" in result["notes"][-1]
    assert {row["flat_upper"] for row in read(tmp_path / "forecast.csv")} == {"1.0"}


@pytest.mark.long
def test_the_closed_form_learns_each_series_drift(tmp_path):
    table = {"a": np.arange(ROWS) + np.sin(np.arange(ROWS)), "b": np.arange(ROWS) ** 0.999 + 1}
    config = replace(SMALL, adapter="closed-form", horizon=1, out=tmp_path)
    result = forecast(config, table, model=lambda series: series[-1:] + 0.5)
    assert result["runs"][0]["metrics"]["mse"] < 1e-3 * result["baselines"]["identity"]["mse"]


@pytest.mark.parametrize(
    ("settings", "stages"),
    [
        pytest.param(
            {
                "adapter": "linear-vae",
                "training": "both",
                "head": "with",
                "learn_sigma": True,
                "calibration": "none",
            },
            2,
            marks=pytest.mark.long,
        ),
        ({"adapter": "pca", "head": "after", "sweep": ("learning_rate=0.05,1e30",)}, 1),
    ],
)
def test_the_modes_train_the_head(tmp_path, settings, stages):
    model = SeriesModel(with_head, None, 24, features=3)
    result = forecast(replace(SMALL, out=tmp_path, **settings), columns(), model=model)
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert len({json.loads(line)["stage"] for line in lines}) == stages
    assert result["runs"][0]["metrics"]["mse"] < 0.6 * result["baselines"]["identity"]["mse"]
    params = fmrl_jax.load(tmp_path, model=model).predictor.adapter.params
    assert params["head"].any()
    assert params["log_sigma"].any() == ("learn_sigma" in settings)
    assert [run["status"] for run in result["runs"][1:]] == ["diverged"] * ("sweep" in settings)


@pytest.mark.parametrize(
    ("settings", "model", "message"),
    [
        ({"horizon": 200}, None, "What fits: --horizon 83 or less"),
        ({"head": "before"}, None, "no head to tune"),
        ({"adapter": "pca", "components": 3}, None, "at most 2"),
        ({"adapter": "flow", "halves": "encoder"}, None, "does not apply to flow"),
        ({"adapter": "closed-form"}, lambda series: series[-1:] ** 2, "needs a linear model"),
        ({}, lambda series: series.mean(), "array of one dimension"),
        ({}, lambda series: np.asarray(series), "that JAX can trace"),
        ({}, lambda series: series[-1:] * np.nan, "not finite"),
        ({"model": "nowhere:nothing"}, None, "cannot be imported"),
        ({"observations": ("volume",)}, None, "no column 'volume'"),
        ({"batch_size": 2**20, "seeds": 60_000}, None, "GB of memory"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(tmp_path, settings, model, message):
    with pytest.raises(InputError, match=message):
        forecast(replace(SMALL, out=tmp_path / "run", **settings), columns(), model=model)
    assert not (tmp_path / "run").exists()
