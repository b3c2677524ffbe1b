import pytest

from fmrl_jax.commands.fit.verdict import fit_verdict
from fmrl_jax.commands.forecast.report import forecast_verdict
from fmrl_jax.reports.verdict import best_runs


def run(r2, validation=0.5, beta=1.0, status="finished", coverage=0.9):
    metrics = {"r2_mean": r2, "coverage_90": coverage}
    return {
        "status": status,
        "hparams": {"beta": beta},
        "validation_r2_mean": validation,
        "metrics": metrics,
    }


def verdict(*runs, dt=0.02):
    baselines = {"persistence": {"r2_mean": -1.0}, "linear": {"r2_mean": 0.6}, "one-step": {}}
    config = {"horizon": 50, "sweep": ["beta=1,2"]}
    return fit_verdict({"runs": runs, "baselines": baselines, "config": config, "data": {"dt": dt}})


@pytest.mark.parametrize(
    ("ours", "phrase"),
    [
        (run(0.9), "beats every baseline: over 50 steps (1 s) its mean R² is 0.900, against 0.600"),
        (run(0.6), "ties with the linear baseline"),
        (run(0.3), "The linear baseline wins"),
        (run(-0.2), "do not rely on it"),
        (run(0.9, coverage=0.5), "too narrow"),
        (run(0.9, coverage=1.0), "too wide"),
        (run(None, status="diverged"), "diverged"),
        (run(None), "never change"),
    ],
)
def test_says_how_it_went(ours, phrase):
    assert phrase in verdict(ours)


@pytest.mark.parametrize(
    ("r2", "free", "ties", "start"),
    [
        (0.9, 0.85, [], "The ensemble beats every baseline: over 50 steps its mean R² is 0.900"),
        (0.9, 0.85, ["linear"], "The ensemble ties with the linear baseline"),
        (0.99, 0.7, [], "The ensemble drifts in a free run of up to 900 steps: x is off by 2.5 mm"),
        (0.9, 0.1, [], "The ensemble drifts and loses to the linear model in a free run"),
        (0.5, 0.1, [], "The linear baseline wins: over 50 steps its mean R² is 0.600, and the"),
    ],
)
def test_a_drift_a_loss_or_a_tie_is_in_the_first_sentence(r2, free, ties, start):
    ours = run(r2)
    ours["metrics"] |= {"free_run_r2": free, "free_run_rmse": {"x (mm)": 2.5}}
    linear = {"r2_mean": 0.6, "free_run_r2": 0.5, "free_run_rmse": {"x (mm)": 4.0}}
    result = {"runs": [ours], "baselines": {"linear": linear}, "ties": ties}
    result |= {"free_run": {"worst": "x (mm)", "steps": 900, "tie": False}}
    data = {"dt": None, "units": [["x (mm)", "mm"]]}
    text = fit_verdict(result | {"config": {"horizon": 50}, "data": data})
    assert text.startswith(start)
    assert "x is off by 2.5 mm (RMSE), against 4 mm for the linear model" in text
    assert ("loses to the linear model" in text.split(". ")[0]) == (free < 0.5)


def test_has_no_seconds_without_a_clock():
    assert "over 50 steps its" in verdict(run(0.9), dt=None)
    assert "(180,000 s)" in verdict(run(0.9), dt=3600)


def test_the_setting_is_chosen_on_validation_and_its_seeds_averaged():
    text = verdict(run(0.99, 0.1, beta=1.0), run(0.7, 0.8, beta=2.0), run(0.8, 0.6, beta=2.0))
    assert "is 0.750" in text
    assert "beta = 2" in text
    assert "2 seeds" in text


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ({"validation_return": -5}, {"validation_return": 0}),
        ({"validation_mse": 2}, {"validation_mse": 0}),
        ({"validation_r2_mean": None}, {"validation_r2_mean": -9}),
        ({"validation_nll": float("nan")}, {"validation_nll": 9}),
        ({"validation_mse": 1, "validation_nll": 2}, {"validation_mse": 2, "validation_nll": 1}),
        (
            {"validation_accuracy": 0.5, "validation_nll": 1},
            {"validation_accuracy": 0.6, "validation_nll": 2},
        ),
    ],
)
def test_each_command_s_validation_score_chooses_the_setting(worse, better):
    runs = [{"status": "finished", "hparams": {"k": k}} | x for k, x in enumerate((worse, better))]
    assert best_runs(runs) == [1]


@pytest.mark.parametrize(
    ("ridge", "ties", "words"),
    [
        (2.0, [], "is ahead, with 2.000."),
        (2.0, ["ridge"], "is ahead, with 2.000, but the gap may be chance."),
        (4.0, ["ridge"], "is next, with 4.000, but the gap may be chance."),
        (3.0, ["ridge"], "ties, with 3.000."),
    ],
)
def test_a_forecast_s_verdict_says_who_leads_even_if_that_may_be_chance(ridge, ties, words):
    ours = {"name": "identity", "hparams": {}, "metrics": {"mse": 3.0, "coverage_90": 0.9}}
    result = {"runs": [ours], "forecast_run": 0, "selection": [], "ties": ties}
    result |= {"baselines": {"ridge": {"mse": ridge}}, "data": {"scored_horizon": 4, "id": "shop"}}
    assert f"The ridge baseline {words}" in forecast_verdict(result)
