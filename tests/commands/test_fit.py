import json
from dataclasses import fields, replace

import jax
import numpy as np
import pytest
from sklearn.metrics import r2_score

import fmrl_jax
from fmrl_jax import DivergedError, InputError, cli
from fmrl_jax.backend import process
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import FitSettings, fit_dynamics
from fmrl_jax.jobs import CollectConfig, FitConfig, collect, fit
from fmrl_jax.runs import Trainer
from fmrl_jax.runs.files import flat_metrics
from tests.own_networks import Residual
from tests.systems import spring, spring_table, write_csv

pytestmark = pytest.mark.slow
QUICK = FitConfig(
    horizon=10,
    activation="silu",
    history=1,
    loss_horizon=4,
    members=2,
    hidden=(16, 16),
    steps=300,
    batch_size=64,
)
COLUMNS = {"episode": "trial", "actions": ("force",)}


def fit_table(folder, table, separator=",", **settings):
    path = write_csv(folder / "log.csv", table, separator)
    return fit(replace(QUICK, sources=(path,), out=folder / "run", **COLUMNS | settings))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return fit_table(tmp_path_factory.mktemp("clean"), spring_table(20))


def test_the_result_and_the_folder_have_their_documented_form(clean, request):
    folder = request.config.rootpath / clean["out"]
    assert json.loads((folder / "result.json").read_text(), parse_constant=pytest.fail) == clean
    assert list(clean["baselines"]) == ["persistence", "linear", "one-step"]
    (run,) = clean["runs"]
    assert (run["name"], run["seed"], run["status"]) == ("ensemble", 0, "finished")
    assert run["metrics"]["r2_mean"] > max(0.99, clean["baselines"]["linear"]["r2_mean"])
    assert run["metrics"]["r2_mean"] == pytest.approx(np.mean(run["r2_by_step"]))
    assert "10 steps (0.5 s)" in clean["verdict"]
    assert 0 < clean["timing"]["compile_s"] < clean["timing"]["total_s"]
    split = {name: part["episodes"] for name, part in clean["data"]["split"].items()}
    assert split == {"training": 14, "validation": 2, "test": 4}
    assert clean["best_runs"] == [0]
    assert {"format_version", "versions", "data_digest"} < set(
        json.loads((folder / "config.json").read_text())
    )
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert lines[19]["step"] == 300
    assert lines[19]["validation_mse"] < lines[0]["validation_mse"]
    page = (folder / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 8
    assert page.index("mean R²") < page.index("<table") < page.index("<img")


def recipe(**changes):
    settings = {field.name: getattr(QUICK, field.name) for field in fields(FitSettings)}
    return fit_dynamics(load_trajectories(spring_table(20), **COLUMNS), **settings | changes)


def test_the_recipe_gives_the_command_s_model_with_or_without_a_folder(clean, tmp_path, capfd):
    stored = fmrl_jax.load(clean["out"])
    jax.tree.map(np.testing.assert_array_equal, recipe(hidden=[16, 16]), stored)
    assert capfd.readouterr() == ("", "")
    recipe(trainer=Trainer(tmp_path))
    again = Trainer(tmp_path)
    jax.tree.map(np.testing.assert_array_equal, recipe(trainer=again), stored)
    assert again.resumed_steps == QUICK.steps
    with pytest.raises(InputError, match="other seeds"):
        recipe(trainer=Trainer(tmp_path), seed=1)
    with pytest.raises(InputError, match=r"no setting 'member'\. Did you mean 'members'"):
        recipe(member=2)
    with pytest.raises(InputError, match="Lower `horizon`"):
        recipe(horizon=500)


def test_a_job_whose_every_run_diverges_fails(clean, tmp_path, monkeypatch):
    with pytest.raises(DivergedError):
        recipe(learning_rate=1e30)
    result = fit_table(tmp_path, spring_table(20), learning_rate=1e30)
    monkeypatch.setattr(process, "configure_process", lambda: None)
    for runs, status in ((result["runs"], 1), (result["runs"] + clean["runs"], 0)):
        monkeypatch.setattr(fmrl_jax.jobs, "fit", lambda _, runs=runs: result | {"runs": runs})
        assert cli.main(["fit", "log.csv", "--json"]) == status


def test_a_network_from_outside_is_swept_stored_and_noticed_when_it_changes(tmp_path):
    config = FitConfig(network=Residual(), horizon=5, loss_horizon=1, members=2, steps=200)
    config = replace(config, sweep=("learning_rate=1e-5,0.02",), out=tmp_path)
    result = fit(config, spring())
    assert result["config"]["network"] == "tests.own_networks:Residual"
    assert [(run["name"], run["history"]) for run in result["runs"]] == [("ensemble", 2)] * 2
    assert result["best_runs"] == [1]
    assert result["runs"][1]["metrics"]["r2_mean"] > result["baselines"]["persistence"]["r2_mean"]
    assert fmrl_jax.load(tmp_path, 1, network=Residual).architecture == Residual()
    with pytest.raises(InputError, match="another network"):
        fit(replace(config, network=Residual(gain=0.2)), spring())


def test_a_semicolon_table_gives_the_same_result(clean, tmp_path):
    path = write_csv(tmp_path / "log.csv", {k.upper(): v for k, v in spring_table(20).items()}, ";")
    path.write_bytes(
        b"\xef\xbb\xbfRig 4\r\n\r\n" + path.read_bytes().replace(b".", b",").replace(b"\n", b"\r\n")
    )
    result = fit(replace(QUICK, sources=(path,), out=tmp_path / "run", **COLUMNS))
    errors = result["runs"][0]["metrics"]["free_run_rmse"]
    errors |= {name.lower(): errors.pop(name) for name in list(errors)}
    assert result["runs"] == clean["runs"]


def test_scales_levels_constants_and_odd_names_change_nothing(clean, tmp_path):
    table = spring_table(20)
    x, v = table.pop("x"), table.pop("v")
    table |= {
        "<b>$x^$": 1e6 + x,
        "=v": 1e-6 * v,
        "flat": np.full(len(x), 7.1),
        "force": 1e6 * table["force"],
    }
    result = fit_table(tmp_path, table)
    assert result["runs"][0]["metrics"]["r2_mean"] == pytest.approx(
        clean["runs"][0]["metrics"]["r2_mean"], abs=2e-3
    )
    assert "<b>" not in (tmp_path / "run" / "report.html").read_text()

    rows = np.column_stack([table[name] for name in ("<b>$x^$", "=v", "flat")])
    forecast = fmrl_jax.load(result["out"]).forecast(
        jax.random.key(0), rows[:1], table["force"][:3, None], horizon=3
    )
    np.testing.assert_allclose(forecast.mean[:, 0] - 1e6, x[1:4], atol=0.015)
    np.testing.assert_allclose(forecast.samples[..., 2], 7.1, rtol=1e-12)


@pytest.mark.long
def test_the_score_is_that_of_the_saved_model_and_test_data_changes_no_weight(tmp_path):
    data, held_out = load_trajectories(spring(20)), spring(3, seed=1)
    first, second = (
        fit(replace(QUICK, out=tmp_path / name), data, test=load_trajectories(arrays))
        for name, arrays in (
            ("a", held_out),
            ("b", held_out | {"actions": 5 * held_out["actions"]}),
        )
    )
    model = fmrl_jax.load(first["out"])
    jax.tree.map(np.testing.assert_array_equal, model, fmrl_jax.load(second["out"]))
    assert "act_0 reaches" in " ".join(second["warnings"])

    places = [(e, t) for e in range(3) for t in range(first["data"]["context"] - 1, 51)]
    assert len(places) == first["data"]["test_windows"]
    truths = np.array([held_out["next_observations"][e, t : t + 10] for e, t in places])
    means = np.array(
        [
            model.forecast(
                jax.random.key(0),
                held_out["observations"][e, t : t + 1],
                held_out["actions"][e, t : t + 10],
                horizon=10,
            ).mean
            for e, t in places
        ]
    )
    expected = r2_score(truths.reshape(len(places), -1), means.reshape(len(places), -1))
    assert first["runs"][0]["metrics"]["r2_mean"] == pytest.approx(expected, abs=1e-5)


def test_a_swept_run_is_the_run_alone_and_a_diverged_one_is_a_status(tmp_path_factory):
    def run(**settings):  # Muon would magnify the rounding.
        folder = tmp_path_factory.mktemp("run")
        return fit_table(folder, spring_table(20), optimiser="adamw", **settings)

    result = run(seeds=2, sweep=("learning_rate=1e30,0.01",))
    assert [
        (run["hparams"]["learning_rate"], run["seed"], run["status"]) for run in result["runs"]
    ] == [
        (1e30, 0, "diverged"),
        (1e30, 1, "diverged"),
        (0.01, 0, "finished"),
        (0.01, 1, "finished"),
    ]
    swept, alone = (flat_metrics(x["metrics"]) for x in (result["runs"][2], run()["runs"][0]))
    assert swept == pytest.approx(alone, rel=0.02)
    assert result["runs"][2]["metrics"] != result["runs"][3]["metrics"]
    assert "learning_rate = 0.01" in result["verdict"]


@pytest.mark.long
def test_cross_validation_chooses_and_the_likelihood_reports_its_weights(tmp_path):
    result = fit_table(
        tmp_path, spring_table(10, noise=0.1), loss_horizon=None, loss="nll", folds=2
    )
    (run,) = result["runs"]
    best = max(result["selection"], key=lambda row: row["validation_r2_mean"])
    assert [row for row in result["selection"] if row["chosen"]] == [best]
    assert best["loss_horizon"] == run["loss_horizon"] == result["config"]["loss_horizon"] > 1
    assert np.mean(run["cross_validation"]["validation_r2_by_fold"]) == best["validation_r2_mean"]
    assert len(set(run["cross_validation"]["r2_by_fold"])) == 2
    assert sum(run["implied_weights"]) == pytest.approx(1)


@pytest.mark.long
def test_short_episodes_shrink_the_horizon_and_a_task_gives_what_collect_does(tmp_path):
    task = {"episodes": 20, "physics": "mujoco", "noise": 0.01}
    config = replace(QUICK, sources=("hopper",), horizon=None, out=tmp_path / "run", **task)
    result = fit(config)
    assert 5 < result["config"]["horizon"] < 30
    assert "horizon shrank" in " ".join(result["notes"])

    collect(CollectConfig("hopper", out=tmp_path / "hopper.npz", **task))
    with (
        np.load(tmp_path / "hopper.npz") as saved,
        np.load(tmp_path / "run" / "episodes.npz") as kept,
    ):
        np.testing.assert_equal(dict(saved), dict(kept))
        assert saved["terminals"].sum() == 20
        within = ~saved["terminals"][:-1]
        np.testing.assert_array_equal(
            saved["next_observations"][:-1][within], saved["observations"][1:][within]
        )

    again = fit(replace(config, checkpoint_every=5))
    assert again["runs"] == result["runs"]
    assert again["timing"]["resumed_steps"] > 300
