from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from fmrl_jax import InputError
from fmrl_jax.commands.common.episode_cache import EpisodeCache
from fmrl_jax.commands.common.sources import read_fit_sources
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics.folds import Fold
from fmrl_jax.dynamics.plan import plan_fit, run_hparams
from fmrl_jax.jobs import FitConfig
from fmrl_jax.runs import grid
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.trainer import Trainer
from tests.systems import spring


def plan_for(data, **settings):
    config = FitConfig(**settings)
    with TemporaryDirectory() as out, open_folder(Path(out), "fit", {}) as folder:
        sources = read_fit_sources(config, folder, data, None, EpisodeCache(BytesIO()))
    return plan_fit(config, sources.data)


def shapes(learners):
    return [(one.history, one.loss_horizon, one.activation) for one in learners]


def test_only_what_is_unset_is_chosen_and_the_baseline_has_the_same_budget():
    data = spring(10, 400)
    plan = plan_for(data)
    assert (plan.horizon, plan.context, plan.notes, plan.warnings) == (100, 32, [], [])
    assert shapes(plan.candidates) == [(32, 32, "silu"), (4, 8, "silu"), *shapes(plan.one_step)]
    assert plan_for(data, sweep=("beta=0.5,1",)).candidates == plan.candidates

    pinned = plan_for(data, history=1, weights=(1.0,) * 10, batch_size=5)
    assert shapes(pinned.candidates) == [(1, 10, "silu")]
    assert [one.batch_size for one in pinned.one_step] == [50, 50]
    assert (pinned.horizon, pinned.context) == (100, 32)


def test_one_short_log_shrinks_an_unset_horizon_and_warns_of_a_set_one():
    assert plan_for(spring(1, 600)).horizon == 39
    assert "rough" in plan_for(spring(1, 600), horizon=100).warnings[0]


def test_a_recording_given_twice_gets_a_warning():
    assert "repeats training rows" in plan_for([spring()] * 2).warnings[0]


def test_column_settings_apply_to_arrays_and_are_refused_for_loaded_data():
    assert plan_for(spring(), observations=("obs_1",)).test.schema.observations == ("obs_1",)
    with pytest.raises(InputError, match="`observations`"):
        plan_for(load_trajectories(spring()), observations=("obs_1",))


@pytest.mark.slow
def test_runs_of_one_candidate_that_train_apart_share_no_checkpoint(tmp_path):
    plan = plan_for(spring(), steps=5, hidden=(4,), members=2)
    trainer, runs = Trainer(tmp_path, 60), grid([0, 1], run_hparams(FitConfig()))
    fold = Fold.prepare("", plan, trainer, runs, plan.split.train, plan.split.validation)
    (alone,) = fold.fit(plan.one_step[0], [0])
    first, second = fold.fit(plan.one_step[0], [0, 1])
    assert first is alone
    assert second.validation_r2 != first.validation_r2
    assert trainer.resumed_steps == 0
