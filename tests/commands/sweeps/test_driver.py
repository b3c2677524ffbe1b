import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError, jobs
from fmrl_jax.commands.common import sources
from fmrl_jax.runs.stopwatch import Stopwatch
from fmrl_jax.terminal import print_result
from tests.systems import spring_table, write_csv

pytestmark = pytest.mark.slow
SIZES = {"horizon": 5, "history": 1, "loss_horizon": 1, "members": 2, "steps": 100}
SIZES |= {"optimiser": "adamw"}  # Muon would magnify the rounding between a sweep and a lone run.
SWEEP = ("learning_rate=0.02,1e-7", "hidden=4,8x8")
PLAYED = jobs.FitConfig(("pendulum",), episodes=5, activation="silu", **SIZES)


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    path = write_csv(tmp_path_factory.mktemp("data") / "log.csv", spring_table(10))
    return jobs.FitConfig((path,), episode="trial", actions=("force",), activation="silu", **SIZES)


@pytest.fixture(scope="module")
def swept(quick, tmp_path_factory):
    config = replace(quick, sweep=SWEEP, seeds=2, out=tmp_path_factory.mktemp("sweep") / "run")
    return config, jobs.fit(config)


def scores(result, metric="r2_mean"):
    return [run["metrics"][metric] for run in result["runs"]]


def rows_of(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_static_values_form_groups_and_come_back_as_one_table(swept):
    config, result = swept
    assert json.loads((config.out / "result.json").read_text()) == result
    assert [part["static"] for part in result["parts"]] == [{"hidden": [4]}, {"hidden": [8, 8]}]
    assert [
        (x["learning_rate"], x["hidden"], x["seed"]) for x in rows_of(config.out / "runs.csv")
    ] == [
        (rate, size, seed) for rate in ("0.02", "1e-07") for size in ("4", "8x8") for seed in "01"
    ]
    (best,) = (row for row in result["summary"] if row["best"])
    assert best["validation"] == max(row["validation"] for row in result["summary"])
    assert "the best on validation data is learning_rate 0.02" in result["verdict"].lower()
    assert list(result["baselines"]) == ["persistence", "linear", "one-step"]
    lines = map(json.loads, (config.out / "metrics.jsonl").read_text().splitlines())
    assert {line["run"] for line in lines} == set(range(8))
    assert "The effect of each swept value" in (config.out / "report.html").read_text()


def test_a_swept_run_is_the_same_run_alone(swept, quick, tmp_path):
    config, result = swept
    alone = jobs.fit(replace(quick, hidden=(8, 8), learning_rate=0.02, seed=1, out=tmp_path / "a"))
    assert scores(alone) == pytest.approx([scores(result)[3]], rel=1e-3)
    ours, theirs = (
        np.concatenate([np.ravel(x) for x in jax.tree.leaves(model.params)])
        for model in (fmrl_jax.load(config.out, 3), fmrl_jax.load(alone["out"]))
    )
    assert ours == pytest.approx(theirs, abs=1e-2)
    jobs.predict(jobs.PredictConfig(config.out, quick.sources[0], run=3, out=tmp_path / "p.csv"))
    with pytest.raises(InputError, match="0 to 7"):
        fmrl_jax.load(config.out, 8)


def test_a_moved_sweep_trains_only_the_part_that_it_lacks(swept, tmp_path):
    config, result = swept
    config = replace(config, out=Path(shutil.copytree(config.out, tmp_path / "moved")))
    shutil.rmtree(config.out / "parts/1")
    again = jobs.fit(config)
    assert (again["runs"], again["timing"]["resumed_steps"]) == (result["runs"], 100)
    with pytest.raises(InputError, match="its sweep is '4 points"):
        jobs.fit(replace(config, sweep=("learning_rate=0.02,1e-6", SWEEP[1])))
    other = write_csv(tmp_path / "log.csv", spring_table(10, seed=1))
    with pytest.raises(InputError, match="other data"):
        jobs.fit(replace(config, sources=(other,)))


def test_shards_merge_into_the_table_of_the_whole(swept, tmp_path):
    config, result = swept
    folders = [tmp_path / name for name in "ab"]
    for index, folder in enumerate(folders):
        assert len(jobs.fit(replace(config, shard=f"{index + 1}/2", out=folder))["runs"]) == 4
    merged = jobs.report(jobs.ReportConfig(tuple(folders), out=tmp_path / "all.html"))
    assert scores(merged) == pytest.approx(scores(result), rel=1e-3)
    assert [row["name"] for row in merged["summary"]] == [row["name"] for row in result["summary"]]
    assert (len(rows_of(tmp_path / "all.csv")), merged["warnings"]) == (8, [])
    for row in rows_of(tmp_path / "all.csv"):
        own = rows_of(Path(row["folder"], "runs.csv"))[int(row["run_in_folder"])]
        assert own["r2_mean"] == row["r2_mean"]
    (folders[1] / "result.json").unlink()
    half = jobs.report(jobs.ReportConfig(tuple(folders), out=tmp_path / "all.html"))
    assert "missing: 0/2" in half["warnings"][0]
    with pytest.raises(InputError, match="same shard"):
        jobs.report(jobs.ReportConfig((folders[0], shutil.copytree(folders[0], tmp_path / "c"))))
    with pytest.raises(InputError, match="would overwrite"):
        jobs.report(jobs.ReportConfig(tuple(folders), out=config.sources[0].with_suffix(".html")))


def test_a_dry_run_foretells_the_sweep_and_writes_nothing(swept, tmp_path, capsys):
    config, result = swept
    with Stopwatch() as stopwatch:
        planned = jobs.fit(replace(config, dry_run=True, out=tmp_path / "run"))
    assert (stopwatch.timing()["compile_s"], list(tmp_path.iterdir())) == (0, [])
    assert (planned["plan"]["runs"], planned["plan"]["compilations"]) == (8, 2)
    for ours, real in zip(planned["runs"], result["runs"], strict=True):
        assert ours["seed"] == real["seed"]
        assert ours["hparams"].items() <= real["hparams"].items()
    used = sum(path.stat().st_size for path in config.out.rglob("*") if path.is_file())
    assert used / 2 < planned["plan"]["disk_bytes"] < 2 * used
    print_result(planned)
    assert "hidden 8x8" in capsys.readouterr().out


def test_a_fault_in_the_last_group_is_refused_before_the_first_trains(quick, tmp_path):
    with pytest.raises(InputError, match="With horizon 5000: "):
        jobs.fit(replace(quick, sweep=("horizon=5,5000",), out=tmp_path / "run"))
    assert not list(tmp_path.iterdir())


def test_nothing_is_chosen_across_files(quick, tmp_path):
    noisy = write_csv(tmp_path / "<noisy>.csv", spring_table(10, noise=0.2))
    files = json.dumps([str(quick.sources[0]), str(noisy)])
    (tmp_path / "a.toml").write_text(f"[grid]\nfile = {files}\nlearning_rate = [1e-7, 0.02]")
    result = jobs.fit(replace(quick, hidden=(4,), sweep=(tmp_path / "a.toml",), out=tmp_path / "a"))
    assert [row["best"] for row in result["summary"]] == [False, True, False, True]
    assert (len(result["baselines"]), result["verdict"].count("With sources")) == (6, 2)
    assert "<noisy>" not in (tmp_path / "a/report.html").read_text()


def test_a_folder_knows_the_values_of_its_file(quick, tmp_path):
    (path := tmp_path / "a.toml").write_text("[grid]\nlearning_rate = [0.02, 0.01]")
    config = replace(quick, hidden=(4,), sweep=(path,), out=tmp_path / "run")
    assert "parts" not in jobs.fit(config)
    path.write_text("[grid]\nlearning_rate = [0.02, 0.03]")
    with pytest.raises(InputError, match="its sweep is"):
        jobs.fit(config)


@pytest.mark.long
def test_policies_of_several_tasks_serve_the_other_commands(tmp_path):
    sizes = {"steps": 40, "hidden": (4,), "batch_size": 8, "test_episodes": 1}
    config = jobs.SacConfig("pendulum", sweep=("noise=0,0.1",), out=tmp_path / "run", **sizes)
    result = jobs.train(config)
    assert list(result["baselines"]) == ["random (noise 0)", "random (noise 0.1)"]
    out = tmp_path / "played.npz"
    jobs.collect(jobs.CollectConfig("pendulum", policy=config.out, run=1, episodes=1, out=out))
    shaking = jobs.RobustnessConfig(config.out, episodes=1, out=tmp_path / "shaken")
    with pytest.raises(InputError, match="differ in noise"):
        jobs.robustness(shaking)
    assert jobs.robustness(replace(shaking, run=1))["runs"][0]["hparams"]["noise"] == 0.1

    cloning = jobs.ImitateConfig("pendulum", demos=(out,), method="bc", **sizes)
    cloned = jobs.imitate(replace(cloning, sweep=("steps=1,40",), out=tmp_path / "cloned"))
    assert [row["steps"] for row in cloned["summary"]] == [1, 40]
    assert None not in [row["validation"] for row in cloned["summary"]]


@pytest.mark.long
def test_rewards_and_forecasts_choose_the_least_validation_error(tmp_path):
    x = np.random.default_rng(0).normal(size=402)
    table = write_csv(
        tmp_path / "table.csv", {"x": x[2:], "y": x[:-2], "z": 3 * x[2:], "sign": 1 * (x[2:] > 0)}
    )
    rewarding = jobs.RewardConfig(table, target=("z",), architecture="linear", method="nll")
    result = jobs.reward(replace(rewarding, sweep=("steps=1,400",), out=tmp_path / "reward"))
    assert [row["best"] for row in result["summary"]] == [False, True]
    mixed = replace(rewarding, sweep=("target=sign,z",), steps=400, out=tmp_path / "mixed")
    verdict = jobs.reward(mixed)["verdict"]
    assert "sign, the test accuracy is" in verdict
    assert "z, the test mean R² is" in verdict

    config = jobs.ForecastConfig(table, horizon=2, context=8, model="linear", learning_rate=0.05)
    out = tmp_path / "forecast"
    result = jobs.forecast(replace(config, sweep=("adapter=identity,linear",), out=out))
    assert (result["forecast_run"], result["summary"][1]["best"]) == (1, True)
    assert (out / "forecast.csv").read_text() == (out / "parts/1/forecast.csv").read_text()
    told = jobs.predict(jobs.PredictConfig(out, table, out=tmp_path / "next.csv"))
    assert "--run 1 did best" in told["notes"][-1]
    report = jobs.report(jobs.ReportConfig((out / "parts/0", out / "parts/1"), out=out / "a.html"))
    assert report["verdict"].startswith(f"The least MSE is that of {out / 'parts/1'}")


@pytest.mark.long
def test_parts_resume_at_another_level_and_give_its_interval(tmp_path, monkeypatch):
    table = write_csv(tmp_path / "table.csv", {"x": np.random.default_rng(0).normal(size=400)})
    config = jobs.ForecastConfig(table, horizon=2, model="linear", adapter="identity")
    parted = replace(config, sweep=("context=8",), out=tmp_path / "parted")
    jobs.forecast(parted)
    wide = rows_of(parted.out / "forecast.csv")
    assert jobs.forecast(replace(parted, level=0.5))["config"]["level"] == 0.5
    jobs.forecast(replace(config, context=8, level=0.5, out=tmp_path / "alone"))
    assert rows_of(parted.out / "forecast.csv") == rows_of(tmp_path / "alone/forecast.csv") != wide

    def cut_off(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("fmrl_jax.commands.forecast.run.write_result", cut_off)
        with pytest.raises(KeyboardInterrupt):
            jobs.forecast(parted)
    jobs.forecast(replace(parted, level=0.5))
    assert rows_of(parted.out / "forecast.csv") == rows_of(tmp_path / "alone/forecast.csv")


@pytest.mark.long
def test_parts_resume_with_another_number_of_environments(tmp_path):
    config = replace(PLAYED, sweep=("hidden=4",), num_envs=5, out=tmp_path)
    result, again = jobs.fit(config), jobs.fit(replace(config, num_envs=2))
    assert (again["runs"], again["timing"]["resumed_steps"]) == (result["runs"], 100)


def test_each_set_of_a_task_s_episodes_is_collected_once(tmp_path, monkeypatch):
    seeds, play = [], sources.play
    monkeypatch.setattr(sources, "play", lambda *given: seeds.append(given[1]) or play(*given))
    sweep = ("data_seed:hidden:noise=0:4:0,0:8x8:0,1:4:0,1:4:0.1",)
    result = jobs.fit(replace(PLAYED, sweep=sweep, out=tmp_path / "run"))
    assert seeds == [0, 1, 1]
    alone = jobs.fit(replace(PLAYED, hidden=(4,), data_seed=1, out=tmp_path / "alone"))
    assert scores(alone) == [scores(result)[2]]
    paths = (tmp_path / name / "episodes.npz" for name in ("run/parts/2", "alone"))
    np.testing.assert_equal(*(dict(np.load(path)) for path in paths))


def test_a_group_whose_model_diverges_is_a_status(tmp_path):
    table = spring_table(10)
    table["reward"] = -(table["x"] ** 2)
    sizes = {"steps": 10, "model_steps": 20, "hidden": (4,), "model_hidden": (4,), "members": 2}
    sizes |= {"history": 1, "loss_horizon": 1, "activation": "silu", "test_episodes": 1}
    columns = {"episode": "trial", "actions": ("force",), "rewards": "reward"}
    sweep = ("model_learning_rate=1e37,1e38",)
    result = jobs.train(jobs.OfflineConfig(sweep=sweep, out=tmp_path, **columns, **sizes), table)
    assert [run["status"] for run in result["runs"]] == ["diverged"] * 2
    assert "Lower --model-learning-rate" in result["warnings"][-1]


def test_the_log_goes_to_tensorboard_once_and_to_wandb(quick, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    config = replace(quick, hidden=(4,), seeds=2, out=(out := tmp_path / "run"))
    jobs.fit(replace(config, log=("tensorboard",)))
    result = jobs.fit(replace(config, log=("tensorboard", "wandb")))
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    lines = [line for line in lines if line["run"] == 1]
    events = EventAccumulator(str(out / "tensorboard/run-1")).Reload()
    curve = events.Scalars(name := f"{lines[0]['stage']}/validation_mse")
    assert [point.step for point in curve] == [line["step"] for line in lines]
    assert curve[-1].value == pytest.approx(lines[-1]["validation_mse"])
    assert events.Scalars("test/r2_mean")[0].value == pytest.approx(scores(result)[1])

    (stored,) = out.glob("wandb/offline-run-*/*.wandb")
    assert f"{name}/run-1".encode() in stored.read_bytes()
    (path,) = out.glob("wandb/offline-run-*/files/media/table/*.json")
    table = json.loads(path.read_text())
    assert [row[table["columns"].index("test/r2_mean")] for row in table["data"]] == scores(result)


@pytest.mark.long
def test_networks_are_swept_like_any_static_value(quick, tmp_path):
    config = replace(quick, history=None, activation="auto", steps=20, out=tmp_path)
    result = jobs.fit(replace(config, sweep=("network=mlp,gru",)))
    assert [run["hparams"]["network"] for run in result["runs"]] == ["mlp", "gru"]
    kinds = [type(fmrl_jax.load(tmp_path, run).architecture).__name__ for run in range(2)]
    assert ["mlp" in kinds[0].lower(), "gru" in kinds[1].lower()] == [True, True]
    assert sum(row["best"] for row in result["summary"]) == 1
