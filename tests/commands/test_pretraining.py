"""``--stream`` and ``--init``, through the commands."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError, jobs
from fmrl_jax.agents import prepare_agent, train_agent
from fmrl_jax.cli import main
from fmrl_jax.commands.common.sources import read_fit_sources, source_settings
from fmrl_jax.data import load_trajectories
from fmrl_jax.data.files.saving import with_schema
from fmrl_jax.dynamics import MLP, pretrain
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.runs.folder import open_folder
from fmrl_jax.runs.models import load_seen
from tests.dynamics.test_transfer import other_log
from tests.probes import Slider
from tests.systems import lags_ensemble, untrained, write_csv

KEY = jax.random.key(0)
long = pytest.mark.long
SMALL = {"history": 1, "loss_horizon": 2, "activation": "silu", "horizon": 5, "members": 2}


@long
def test_a_stream_resumes_grows_and_is_what_python_gives(tmp_path):
    sizes = SMALL | {"steps": 60, "episodes": 10, "num_envs": 8, "optimiser": "adamw"}
    config = jobs.FitConfig(
        ("pendulum",), randomise=("mass=0.5,2",), stream=True, out=tmp_path / "a", **sizes
    )
    first = jobs.fit(config)
    assert first["runs"][0]["metrics"]["r2_mean"] > first["baselines"]["persistence"]["r2_mean"]
    grown = jobs.fit(replace(config, seeds=2))
    assert grown["timing"]["resumed_steps"] >= 60
    assert grown["runs"][0]["metrics"] == first["runs"][0]["metrics"] != grown["runs"][1]["metrics"]
    with pytest.raises(InputError, match="another configuration"):
        jobs.fit(replace(config, seeds=2, num_envs=9))
    direct = pretrain(make_env("pendulum", randomise={"mass": (0.5, 2)}), **sizes)
    stored = fmrl_jax.load(tmp_path / "a")
    jax.tree.map(
        lambda *both: np.testing.assert_allclose(*both, atol=1e-5), direct.params, stored.params
    )


@long
@pytest.mark.parametrize(
    ("gain", "chosen"),
    [(1.0, {"none", "partial", "full"}), (1.15, {"partial", "full"}), (-30.0, {None})],
)
def test_validation_chooses_how_far_to_adapt_and_the_verdict_says_what_it_bought(
    tmp_path, gain, chosen
):
    fmrl_jax.save(lags_ensemble(), tmp_path / "source")
    log = write_csv(tmp_path / "log.csv", other_log(300, gain))
    options = SMALL | {"init": str(tmp_path / "source"), "init_map": ("y=level", "u=valve")}
    result = jobs.fit(config := jobs.FitConfig((log,), steps=150, out=tmp_path / "a", **options))
    assert (result["data"]["actions"], result["data"]["inputs"]) == (["valve", "d"], ["d"])
    assert [row.get("adaptation") for row in result["selection"]] == [
        "none",
        "partial",
        "full",
        None,
    ]
    assert (adapted := result["runs"][0].get("adaptation")) in chosen
    assert ("times that from scratch" if adapted else "Pretraining bought nothing") in result[
        "verdict"
    ]
    assert result["runs"][0]["metrics"]["mse"] <= result["baselines"]["scratch"]["mse"]
    assert jobs.predict(jobs.PredictConfig(tmp_path / "a", log, out=tmp_path / "a.csv"))["verdict"]
    shutil.rmtree(tmp_path / "source")
    fmrl_jax.save(lags_ensemble(members=3), tmp_path / "source")
    with pytest.raises(InputError, match="another init"):
        jobs.fit(config)


def test_what_does_not_apply_is_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fmrl_jax.save(lags_ensemble(), "source")
    write_csv(tmp_path / "log.csv", other_log())
    for line, message in {
        "fit log.csv --stream": "--stream applies to a task",
        "fit log.csv --randomise mass=1,2": "--randomise applies to a task",
        "fit gym:Pendulum-v1 --stream": "keeps its state on the host",
        "fit pendulum --stream --episodes 10 --inputs velocity": "velocity keeps the role",
        "fit log.csv --init source": "give yours with --init-map",
        "fit log.csv --init-map y=level": "Give both, or neither",
        "train sac pendulum --init source": "sac cannot start from the Ensemble",
        "train pets pendulum --init source": "has the observations y, z",
    }.items():
        assert main(line.split()) == 2
        assert message in capsys.readouterr().err
    line = "fit log.csv --init source --init-map y=level u=valve --time clock"
    assert main(line.split()) == 2
    assert "no column 'clock'" in (refusal := capsys.readouterr().err)
    assert "--init" not in refusal


@long
def test_held_out_rows_that_the_model_has_seen_are_pointed_out(tmp_path):
    log = write_csv(tmp_path / "log.csv", other_log(300))
    config = jobs.FitConfig((log,), actions=("valve", "d"), steps=20, **SMALL)
    jobs.fit(replace(config, refit=True, out=tmp_path / "a"))
    result = jobs.fit(replace(config, init=str(tmp_path / "a"), out=tmp_path / "b"))
    assert sum("flatter it" in warning for warning in result["warnings"]) == 2
    np.testing.assert_array_equal(*(np.unique(load_seen(tmp_path / x)) for x in "ab"))


def first_policy(algorithm, task, **settings):
    setup = prepare_agent(algorithm, task, 8192, **settings)
    return jax.jit(lambda: setup.learner.export(setup.learner.init(KEY, setup.hparams, None)))()


@long
@pytest.mark.parametrize(
    ("source", "algorithm", "task"),
    [
        ("sac", "sac", "pendulum"),
        ("sac", "ppo", "pendulum"),
        ("ppo", "mbpo", "pendulum"),
        ("tdmpc", "tdmpc", "pendulum"),
        ("dqn", "dqn", "gym:CartPole-v1"),
    ],
)
def test_an_agent_starts_with_the_actions_of_the_policy_that_it_is_given(source, algorithm, task):
    random, policy = np.random.default_rng(0), first_policy(source, task, hidden=(8, 8))
    policy = jax.tree.map(
        lambda x: x + random.normal(size=x.shape).astype(x.dtype) * (x.ndim > 1), policy
    )
    started = first_policy(algorithm, task, init=policy)
    for row in random.normal(size=(4, len(make_env(task).spec.observation_names))):
        np.testing.assert_allclose(
            *(x.act(KEY, x.reset(KEY), row)[1] for x in (started, policy)), atol=1e-5
        )


def test_an_inherited_actor_sees_the_observation_before_the_first_fit_of_its_model():
    actor = first_policy("sac", "pendulum", hidden=(4,))
    sizes = {"history": 3, "members": 2, "model_hidden": (4,), "hidden": (4,)}
    started = first_policy("mbpo", "pendulum", init=actor, **sizes)
    row = np.array([0.6, -0.8, 5.0], np.float32)
    found = jax.jit(started.simulation.estimate)(started.reset(KEY), row)
    np.testing.assert_allclose(found, row, atol=1e-5)


@long
def test_a_latent_model_takes_the_bounds_of_the_new_task():
    policy = first_policy("tdmpc", "pendulum", hidden=(8, 8))
    narrow = make_env("pendulum", action_bounds=(-1, 1))
    assert first_policy("tdmpc", narrow, init=policy).prior.model.high == 1


@long
def test_sac_keeps_a_trained_policys_return_from_its_first_step(tmp_path):
    first = jobs.train(jobs.SacConfig("pendulum", steps=10_000, out=tmp_path / "a"))
    again = jobs.SacConfig("pendulum", steps=6000, seed=1, eval_every=1000, init=first["out"])
    curve = jobs.train(replace(again, out=tmp_path / "b"))["runs"][0]["evaluations"]["values"]
    assert min(curve) > -350


@long
@pytest.mark.parametrize("algorithm", ["pets", "mbpo"])
def test_an_agents_ensemble_goes_on_from_a_fitted_one(algorithm):
    env = make_env("pendulum")
    data = load_trajectories(with_schema(collect_episodes(env, KEY, episodes=2), schema_of(env)))
    model = untrained(MLP(hidden=(8,), history=2), data, members=3)
    settings = {"model_steps": 2, "model_learning_rate": 1e-6, "random_steps": 20}
    found = train_agent(algorithm, env, 24, init=model, **settings).simulation.model
    request = KEY, data.observations[:2], data.actions[:4]
    np.testing.assert_allclose(
        *(x.forecast(*request, horizon=3).mean for x in (found, model)), atol=1e-3
    )


@pytest.mark.parametrize(
    ("randomise", "given", "played"),
    [(["delay=0,1"], None, 200), (["delay=0,1"], 9, 9), ([], None, 50)],
)
def test_a_randomised_object_gets_the_episodes_of_the_flag(randomise, given, played, tmp_path):
    config, env = jobs.FitConfig(episodes=given), make_env(Slider, randomise=randomise)
    with open_folder(tmp_path / "a", "fit", source_settings(config)) as folder:
        assert read_fit_sources(config, folder, env, None, None).data.num_episodes == played
