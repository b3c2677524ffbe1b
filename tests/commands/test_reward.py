import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import roc_auc_score

import fmrl_jax
from fmrl_jax import DivergedError, InputError
from fmrl_jax.commands.reward.run import _digest
from fmrl_jax.data.files.sources import open_table
from fmrl_jax.jobs import PredictConfig, RewardConfig, predict, reward
from fmrl_jax.metrics.classes import auc
from fmrl_jax.rewards import fit_table_model
from fmrl_jax.rewards.plan import make_plan

pytestmark = pytest.mark.slow
SIGMA = np.array([[4.0, 0.16], [0.16, 0.01]])
NUMBERS = RewardConfig(target=("y", "z", "flat"), architecture="linear", steps=3000)
FORMULA = "=<b>big</b>"
LONG = pytest.mark.long


def gaussian(rows, seed=0):
    random = np.random.default_rng(seed)
    x, noise = random.uniform(-5, 5, rows), random.multivariate_normal([0, 0], SIGMA, rows)
    return {"x": x, "y": 1e6 + 3 * x + noise[:, 0], "z": noise[:, 1] - x / 10, "flat": 0 * x + 7}


def pets(rows=600):
    random = np.random.default_rng(0)
    colour, size = random.choice(["red", "blue"], rows), random.normal(size=rows).round(3)
    kind = np.where(colour == "red", "cat", np.where(size > 0, FORMULA, "small")).astype(object)
    kind[:2], sizes = ("rare", ""), np.where((colour == "red") & (size > 1), "", size.astype(str))
    names = [f"pet {index}" for index in range(rows)]
    return {"ID": np.arange(rows), "name": names, "colour": colour, "size": sizes, "kind": kind}


def write(path, columns, separator=",", title=""):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text(title + "".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        pytest.param({"method": "implicit", "entropy": 2.0}, np.linalg.inv(SIGMA), marks=LONG),
        ({"method": "heuristic"}, np.linalg.inv(SIGMA) / 2),
        pytest.param(
            {"covariance": "isotropic", "estimator": "reinforce"},
            np.eye(2) / np.trace(SIGMA),
            marks=LONG,
        ),
        pytest.param({"method": "identity", "covariance": "isotropic"}, np.eye(2), marks=LONG),
    ],
)
def test_the_reward_is_the_closed_form_in_the_table_s_units(tmp_path, settings, expected):
    result = reward(replace(NUMBERS, out=tmp_path, **settings), gaussian(20_000))
    (run,), units = result["runs"], np.sqrt(np.outer(*[np.diag(expected)] * 2))
    assert result["data"]["reward_rows"] == ["y", "z"]
    np.testing.assert_allclose(run["reward_matrix"] / units, expected / units, atol=0.08)
    least = multivariate_normal(cov=SIGMA).entropy()
    assert result["baselines"]["nll"]["nll"] == pytest.approx(
        least, abs=0.06 if "covariance" not in settings else 0.6
    )
    assert (run["metrics"]["nll"] < least + 0.1) == ("covariance" not in settings)
    assert run["metrics"]["mse"] < 0.1 < 0.9 < result["baselines"]["mean"]["mse"]

    found = fmrl_jax.load(tmp_path).predict({"X": [1.0]})
    assert found["y"][0] == pytest.approx(1e6 + 3, abs=0.15)
    assert found["flat_upper"][0] == 7
    if "covariance" not in settings:
        assert found["z_upper"][0] - found["z"][0] == pytest.approx(0.1645, rel=0.06)


@LONG
def test_squared_error_keeps_an_honest_spread_and_a_diverged_run_stops_no_other(tmp_path):
    config = replace(
        NUMBERS, method="mse", steps=1000, sweep=("learning_rate=1e30,0.02",), out=tmp_path
    )
    result = reward(config, gaussian(3000))
    assert [run["status"] for run in result["runs"]] == ["diverged", "finished"]
    assert result["best_runs"] == [1]
    assert result["runs"][1]["reward_matrix"] is None
    assert result["runs"][1]["metrics"]["coverage_90"] == pytest.approx(0.9, abs=0.03)


def test_classes_from_a_messy_file_to_predictions(tmp_path):
    file, out = write(tmp_path / "pets.csv", pets()), tmp_path / "run"
    config = RewardConfig(file, target=("Kind",), hidden=(16,), steps=400, out=out)
    result = reward(config)
    assert result["config"]["problem"] == "classification"
    assert result["data"]["inputs"] == ["colour", "size"]
    assert result["data"]["unlabelled_rows"] == 1
    assert "class rare" in result["warnings"][0]
    assert result["runs"][0]["metrics"]["accuracy"] > 0.95
    assert result["baselines"]["commonest"] | {"nll": 0} == {
        "accuracy": pytest.approx(0.5, abs=0.06),
        "auc": 0.5,
        "nll": 0,
    }
    assert "<b>" not in (out / "report.html").read_text()
    again = reward(config)
    assert (again["runs"], again["timing"]["resumed_steps"]) == (result["runs"], 800)

    new = write(
        tmp_path / "new.csv", {"SIZE": [-2, 2, "", 0], "colour": ["Blue", "blue", "RED", "pink"]}
    )
    (warning,) = predict(PredictConfig(out, new, out=tmp_path / "p.csv"))["warnings"]
    assert warning.startswith("1 cell(s) of colour")
    rows = list(csv.DictReader(Path(tmp_path / "p.csv").read_text().splitlines()))
    assert [row["kind"] for row in rows[:3]] == ["small", "'" + FORMULA, "cat"]
    assert float(rows[2]["p(kind=cat)"]) > 0.5
    model = fit_table_model(file, "Kind", hidden=[16], steps=400)
    jax.tree.map(np.testing.assert_array_equal, model, fmrl_jax.load(out))
    fmrl_jax.save(model, tmp_path / "saved")
    predict(PredictConfig(tmp_path / "saved", new, out=tmp_path / "saved.csv"))
    assert (tmp_path / "saved.csv").read_text() == (tmp_path / "p.csv").read_text()
    huge = write(tmp_path / "huge.csv", {"size": [0, 90], "colour": ["red", "red"]})
    (warning,) = predict(PredictConfig(out, huge, out=tmp_path / "p.csv"))["warnings"]
    assert "training range, so do not trust those rows: size reaches 90" in warning
    with pytest.raises(InputError, match="no column 'size'"):
        predict(PredictConfig(out, write(tmp_path / "few.csv", {"colour": ["red"], "a": [1]})))


def test_the_recipe_gives_the_command_s_model_from_arrays(tmp_path, monkeypatch, capfd):
    data, settings = gaussian(20_000), {"architecture": "linear", "steps": 3000, "seed": 3}
    reward(replace(NUMBERS, seed=3, out=tmp_path / "run"), data)
    capfd.readouterr()
    monkeypatch.chdir(tmp_path)
    inputs, targets = data["x"][:, None], np.column_stack([data[name] for name in NUMBERS.target])
    model, stored = fit_table_model(inputs, targets, **settings), fmrl_jax.load("run")
    assert (capfd.readouterr(), [path.name for path in tmp_path.iterdir()]) == (("", ""), ["run"])
    ours, theirs = model.predict(inputs[:5]), stored.predict({"x": data["x"][:5]})
    assert list(ours)[:4] == ["target_0", "target_0_lower", "target_0_upper", "target_1"]
    np.testing.assert_array_equal(list(ours.values()), list(theirs.values()))
    assert len(repr(model).splitlines()) == 7
    with pytest.raises(DivergedError, match="`learning_rate`"):
        fit_table_model(inputs, targets, learning_rate=1e30, **settings)


@pytest.mark.parametrize(
    ("data", "target", "settings", "phrase"),
    [
        (np.ones((30, 2)), np.ones(29), {}, "30 rows and `target` 29"),
        (np.ones((30, 2)), "y", {}, "`target` has the shape"),
        (np.ones((30, 2, 2)), np.ones(30), {}, "`data` has the shape"),
        (np.ones((30, 2)), ["cat"] * 30, {}, "Check `target` and `problem`"),
        (gaussian(30), np.ones(30), {}, "the names of some"),
        (gaussian(30), "y", {"metod": "nll"}, "Did you mean 'method'"),
    ],
)
def test_the_recipe_names_its_own_arguments(data, target, settings, phrase):
    with pytest.raises(InputError, match=phrase):
        fit_table_model(data, target, **settings)


def test_the_digest_of_a_table_is_that_in_released_folders(tmp_path):
    shutil.unpack_archive(
        Path(__file__).parents[1] / "stored/format-1.tar.xz", tmp_path, filter="data"
    )
    plan = make_plan(RewardConfig(target=("v",)), open_table(tmp_path / "series.csv"), 1)
    assert _digest(plan) == json.loads((tmp_path / "reward/config.json").read_text())["data_digest"]


def test_another_spelling_of_the_file_gives_the_same_rows(tmp_path):
    clean, config = pets(), RewardConfig(target=("kind",))
    other = clean | {"size": np.char.replace(clean["size"], ".", ",")}
    other["colour"] = [name.upper() if at % 2 else name for at, name in enumerate(clean["colour"])]
    files = write(tmp_path / "a.csv", clean), write(tmp_path / "b.csv", other, ";", "Our pets\n\n")
    first, second = (make_plan(config, open_table(file), 1).parts for file in files)
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_words_among_numbers_none_as_a_class_and_a_lone_text_column(tmp_path):
    columns = {
        "doors": ["2", "4", "5more"] * 20,
        "damage": ["None", "Mild", "NA"] * 19 + ["007"] * 3,
    }
    plan = make_plan(
        RewardConfig(target=("damage",), split=(31, 5, 5)),
        open_table(write(tmp_path / "a.csv", columns)),
        1,
    )
    assert (plan.template.classes, plan.unlabelled) == (("007", "Mild", "None"), 19)
    new = open_table(write(tmp_path / "b.csv", {"doors": ["5more", "few", "many"]}))
    assert plan.template.features.surprises(new)["doors"] >= 2
    table = open_table({"doors": columns["doors"], "y": np.arange(60.0)})
    plan = make_plan(RewardConfig(target=("y",)), table, 1)
    assert plan.template.features.columns[0].categories == ("5more",)
    assert "doors" in plan.warnings[0]
    with pytest.raises(InputError, match="plain numbers"):
        make_plan(
            RewardConfig(target=("y",)),
            open_table({"x": range(30), "y": [f"${n}" for n in range(30)]}),
            1,
        )


def test_test_rows_change_nothing_that_training_sees():
    data, config = gaussian(200), RewardConfig(target=("y",), drop=("z", "flat"))
    plan = make_plan(config, open_table(data), 1)
    standard = plan.template.features.encode(open_table(data))[:, 0]
    held = np.isin(standard, plan.parts["test"].inputs)
    changed = make_plan(config, open_table({k: np.where(held, 99, v) for k, v in data.items()}), 1)
    assert held.sum() == 40
    for part in ("training", "validation"):
        jax.tree.map(np.testing.assert_array_equal, plan.parts[part], changed.parts[part])


@pytest.mark.parametrize(
    ("values", "problem", "classes"),
    [([0, 1, 2], "auto", 3), ([0, 1, 2], "regression", 0), ([0.5, 1], "auto", 0),
     ([0.5, 1], "classification", 2), (range(30), "auto", 0),
     (["1", "2", "x", "X"], "auto", 3), ([True, False], "auto", 2)],
)  # fmt: skip
def test_the_problem_follows_from_the_target_unless_it_is_given(values, problem, classes):
    table = open_table({"x": np.arange(60.0), "y": np.resize(list(values), 60)})
    assert (
        len(make_plan(RewardConfig(target=("y",), problem=problem), table, 1).template.classes)
        == classes
    )


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"target": ()}, "--target"),
        ({"target": ("w",)}, "no column 'w'"),
        ({"drop": ("y",)}, "named twice"),
        ({"drop": ("x",)}, "no column to predict from"),
        ({"target": ("flat",)}, "needs 2 to 256"),
        ({"problem": "classification"}, "one --target"),
        ({"split": (0.98, 0.01, 0.01)}, "each part"),
        ({"method": "implicit", "estimator": "reinforce"}, "Hessian"),
        ({"entropy": 0.0}, "--entropy"),
        ({"hidden": (16_384,) * 400}, "memory"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(tmp_path, settings, phrase):
    with pytest.raises(InputError, match=phrase):
        reward(replace(NUMBERS, out=tmp_path / "run", **settings), gaussian(100))
    assert not (tmp_path / "run").exists()


def test_the_auc_is_scikit_learn_s():
    random = np.random.default_rng(0)
    scores, labels = random.multinomial(10, [0.3, 0.3, 0.4], 200) / 10, random.integers(0, 3, 200)
    assert auc(scores, labels) == pytest.approx(roc_auc_score(labels, scores, multi_class="ovr"))
