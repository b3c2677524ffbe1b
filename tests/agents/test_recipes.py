"""The recipes' defaults and refusals, short of training."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.agents import (
    DqnLearner,
    OfflineLearner,
    SacLearner,
    prepare_agent,
    train_agent,
    train_offline,
)
from fmrl_jax.data import load_trajectories
from fmrl_jax.envs import ObservationNoise, make_env
from fmrl_jax.imitation import OfflineImitationLearner, OnlineImitationLearner
from fmrl_jax.incontext import ContextLinear
from fmrl_jax.runs.stopwatch import Stopwatch
from tests.probes import Lamp, Probe, Slider

KEY = jax.random.key(0)
CHOICE = Probe(lambda *_: 1, length=10, discrete=True)


def test_each_agent_has_its_own_defaults():
    sac, mbpo, pets, mpc = (prepare_agent(x, "pendulum") for x in ("sac", "mbpo", "pets", "mpc"))
    assert [one.steps for one in (sac, mbpo, pets, mpc)] == [20_000, 4000, 2000, 600]
    assert [one.learner.random_steps for one in (sac, mbpo, pets, mpc)] == [1000, 200, 200, 200]
    rates = {"learning_rate": 1e-3, "discount": 0.99, "target_rate": 0.01, "temperature": 1.0}
    model_rates = {"model_learning_rate": 5e-3, "weight_decay": 0.01, "beta": 1.0}
    assert [one.hparams for one in (sac, mbpo, pets, mpc)] == [
        *(rates, rates | model_rates, model_rates, {})
    ]
    assert (sac.learner.layer_norm, sac.learner.batch_size, mbpo.learner.updates) == (True, 128, 10)
    assert (mbpo.learner.batches.branch_length, pets.learner.horizon) == (10, 20)
    # A learner that is made directly keeps the defaults of its constructor.
    plain = SacLearner(env=make_env("pendulum"))
    assert (plain.layer_norm, plain.batch_size) == (False, 256)


def test_dqn_s_defaults_follow_what_it_observes_and_its_schedule_ends_with_its_training():
    vectors, images = prepare_agent("dqn", CHOICE), prepare_agent("dqn", Lamp(), 1600)
    assert (vectors.hparams["discount"], images.hparams["discount"]) == (0.995, 0.99)
    assert (images.learner.num_envs, images.steps, images.hparams["decay_steps"]) == (16, 100, 100)


def test_dicl_sac_starts_to_learn_at_the_end_of_an_episode():
    assert prepare_agent("dicl-sac", "pendulum", 3000, model="real").learner.random_steps == 600


@pytest.mark.parametrize(
    ("env", "rows"),
    [
        (make_env("pendulum"), 1),
        (make_env("pendulum", noise=0.01), 8),
        (ObservationNoise(Slider(), 0.01), 8),
        (ObservationNoise(Slider(), 0.0), 1),
    ],
)
def test_the_task_s_noise_decides_the_model_s_history_and_loss(env, rows):
    learner = prepare_agent("pets", env).learner.model.learner
    assert (learner.history, learner.loss_horizon, learner.batch_size) == (rows, rows, 256 // rows)


def test_a_recurrent_network_keeps_its_history_and_is_trained_on_rollouts():
    learner = prepare_agent("mbpo", "pendulum", network="gru").learner.batches.model.learner
    assert learner.history == learner.architecture.history > 1
    assert learner.loss_horizon == 8


def test_a_model_may_be_an_object():
    model = ContextLinear()
    assert prepare_agent("mpc", "pendulum", model=model).learner.model is model


@pytest.mark.parametrize(
    ("algorithm", "settings", "phrase"),
    [
        ("sca", {}, "no algorithm 'sca'"),
        ("offline", {}, "train_offline"),
        ("sac", {"learning_rat": 0.1}, "Did you mean 'learning_rate'"),
        ("sac", {"horizon": 5}, "no setting 'horizon'"),
        ("sac", {"steps": 1}, "`steps` is 1"),
        ("sac", {"seed": -1}, "`seed` is -1"),
        ("sac", {"hidden": [16_384] * 20, "batch_size": 2**20}, "GB of memory"),
        ("dqn", {}, "Use sac"),
        ("pets", {"horizon": 100_000}, "`horizon` is 100,000, and an episode has at most 200"),
        ("pets", {"history": 4096}, "`history` is 4,096"),
        ("pets", {"horizon": 1000, "candidates": 2**20, "rounds": 1000}, "GB of memory"),
        ("pets", {"model_steps": 10**9, "members": 1024}, "GB of memory"),
        ("pets", {"planner": "mppi", "elites": 0.2}, "`elites` does not apply"),
        ("pets", {"network": "gru", "model_hidden": [8]}, "`model_hidden` does not apply"),
        ("mbpo", {"network": "gru", "history": 2}, "`history` does not apply"),
        ("mbpo", {"network": "gru", "loss": "nll"}, "`loss` does not apply"),
        ("mbpo", {"network": "grue"}, "`network` is 'grue'"),
        ("mbpo", {"branch_length": 10_000}, "`branch_length` is 10,000"),
        ("mbpo", {"branches": 2**20, "model_hidden": [16_384] * 50}, "GB of memory"),
        ("mpc", {"horizon": 100_000}, "`horizon` is 100,000"),
        ("mpc", {"context": 10**8, "candidates": 4096}, "GB of memory"),
        ("mpc", {"model": object()}, "no pytree"),
        ("mpc", {"model": ContextLinear(), "digits": 3}, "`digits` does not apply"),
        ("dicl-sac", {"model": ContextLinear()}, "Choose vicl:ID"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_any_compiling(algorithm, settings, phrase):
    with Stopwatch() as stopwatch, pytest.raises(InputError, match=phrase) as refusal:
        train_agent(algorithm, "pendulum", **settings)
    assert "--" not in str(refusal.value)
    assert stopwatch.timing()["compile_s"] == 0


@pytest.mark.parametrize(
    ("keywords", "phrase"),
    [
        ({}, "has no reward. Give yours with `reward_fn`"),
        ({"env": "pendulum"}, "1 observations and 1 continuous actions, but the task has 3"),
        ({"env": Slider(), "horizon": 100_000}, "`horizon` is 100,000"),
        ({"env": Slider(), "network": "gru", "activation": "silu"}, "`activation` does not apply"),
    ],
)
def test_offline_refuses_before_it_fits_a_model(keywords, phrase):
    data = load_trajectories({"x": np.sin(np.arange(99)), "action": np.cos(np.arange(99))})
    with pytest.raises(InputError, match=phrase):
        train_offline(data, **keywords)


def test_sizes_may_be_a_list():
    learners = [
        SacLearner(env=Slider(), hidden=[4, 4]),
        DqnLearner(env=CHOICE, hidden=[4, 4]),
        OfflineLearner(hidden=[4, 4]),
        OfflineImitationLearner(spec=CHOICE.spec, hidden=[4, 4]),
        OnlineImitationLearner(env=CHOICE, hidden=[4, 4]),
        prepare_agent("sac", Slider(), hidden=[4, 4]).learner,
    ]
    assert {learner.hidden for learner in learners} == {(4, 4)}


@pytest.mark.parametrize("algorithm", ["sac", "dqn", "pets", "mbpo", "mpc"])
def test_a_learner_declares_the_hparams_of_its_recipe(algorithm):
    setup = prepare_agent(algorithm, CHOICE if algorithm == "dqn" else "pendulum")
    assert set(setup.hparams) <= set(setup.learner.hparam_names)
    assert len(repr(setup)) < 300


def test_parsing_an_agent_imports_no_jax():
    program = """
import sys, fmrl_jax.cli
for name in fmrl_jax.cli.ALGORITHMS:
    fmrl_jax.cli.parse(["train", name, "pendulum"])
fmrl_jax.cli.parse(["imitate", "pendulum"])
fmrl_jax.cli.parse(["robustness", "run"])
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_only_sac_on_a_larger_task_has_residual_critics_by_default():
    hopper = make_env("hopper", physics="mujoco")
    cases = ("sac", hopper), ("sac", "pendulum"), ("mbpo", hopper)
    found = [prepare_agent(*case).learner.critic for case in cases]
    assert found == ["residual", "plain", "plain"]
    assert prepare_agent("sac", hopper, layer_norm="off").learner.critic == "plain"
