"""SAC and DQN on tasks whose values are known."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from fmrl_jax.agents import Batches, DqnLearner, SacLearner
from fmrl_jax.agents.policies import ActorValue
from fmrl_jax.runs import grid, train
from tests.probes import Probe

KEY = jax.random.key(0)
SMALL = {"hidden": (32,), "batch_size": 64, "random_steps": 50, "buffer_size": 1000}
STARTS = jnp.array([[-1.0, 0.0], [1.0, 0.0]])
pytestmark = pytest.mark.slow
LONG = pytest.mark.long


def learn(kind, env, steps=2500, hparams=None, **sizes):
    rates = {"learning_rate": 3e-3, "discount": 0.5, "target_rate": 0.05, **(hparams or {})}
    learner = kind(env=env, **SMALL, **sizes)
    return train(learner, None, grid([0], rates), steps=steps, log_every=500)


def values(training, observations):
    agent = training.states[0].agent
    if isinstance(agent, tuple):
        return jax.vmap(ActorValue(agent[0].actor, agent[0].critics))(observations)
    return jax.vmap(agent.network)(observations).max(axis=1)


@pytest.mark.parametrize("kind", [pytest.param(SacLearner, marks=LONG), DqnLearner])
@pytest.mark.parametrize(("terminates", "value"), [(True, 1.5), (False, 2.0)])
def test_values_run_through_a_time_limit_and_stop_at_a_termination(kind, terminates, value):
    env = Probe(lambda cue, *_: cue, length=2, terminates=terminates, discrete=kind is DqnLearner)
    training = learn(kind, env, hparams={"temperature": 1e-3} if kind is SacLearner else {})
    np.testing.assert_allclose(values(training, STARTS), [-value, value], atol=0.05)
    assert training.history["episodes"].sum() == 1250


@pytest.mark.long
def test_sac_finds_the_best_action_in_any_bounds_and_its_entropy_settles():
    env = Probe(lambda cue, _, action: -((action - 15 - 2 * cue) ** 2) / 4, bounds=(10.0, 20.0))
    training = learn(SacLearner, env, steps=1500, num_envs=4, updates=1.0)
    (actor,) = training.models
    np.testing.assert_allclose(
        jax.vmap(actor.act, (None, None, 0))(KEY, None, STARTS)[1].ravel(), [13, 17], atol=0.2
    )

    keys = jax.random.split(KEY, 4000)
    drawn = jax.vmap(actor.replace(explore=True).act, (0, None, None))(keys, None, STARTS[0])[1]
    entropy = stats.differential_entropy(np.asarray(actor.to_unit(drawn)).ravel())
    log_densities = jax.vmap(actor.draw, (0, None))(jax.random.normal(KEY, (4000, 1)), STARTS[0])[1]
    assert -log_densities.mean() == pytest.approx(entropy, abs=0.06)
    assert entropy == pytest.approx(-1, abs=0.25)


@pytest.mark.long
def test_dqn_forgoes_a_small_reward_only_if_the_future_counts():
    class Fork(Probe):
        """Action 1 pays 1 at once. Action 0 pays 4 a step later."""

        def step(self, key, state, action):
            (observation, count), found = super().step(key, state, action)
            observation = observation.at[0].set(action[0])
            return (observation, count), found.replace(next_observation=observation)

    env = Fork(lambda cue, step, a: jnp.where(step, 4 * (1 - cue), a), length=2, discrete=True)
    learner = DqnLearner(env=env, **SMALL)
    runs = grid([0], {"learning_rate": 3e-3, "decay_steps": 2500.0}, {"discount": [0.1, 0.5, 0.9]})
    for policy, run in zip(train(learner, None, runs, steps=2500).models, runs, strict=True):
        value = [4 * run.hparams["discount"], 1]
        np.testing.assert_allclose(policy.network(STARTS[0]), value, atol=0.05)
        assert policy.act(KEY, None, STARTS[0])[1].tolist() == [np.argmax(value)]


@pytest.mark.parametrize(
    ("sizes", "count"),
    [
        pytest.param({"updates": 3.0}, 3 * 51, marks=LONG),
        pytest.param({"updates": 0.25}, 13, marks=LONG),
        pytest.param({"update_every": 20}, 3 * 20, marks=LONG),
        ({"updates": 0.1, "num_envs": 5}, 46),
        pytest.param({"updates": 0.7}, 36, marks=LONG),
    ],
)
def test_updates_come_at_the_chosen_rate(sizes, count):
    training = learn(DqnLearner, Probe(lambda *_: 1, discrete=True), steps=100, **sizes)
    assert training.states[0].agent.optimiser[0].count == count


def test_sac_ends_episodes_at_the_spec_s_limit_and_learns_from_any_source_of_batches():
    class Doubled(Batches):
        def sample(self, key, state, replay, size):
            batch = replay.sample(key, size)
            return batch.replace(reward=2 * batch.reward)

    endless = Probe(lambda cue, *_: cue, length=10**6, terminates=False)
    endless.spec = replace(endless.spec, max_steps=5)
    training = learn(SacLearner, endless, hparams={"temperature": 1e-3}, batches=Doubled())
    assert training.history["episodes"].sum() == 2500 / 5
    np.testing.assert_allclose(values(training, STARTS), [-4, 4], atol=0.1)
