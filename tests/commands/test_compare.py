import json
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import r2_score

import fmrl_jax
from fmrl_jax import Forecast, InputError
from fmrl_jax.data import load_trajectories
from fmrl_jax.incontext import ContextKernel, ContextLinear, compare_models
from fmrl_jax.jobs import CompareConfig, FitConfig, compare, fit
from fmrl_jax.terminal import print_result
from tests.systems import spring_table, wheel, write_csv

pytestmark = pytest.mark.slow
GPT2 = "distilbert/distilgpt2"
COLUMNS = {"episode": "trial", "actions": ("force",)}
SIZES = {"context": 60, "horizon": 5, "windows": 6, "context_lengths": 2}
QUICK = CompareConfig(**SIZES, **COLUMNS)


def run(folder, table, own=None, **settings):
    folder.mkdir(exist_ok=True)
    path = write_csv(folder / "log.csv", table)
    return compare(replace(QUICK, sources=(path,), out=folder / "run", **settings), models=own)


def untimed(part):
    return json.loads(json.dumps(part), object_hook=lambda found: found | {"seconds": 0})


class Spy:
    def __init__(self, value=0.0):
        self.requests, self.value = [], value

    def forecast(self, key, observations, actions=None, *, horizon, num_samples=32):
        self.requests.append((observations.copy(), actions.copy()))
        observations[:] = 0
        mean = np.full((horizon, observations.shape[1]), self.value)
        return Forecast(mean, np.stack([mean] * num_samples))


def test_the_scores_are_those_worked_out_from_the_windows(tmp_path, capsys):
    table, first, second = spring_table(3, 100), Spy(), Spy(np.nan)
    result = run(
        tmp_path, table, {"<b>$zero$": first, "broken": second}, models=("Persistence", "linear")
    )
    rows, starts = np.stack([table["x"], table["v"]], axis=1), result["data"]["window_starts"]
    contexts = np.stack([rows[start - 60 : start] for start in starts])
    truths = np.stack([rows[start : start + 5] for start in starts])
    held, linear, _, broken = result["runs"]
    errors = (truths - contexts[:, -1:]) / contexts.std(axis=1, keepdims=True)
    assert held["name"] == "Persistence"
    assert held["metrics"]["mse"] == pytest.approx((errors**2).mean(), rel=1e-4)
    r2 = r2_score(truths.reshape(6, -1), np.tile(contexts[:, -1], 5))
    assert held["metrics"]["r2_mean"] == pytest.approx(r2, rel=1e-4)
    assert held["intervals"]["mse"][0] < held["metrics"]["mse"] < held["intervals"]["mse"][1]
    assert list(held["one_step_mse_by_context"]) == ["30", "60"]
    assert linear["metrics"]["mse"] < held["metrics"]["mse"] / 10
    assert broken["status"] == "diverged"
    for spy in (first, second):
        np.testing.assert_array_equal([seen for seen, _ in spy.requests[:6]], contexts)
    np.testing.assert_array_equal(first.requests[0][1][:, 0], table["force"][:64])

    assert result["ranking"][0]["name"] == "linear"
    assert "None of your models beats that baseline" in result["verdict"]
    assert (
        json.loads((tmp_path / "run/result.json").read_text(), parse_constant=pytest.fail) == result
    )
    page = (tmp_path / "run/report.html").read_text()
    assert page.count('src="data:image/png') == 4
    assert "&lt;b&gt;$zero$" in page
    print_result(result)
    assert "broken (diverged)" in capsys.readouterr().out


@pytest.mark.long
def test_changing_rows_after_the_context_changes_no_forecast(tmp_path):
    from fmrl_jax.runs.checkpoints import read_arrays

    models = ("mean", "linear", "ensemble", *(f"{x}:{GPT2}" for x in ("vicl", "dicl-s", "dicl-sa")))
    table, forecasts = spring_table(1, 65), []
    for name, shift in (("first", 0), ("second", 50)):
        changed = table | {"x": table["x"] + shift * (np.arange(65) >= 60)}
        run(tmp_path / name, changed, models=models, samples=4, context_lengths=1)
        saved = sorted((tmp_path / name / "run/checkpoints").glob("model*/0"))
        paths = [[read_arrays(path)[key] for key in ("errors", "lower", "upper")] for path in saved]
        forecasts.append(np.array(paths) + np.array([shift, 0]))
    assert len(forecasts[0]) == len(models)
    np.testing.assert_allclose(*forecasts, atol=1e-9)


def test_a_broken_off_comparison_goes_on_to_the_same_numbers(tmp_path):
    table = spring_table(3, 100)
    whole = run(tmp_path, table, checkpoint_every=0)
    for part in ("model2/4", "model2/5", "model2-contexts"):
        shutil.rmtree(tmp_path / "run/checkpoints" / part)
    resumed = run(tmp_path, table)
    assert resumed["timing"]["resumed_items"] == 2 * 12 + 4
    assert untimed(resumed["runs"]) == untimed(whole["runs"])
    with pytest.raises(InputError, match="horizon"):
        run(tmp_path, table, horizon=4)


@pytest.mark.long
def test_levels_scales_and_a_constant_column_change_no_score(tmp_path):
    table = spring_table(3, 100, noise=0.01)
    odd = table | {"x": 1e6 + table["x"], "v": 1e-6 * table["v"], "fixed": np.full(300, 0.1)}
    clean, found = (run(tmp_path / name, x)["runs"][2] for name, x in (("a", table), ("b", odd)))
    assert found["metrics"]["mse"] == pytest.approx(clean["metrics"]["mse"], rel=0.05)
    assert found["mse_by_dimension"][2] is None


@pytest.mark.long
def test_angles_wrap_and_discrete_actions_help(tmp_path):
    columns = {"episode": "episode", "actions": ("action",), "discrete": True, "angles": ("angle",)}
    held, _, linear = run(tmp_path, wheel(3, 100), horizon=1, windows=100, **columns)["runs"]
    assert held["mse_by_dimension"][0] < 0.5
    assert linear["mse_by_dimension"][1] < 1e-3


@pytest.mark.long
def test_a_run_folder_is_scored_as_it_is_and_warned_of_on_its_own_rows(tmp_path):
    table, folder = spring_table(10, 100), tmp_path / "model"
    sizes = {"history": 1, "loss_horizon": 1, "activation": "silu", "members": 2, "steps": 300}
    path = write_csv(tmp_path / "train.csv", table)
    fit(FitConfig((path,), horizon=5, hidden=(16, 16), out=folder, **sizes, **COLUMNS))
    seen = run(tmp_path / "seen", table, models=(folder,))
    assert "was trained on these rows" in seen["warnings"][0]
    fresh = spring_table(3, 100, seed=1)
    swapped = {name.upper(): fresh[name] for name in reversed(fresh)}
    found = run(tmp_path / "fresh", swapped, models=(folder,))
    assert found["warnings"] == []
    assert Path(found["runs"][0]["name"]) == folder
    assert found["runs"][0]["metrics"]["mse"] < found["baselines"]["persistence"]["mse"] / 20
    del fresh["v"]
    with pytest.raises(InputError, match=r"\bv\b"):
        run(tmp_path / "lacking", fresh, models=(folder,))

    from fmrl_jax.jobs import EvaluateConfig, evaluate

    with pytest.raises(InputError, match="needs future actions"):
        evaluate(EvaluateConfig((path,), model=folder, rewards="x", **COLUMNS))


@pytest.mark.long
def test_a_task_s_short_episodes_shrink_the_context(tmp_path):
    result = compare(CompareConfig(("pendulum",), episodes=2, context_lengths=1, out=tmp_path))
    assert result["config"]["context"] == 135
    assert "The context shrank from 300 to 135" in result["notes"][0]


def test_a_column_that_moves_only_in_the_horizon_is_named(tmp_path):
    table = spring_table(1, 65)
    table["valve"] = np.arange(len(table["x"])) // 62 * 1000
    assert any(
        "leave out" in n and "valve" in n for n in run(tmp_path, table, models=("mean",))["notes"]
    )


def test_the_recipe_gives_the_command_s_numbers_and_writes_nothing(tmp_path, monkeypatch, capsys):
    table, own = spring_table(3, 100), {"zero": Spy()}
    result = run(tmp_path, table, own, models=("linear",), seed=3)
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    capsys.readouterr()
    data = load_trajectories(table, **COLUMNS)
    found = compare_models(data, {"linear": "linear"} | own, seed=3, **SIZES)
    assert ([*empty.iterdir()], *capsys.readouterr()) == ([], "", "")
    assert found["window_starts"] == result["data"]["window_starts"]
    for part in ("runs", "baselines", "ranking"):
        assert untimed(found[part]) == untimed(result[part])


def test_the_recipe_s_refusals_name_arguments():
    class OneColumn:
        def forecast(self, key, observations, actions=None, **sizes):
            return Spy().forecast(key, observations[:, :1], actions, **sizes)

    data = load_trajectories(spring_table(3, 100), **COLUMNS)
    for models, settings, message in [
        (["mean"], {"context": 300}, "Lower `context` or `horizon`"),
        (["mean"], {"window": 3}, "Did you mean 'windows'"),
        (["mean"], {"network": "gru"}, "`network` applies to the model ensemble"),
        ([Spy()], {}, "Give a dict"),
        ({"narrow": OneColumn()}, SIZES, r"shape \(5, 1\).*Return \(5, 2\)"),
    ]:
        with pytest.raises(InputError, match=message):
            compare_models(data, models, **settings)


def test_a_model_from_a_module_is_scored_anew_after_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "changing", module := ModuleType("changing"))
    table, errors = spring_table(3, 100), []
    for value in (0.0, 100.0):
        module.model = Spy(value)
        errors.append(run(tmp_path, table, models=("changing:model",))["runs"][0]["metrics"]["mse"])
    assert errors[1] > 1000 * errors[0]


def test_a_saved_model_is_scored_and_another_in_its_folder_does_not_resume(tmp_path):
    table, folder = spring_table(3, 100), tmp_path / "saved"
    fmrl_jax.save(ContextLinear(), folder)
    result = run(tmp_path, table, models=(folder,))
    assert result["runs"][0]["metrics"]["mse"] == pytest.approx(
        result["baselines"]["linear"]["mse"]
    )
    with pytest.raises(InputError, match="--network applies to"):
        run(tmp_path / "idle", table, models=(folder,), network="gru")
    shutil.rmtree(folder)
    fmrl_jax.save(ContextKernel(), folder)
    with pytest.raises(InputError, match="another model in"):
        run(tmp_path, table, models=(folder,))


@dataclass(frozen=True)
class Lagged:
    """A linear network on the two latest rows."""

    gain: float = 1.0
    history: int = 2

    def init(self, key, obs_size, act_size):
        return jnp.zeros((2 * obs_size + act_size, obs_size))

    def encode(self, params, observations, actions, mask):
        return observations

    def step(self, params, state, action):
        following = state[1] + self.gain * jnp.append(state, action) @ params
        return jnp.stack([state[1], following]), following


def test_the_ensemble_trains_a_network_of_one_s_own_and_resumes_no_other(tmp_path):
    table, settings = spring_table(1, 65), {"models": ("ensemble",), "context_lengths": 1}
    # A network that cannot learn repeats the last row, which the default one would beat by far.
    result = run(tmp_path, table, network=Lagged(gain=0.0), **settings)
    held = result["baselines"]["persistence"]["mse"]
    assert result["runs"][0]["metrics"]["mse"] == pytest.approx(held, rel=0.01)
    with pytest.raises(InputError, match="another network"):
        run(tmp_path, table, network=Lagged(), **settings)


@pytest.mark.long
def test_the_ensemble_takes_a_history_longer_than_its_validation_rows(tmp_path):
    settings = {"models": ("ensemble",), "context_lengths": 2, "network": "gru"}
    result = run(tmp_path, spring_table(1, 65), **settings)
    assert result["runs"][0]["metrics"]["mse"] < result["baselines"]["persistence"]["mse"] / 2


@pytest.mark.long
def test_network_supplies_the_code_of_a_folder_and_new_weights_do_not_resume(tmp_path):
    table, folder = spring_table(3, 100), tmp_path / "saved"
    data = load_trajectories(spring_table(10, 100, seed=1), **COLUMNS)
    model = fmrl_jax.dynamics.fit_dynamics(data, Lagged(), horizon=5, steps=300, loss_horizon=1)
    fmrl_jax.save(model, folder)
    with pytest.raises(InputError, match="--network"):
        run(tmp_path, table, models=(folder,))
    result = run(tmp_path, table, models=(folder,), network=Lagged())
    assert result["runs"][0]["metrics"]["mse"] < result["baselines"]["persistence"]["mse"] / 2
    shutil.rmtree(folder)
    fmrl_jax.save(model.replace(params=jax.tree.map(jnp.negative, model.params)), folder)
    with pytest.raises(InputError, match="another model in"):
        run(tmp_path, table, models=(folder,), network=Lagged())
