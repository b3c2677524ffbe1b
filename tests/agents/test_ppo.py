import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax import InputError, Transition
from fmrl_jax.agents import prepare_agent, train_agent
from fmrl_jax.agents.advantages import advantages
from fmrl_jax.agents.moments import Moments
from fmrl_jax.agents.ppo import PpoLearner
from fmrl_jax.envs import collect_episodes, make_env
from fmrl_jax.runs import grid, train
from tests.probes import Probe

KEY = jax.random.key(0)
STARTS = jnp.array([[-1.0, 0.0], [1.0, 0.0]])


def learn(env):
    learner = PpoLearner(env=env, num_envs=32, rollout_steps=8, hidden=(16,), minibatches=4)
    hparams = {"learning_rate": 0.01, "discount": 0.5, "decay_steps": 80.0}
    return train(learner, None, grid([0], hparams), steps=80)


def test_advantages_are_the_discounted_errors_within_each_episode():
    rewards, values, following = np.random.default_rng(0).normal(size=(3, 9)).astype(np.float32)
    terminated, truncated = np.arange(9) == 2, np.arange(9) == 5
    steps = Transition(None, None, rewards, None, terminated, truncated)
    errors = rewards + 0.9 * following * ~terminated - values
    ends = [3] * 3 + [6] * 3 + [9] * 3
    expected = [errors[t:end] @ 0.72 ** np.arange(end - t) for t, end in enumerate(ends)]
    np.testing.assert_allclose(advantages(steps, values, following, 0.9, 0.8), expected, atol=1e-5)


def test_running_moments_are_those_of_all_the_rows():
    rows, moments = np.random.default_rng(0).normal(5, 2, (50, 3)), Moments.blank(3)
    for part in np.split(rows, [1, 2, 20]):
        moments = moments.add(part)
    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(0), rows.var(0)], 1e-4)


@pytest.mark.slow
def test_it_finds_the_best_action_in_any_bounds():
    env = Probe(lambda cue, _, action: -((action - 15 - 2 * cue) ** 2), bounds=(10.0, 20.0))
    (actor,) = learn(env).models
    actions = jax.vmap(actor.act, (None, None, 0))(KEY, None, STARTS)[1]
    np.testing.assert_allclose(actions.ravel(), [13, 17], atol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terminates", "value"), [pytest.param(True, 150, marks=pytest.mark.long), (False, 200)]
)
def test_it_chooses_and_its_values_run_through_a_time_limit(terminates, value):
    env = Probe(
        lambda cue, _, a: 100 * (a == (cue > 0)), length=2, terminates=terminates, discrete=True
    )
    training = learn(env)
    (policy,), agent = training.models, training.states[0].agent
    assert jax.vmap(policy.act, (None, None, 0))(KEY, None, STARTS)[1].ravel().tolist() == [0, 1]
    found = agent.returns.mean + agent.returns.variance**0.5 * agent.critic.of_batch(STARTS)
    np.testing.assert_allclose(found, value, rtol=0.03)


@pytest.mark.slow
@pytest.mark.long
def test_its_defaults_swing_the_pendulum_up():
    played = collect_episodes(
        make_env("pendulum"), KEY, episodes=50, policy=train_agent("ppo", "pendulum")
    )
    assert played["rewards"].sum() / 50 > -200


def test_steps_count_the_simulator_s():
    env = make_env("pendulum", action_repeat=2)
    setup = prepare_agent("ppo", env, 6400, num_envs=8, rollout_steps=4)
    assert (setup.steps, setup.steps_each) == (100, 64)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"steps": 100}, "one iteration takes 4,096"),
        ({"minibatches": 7}, "does not divide"),
        ({"model": "kernel"}, "one step at a time"),
    ],
)
def test_what_cannot_train_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        prepare_agent("ppo", "pendulum", **settings)
