import numpy as np
import pytest

from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import FitSettings, race
from fmrl_jax.dynamics.plan import plan_fit, run_hparams
from fmrl_jax.dynamics.recipe import Fitting
from fmrl_jax.runs import Trainer, grid
from tests.systems import spring


def test_the_bar_is_the_strongest_rival_s_and_spares_the_start_and_the_end():
    assert np.isinf(race.bar([])).all()
    course = race.course_of(np.array([25, 50, 100]), np.array([4.0, 9.0, 1.0]), 100)
    assert course[[4, 9, 19]].tolist() == [4, 4, 1]
    weak, strong = race.Rival(1.0, course), race.Rival(1e-3, None)
    assert np.isinf(race.bar([weak])[[0, 3, 17, 19]]).all()
    assert (race.bar([weak]) > course).all()
    np.testing.assert_array_equal(race.bar([weak, strong]), race.bar([strong]))


@pytest.mark.slow
@pytest.mark.long
def test_a_race_drops_a_loser_and_chooses_the_model_of_full_training_in_each_run(tmp_path):
    def chosen(selection, seeds, folder=None):
        settings = FitSettings(hidden=(16,), members=2, steps=300, horizon=20, selection=selection)
        plan = plan_fit(settings, load_trajectories(spring(20, 120)))
        trainer = Trainer(folder)
        return Fitting.prepare(plan, grid(seeds, run_hparams(settings)), trainer).choose(), trainer

    (full,), _ = chosen("full", [0])
    (raced, _), _ = chosen("race", [0, 1], tmp_path)
    assert [row["dropped_at"] for row in full.selection] == [None] * 4
    assert any(row["dropped_at"] for row in raced.selection)
    assert raced.fitted.learner == full.fitted.learner
    assert raced.validation_r2 == pytest.approx(full.validation_r2, abs=5e-3)

    (again, _), trainer = chosen("race", [0, 1], tmp_path)
    assert again.selection == raced.selection
    assert trainer.resumed_steps > 300


def test_a_rival_that_drifts_drops_only_what_could_not_win_by_its_free_run():
    steady, drifting = (race.bar([race.Rival(0.01, None, drift)]) for drift in (1.0, 25.0))
    np.testing.assert_allclose(drifting, 5 * steady, rtol=1e-6)
