"""``fit`` on the logs of machines."""

import jax
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import fit_dynamics, free_run
from fmrl_jax.jobs import FitConfig, PredictConfig, fit, predict
from tests.systems import machine, write_csv

pytestmark = pytest.mark.slow
PLANT = {"delay": 20, "direct": 0.3, "bend": 1.0}


def log(**options):
    return load_trajectories(machine(**options), actions=["u"])


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    config = FitConfig(
        order=2, members=1, steps=30, loss_horizon=40, out=tmp_path_factory.mktemp("a")
    )
    return fit(config, log(**PLANT))


@pytest.mark.long
def test_a_late_saturating_action_with_feedthrough_is_followed_down_to_the_noise(fitted):
    (run,), linear = fitted["runs"], fitted["baselines"]["linear"]
    assert (run["network"], run["delays"], run["linear"]) == ("state-space", [20], False)
    assert run["metrics"]["free_run_rmse"]["y"] < 0.02 < 0.1 < linear["free_run_rmse"]["y"]
    assert "linear" not in fitted["ties"]
    assert free_run(fmrl_jax.load(fitted["out"]), log(**PLANT, seed=1), context=40).rmse["y"] < 0.03


@pytest.mark.long
def test_predict_runs_freely_through_a_plan_of_100_000_rows(fitted, tmp_path):
    rows = machine(100_040, **PLANT, seed=2)
    plan = write_csv(
        tmp_path / "plan.csv", rows | {"y": np.append(rows["y"][:40], [np.nan] * 10**5)}
    )
    predict(PredictConfig(fitted["out"], plan, horizon=10**5, out=tmp_path / "out.csv"))
    found = np.genfromtxt(tmp_path / "out.csv", delimiter=",", names=True)
    assert np.median(np.abs(found["y"] - rows["y"][40:])) < 0.02


@pytest.mark.long
@pytest.mark.parametrize("optimiser", ["gauss-newton", "muon"])
def test_a_refit_learns_what_only_the_last_rows_show(optimiser):
    u = np.random.default_rng(0).uniform(-1, 1, 600) * np.where(np.arange(600) < 430, 1, 3)
    data = load_trajectories(
        {"y": np.tanh(np.roll(u, 1)) + np.roll(u, 1) ** 2, "u": u}, actions=["u"]
    )
    sizes = {"hidden": (8,), "history": 1, "loss_horizon": 1, "activation": "silu", "members": 2}
    sizes |= {"optimiser": optimiser, "horizon": 2, "weight_decay": 0.0}
    first, again = (fit_dynamics(data, refit=refit, **sizes) for refit in (False, True))
    assert free_run(again, data).mse < free_run(first, data).mse / 2
    assert again.coordinates.actions.extremes()[1] > 2.5 > first.coordinates.actions.extremes()[1]
    jax.tree.map(np.testing.assert_array_equal, again.calibration, first.calibration)


@pytest.mark.long
def test_a_named_integrator_holds_on_any_level():
    model = fit_dynamics(log(integrate=True), order=2, members=1, steps=20, integrators=["y"])
    rows = machine(integrate=True, seed=1)
    far = load_trajectories(rows | {"y": rows["y"] + 1e4}, actions=["u"])
    assert free_run(model, far).rmse["y"] < 0.05 * rows["y"].std()


@pytest.mark.long
@pytest.mark.parametrize("held_out", [False, True])
def test_a_refit_that_diverges_leaves_the_model_as_it_was(monkeypatch, tmp_path, held_out):
    monkeypatch.setattr("fmrl_jax.dynamics.recipe.refit", lambda *given: None)
    sizes = {"hidden": (4,), "history": 1, "loss_horizon": 1, "activation": "silu", "members": 2}
    sizes |= {"steps": 5, "horizon": 2, "refit": True}
    data, test = ({"y": np.sin(np.arange(300) * rate)} for rate in (0.3, 0.4))
    result = fit(FitConfig(out=tmp_path, **sizes), data, test=test if held_out else None)
    assert sum("run 0 again on all the rows diverged" in x for x in result["warnings"]) == 1
    assert not any("trained again" in x for x in result["notes"])
    assert fmrl_jax.load(tmp_path).members == 2
    with pytest.raises(fmrl_jax.DivergedError, match="all the rows"):
        fit_dynamics(data, **sizes)
