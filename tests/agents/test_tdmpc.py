from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax import InputError, Transition
from fmrl_jax.agents import prepare_agent, tdmpc, train_agent
from fmrl_jax.agents.latent_update import _returns
from fmrl_jax.agents.tdmpc import TdmpcLearner
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.nets.two_hot import cross_entropy, expected_value
from fmrl_jax.planning.planners import adaptive_mppi
from fmrl_jax.runs import grid, train
from tests.probes import Probe, Slider

KEY = jax.random.key(0)
STARTS = jnp.array([[-1.0, 0.0], [1.0, 0.0]])
SMALL = {"hidden": (32,), "latent": 16, "batch_size": 32, "candidates": 32, "random_steps": 200}
LONG = pytest.mark.long


def learn(env, steps=1500, **sizes):
    rates = {"learning_rate": 3e-3, "discount": 0.5, "target_rate": 0.05}
    learner = TdmpcLearner(env=env, buffer_size=steps, **SMALL | sizes)
    return train(learner, None, grid([0], rates), steps=steps, log_every=500)


@pytest.mark.parametrize("value", [-3000.0, -0.7, 0.0, 0.01, 42.0])
def test_the_best_logits_stand_for_the_value(value):
    # The slope of a cross-entropy is the predicted shares less the wanted ones.
    wanted = 1 / 48 - jax.grad(cross_entropy)(jnp.zeros(48), jnp.array(value))
    assert (wanted > 1e-6).sum() == 2
    found = expected_value(jnp.where(wanted > 1e-6, jnp.log(wanted), -100))
    assert found == pytest.approx(value, rel=1e-4, abs=1e-4)


def test_windows_keep_within_their_episode_and_the_buffer():
    def row(step):
        value, flag = np.full((1, 1), step, np.float32), np.array([False])
        return Transition(value, value, value[0], value + 1, flag | (step == 4), flag | (step == 7))

    replay = Replay.create(row(0), 8)
    for step in range(10):
        replay = replay.add(row(step))
    past, steps, real = jax.jit(lambda x: x.sample_windows(KEY, 200, 3, 3))(replay)
    found = {
        int(steps.reward[i, 0]): (
            past.observations[i, :, 0][past.mask[i]].tolist(),
            steps.reward[i][real[i]].tolist(),
        )
        for i in np.unique(steps.reward[:, 0], return_index=True)[1]
    }
    episodes = [[2, 3, 4], [5, 6, 7], [8, 9]]
    assert found == {x: (one[:at], one[at:]) for one in episodes for at, x in enumerate(one)}


@pytest.mark.parametrize(
    ("terminated", "real", "expected"),
    [
        ([0, 0, 0], [1, 1, 1], [6.6875, 12.75, 23]),
        ([0, 1, 0], [1, 1, 0], [4, 2]),
        ([0] * 3, [1, 0, 0], [6]),
    ],
)
def test_a_target_mixes_later_rewards_only_within_its_episode(terminated, real, expected):
    steps = Transition(None, None, jnp.array([1.0, 2, 3]), None, jnp.array(terminated, bool), False)
    found = _returns(0.5, 0.5, steps, jnp.array([10.0, 20, 40]), jnp.array(real, bool))
    np.testing.assert_allclose(found[: len(expected)], expected)


def test_the_planner_narrows_on_the_best_plan_and_finds_a_proposed_needle():
    def search(score, proposal):
        sizes = {"proposals": jnp.full((8, 3, 1), proposal), "candidates": 64, "rounds": 6}
        return adaptive_mppi(KEY, score, jnp.zeros((3, 1)), -1, 1, **sizes)

    plan, spread = search(lambda plan: -1e6 * jnp.sum((plan - 0.5) ** 2), -1.0)
    np.testing.assert_allclose(plan, 0.5, atol=0.05)
    np.testing.assert_allclose(spread, 0.05, atol=0.01)
    plan, _ = search(lambda plan: jnp.where(abs(plan + 0.8).max() < 1e-3, 1, jnp.nan), -0.8)
    np.testing.assert_allclose(plan, -0.8, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terminates", "value"), [(True, 1.5), pytest.param(False, 2.0, marks=LONG)]
)
def test_values_run_through_a_time_limit_and_both_policies_find_the_action(terminates, value):
    def reward(cue, _, action):
        return 1 - (action - 15 - 2 * cue) ** 2 / 4

    training = learn(Probe(reward, length=2, terminates=terminates, bounds=(10.0, 20.0)))
    assert training.states[0].agent.optimiser[0].count == 1500  # The random steps have theirs too.
    (planner,) = training.models
    for policy in (planner, planner.prior):
        actions = [policy.act(KEY, policy.reset(KEY), start)[1][0] for start in STARTS]
        np.testing.assert_allclose(actions, [13, 17], atol=0.7)
    model = planner.model
    latent = model.encode(model.features(None, STARTS[0]))
    np.testing.assert_allclose(model.values(latent, model.draw(0.0, latent)[0]), value, atol=0.1)


@pytest.mark.slow
@LONG
def test_a_history_reveals_what_one_observation_hides():
    class Fading(Probe):
        """The cue shows at the first step only, and the second action is paid for matching it."""

        def step(self, key, state, action):
            following, row = super().step(key, state, action)
            seen = row.observation.at[0].mul(state[1] == 0), row.next_observation.at[0].set(0)
            return following, row.replace(observation=seen[0], next_observation=seen[1])

    env = Fading(lambda cue, step, action: step * cue * action, length=2)
    (policy,) = learn(env, history=2).models
    assert collect_episodes(env, KEY, episodes=20, policy=policy)["rewards"].sum() / 20 > 0.8


@pytest.mark.slow
@LONG
def test_members_and_further_critics_learn_to_stay_clear_of_a_termination():
    settings = SMALL | {"members": 2, "penalty": 0.5, "critics": 3, "learning_rate": 3e-3}
    policy = train_agent("tdmpc", Slider(), 2000, **settings)
    played = collect_episodes(Slider(), KEY, episodes=20, policy=policy)
    assert not played["terminals"].any()
    assert played["rewards"].sum() / 20 > 34


def test_the_defaults_follow_the_device_the_noise_and_the_repeat(monkeypatch):
    setup = prepare_agent("tdmpc", make_env("pendulum", noise=0.02, action_repeat=2), 10_000)
    assert (setup.steps, setup.learner.history, setup.hparams["discount"]) == (5000, 4, 0.95)
    monkeypatch.setattr(tdmpc, "on_cpu", lambda: False)
    learner = prepare_agent("tdmpc", "pendulum", latent=256).learner
    assert (learner.hidden, learner.latent, learner.critics) == ((512, 512), 256, 5)
    assert prepare_agent("tdmpc", "pendulum", size="small").learner.hidden == setup.learner.hidden


def test_senseless_sizes_are_refused():
    with pytest.raises(InputError, match="multiple of 8"):
        replace(TdmpcLearner(env=Slider()), latent=20)
    with pytest.raises(InputError, match="`penalty` does not apply to one member"):
        prepare_agent("tdmpc", "pendulum", penalty=1.0)
