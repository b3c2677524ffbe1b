"""Several discrete actions, through ``fit`` and ``predict``."""

import csv

import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import jobs
from tests.systems import write_csv

# Neither is monotonic in its index, so amounts could not give them through a linear model.
GEARS, VALVES = np.array([1.0, -1.0, 0.5]), np.array([-0.3, 0.6, 0.0, -0.6])


@pytest.mark.slow
def test_each_column_s_choices_are_learned_and_predicted(tmp_path):
    gears, valves = np.random.default_rng(0).integers([3, 4], size=(600, 2)).T
    x = [0.0]
    for push in (GEARS[gears] + VALVES[valves])[:-1]:
        x.append(0.5 * x[-1] + push)
    log = write_csv(tmp_path / "log.csv", {"x": x, "gear": gears, "valve": valves})
    sizes = {"members": 2, "history": 1, "loss_horizon": 1, "horizon": 2, "steps": 200}
    config = jobs.FitConfig(
        (log,), actions=("gear", "valve"), discrete=True, activation="silu", out=tmp_path / "run"
    )
    result = jobs.fit(jobs.FitConfig(**vars(config) | sizes))
    assert result["baselines"]["linear"]["r2_mean"] > 0.999
    assert fmrl_jax.load(result["out"]).schema.num_actions == (3, 4)

    (plan := tmp_path / "plan.csv").write_text("valve,gear,x\n1,0,0\n3,1,\n")
    jobs.predict(jobs.PredictConfig(result["out"], plan, out=tmp_path / "ahead.csv"))
    with (tmp_path / "ahead.csv").open() as file:
        found = [float(row["x"]) for row in csv.DictReader(file)]
    assert found == pytest.approx([1.6, 0.8 - 1.6], abs=0.15)
