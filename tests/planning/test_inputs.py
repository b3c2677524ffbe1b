"""Measured inputs drive a model, and no planner chooses them."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError, jobs
from fmrl_jax.data import load_trajectories
from fmrl_jax.data.segments import digest
from fmrl_jax.data.windows import Past
from fmrl_jax.dynamics import ModelEnv, Simulation, model_spec
from fmrl_jax.planning import MPC, ContextMPC, GuidedMPC, cem
from tests.planning.test_mpc import Uniform
from tests.systems import lags_data, lags_ensemble, lags_log, write_csv

KEY = jax.random.key(0)
BOUND = jnp.ones(1)


def stay(observation, action, following):
    assert action.shape == (1,)
    return -(following[0] ** 2)


def test_inputs_follow_the_actions_and_a_short_hole_in_them_does_not_cut():
    log = lags_log()
    log["d"][[3, 4, *range(100, 130)]] = np.nan
    data = load_trajectories(log, inputs=["D"], actions=["u"])
    assert (data.schema.observations, data.schema.actions) == (("y", "z"), ("u", "d"))
    assert (data.schema.controls, data.schema.inputs) == (("u",), ("d",))
    assert data.num_transitions == 599 - 30
    np.testing.assert_array_equal(data.actions[2:5, 1], log["d"][2])
    assert digest(lags_data()) != digest(load_trajectories(lags_log(), actions=["u", "d"]))
    with pytest.raises(InputError, match="named twice"):
        load_trajectories(log, actions=["u", "d"], inputs=["d"])
    with pytest.raises(InputError, match="only with continuous"):
        load_trajectories(log, actions=["u"], inputs=["d"], discrete=True)


def planners():
    model, careful = lags_ensemble(members=1), partial(cem, rounds=10)
    yield MPC(Simulation(model, stay), -BOUND, BOUND, 2, careful)
    yield ContextMPC(model, Past.blank(2, 2, 2), -BOUND, BOUND, stay, None, 2, careful)
    nothing = jax.tree_util.Partial(lambda seen: 0 * seen[2])
    yield GuidedMPC(Simulation(model, stay), Uniform(), nothing, 1.0, 1, 256, 0.02)


@pytest.mark.parametrize("policy", list(planners()), ids=lambda x: type(x).__name__)
def test_every_planner_cancels_an_input_and_holds_it_when_it_is_left_out(policy):
    # The action that cancels an input of 1 is -0.05 / 0.2.
    memory, action = policy.act(KEY, policy.reset(KEY), jnp.zeros(2), inputs=[[1.0], [1.0]])
    assert action.tolist() == pytest.approx([-0.25], abs=0.03)
    memory, action = policy.act(KEY, memory, jnp.zeros(2))
    assert action.tolist() == pytest.approx([-0.25], abs=0.03)
    assert policy.act(KEY, memory, jnp.zeros(2), inputs=-2)[1][0] == pytest.approx(0.5, abs=0.03)


def test_a_model_as_a_task_takes_only_the_actions():
    model = lags_ensemble()
    env = ModelEnv(model, np.zeros((1, 1, 2)), spec=model_spec(model), reward_fn=stay)
    assert (env.spec.action_names, len(env.spec.action_low)) == (("u",), 1)
    _, step = env.step(KEY, env.reset(KEY)[0], BOUND)
    mean = lags_log()["d"][:-1].mean()
    assert float(step.next_observation[0]) == pytest.approx(0.2 + 0.05 * mean, abs=1e-5)


def test_predict_holds_an_input_that_the_plan_leaves_blank(tmp_path):
    fmrl_jax.save(lags_ensemble(), tmp_path / "model")

    def forecast(weather):
        blank = [np.nan] * 3
        rows = {"y": [0, 0, *blank], "z": [0, 0, *blank], "u": [0.0] * 5, "d": weather}
        file, out = write_csv(tmp_path / "plan.csv", rows), tmp_path / "out.csv"
        return jobs.predict(jobs.PredictConfig(tmp_path / "model", file, out=out)), out.read_text()

    result, held = forecast([0, 0.5, 0.9, np.nan, np.nan])
    assert any("no value of d, the last one is held" in note for note in result["notes"])
    assert held == forecast([0, 0.5, 0.9, 0.9, 0.9])[1] != forecast([0, 0.5, 0.9, 0, 0])[1]


@pytest.mark.long
def test_an_offline_controller_learns_to_cancel_them_and_keeps_to_its_goal(tmp_path):
    sizes = {"steps": 3000, "model_steps": 300, "history": 2, "loss_horizon": 2, "horizon": 5}
    config = jobs.OfflineConfig(actions=("u",), inputs=("d",), out=tmp_path, discount=0.8, **sizes)

    def goal(*step):
        return 100 * stay(*step)

    jobs.train(config, lags_log(2000), reward_fn=goal)
    policy = fmrl_jax.load(tmp_path, reward_fn=goal)
    for weather in (-0.8, 0.8):
        _, action = policy.act(KEY, policy.reset(KEY), jnp.zeros(2), inputs=weather)
        assert action.tolist() == pytest.approx([-weather / 4], abs=0.1)
    with pytest.raises(InputError, match="trained for another `reward_fn`"):
        fmrl_jax.load(tmp_path, reward_fn=lambda a, b, c: goal(a, b, c - 0.1))
