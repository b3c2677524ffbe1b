from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from fmrl_jax.agents import (
    FilteredActor,
    InContextBatches,
    ModelBatches,
    OfflineData,
    OfflineLearner,
    OnlineEnsemble,
    PetsLearner,
    SacLearner,
)
from fmrl_jax.data import load_trajectories, split_trajectories
from fmrl_jax.data.replay import Replay
from fmrl_jax.dynamics import EnsembleLearner, Simulation, TrainingData
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.envs import ObservationNoise, collect_episodes
from fmrl_jax.incontext import DICL
from fmrl_jax.planning import cem
from fmrl_jax.pretrained.language_model import Binned
from fmrl_jax.runs import Run, train
from tests.probes import Slider
from tests.systems import wheel

KEY = jax.random.key(0)
ENV = Slider()
SIZES = {"random_steps": 100, "buffer_size": 600}
AGENT = {"hidden": (32, 32), "batch_size": 64}
RATES = [Run(0, {"learning_rate": 3e-3, "discount": 0.8, "temperature": 0.1})]
pytestmark = pytest.mark.slow


def ensemble(**sizes):
    learner = EnsembleLearner(members=2, hidden=(32,), batch_size=64, **sizes)
    return OnlineEnsemble(learner=learner, refit_every=50, steps=200)


def score(policy, env=ENV):
    """The best policy earns about 39, and a random one 18."""
    return collect_episodes(env, KEY, episodes=16, policy=policy)["rewards"].sum() / 16


@pytest.mark.long
def test_pets_plans_with_a_learned_reward():
    planner = partial(cem, candidates=32)
    learner = PetsLearner(env=ENV, model=ensemble(), horizon=4, planner=planner, **SIZES)
    assert score(train(learner, None, steps=300).models[0]) > 35


@pytest.mark.long
def test_mbpo_learns_from_rollouts_that_stop_at_terminations():
    batches = ModelBatches(model=ensemble(), branches=16, branch_length=6, real_share=0.0)
    learner = SacLearner(env=ENV, batches=batches, updates=4, **SIZES, **AGENT)
    training = train(learner, None, RATES, steps=350)
    assert score(training.models[0]) > 35

    imagined = training.states[0].agent[1][1].transitions
    assert imagined.terminated.sum() > 20
    np.testing.assert_array_equal(imagined.terminated, imagined.next_observation[..., 0] > 1.5)
    assert imagined.observation.max() <= 1.5
    errors = imagined.next_observation - imagined.observation - 0.3 * imagined.action
    assert np.abs(errors).mean() < 0.02


@pytest.mark.long
def test_with_history_the_actor_sees_less_noise_than_the_sensor():
    noisy = ObservationNoise(ENV, 0.06)
    batches = ModelBatches(model=ensemble(history=6, loss_horizon=4), branches=8)
    learner = SacLearner(env=noisy, batches=batches, num_envs=4, random_steps=600, **AGENT)
    (policy,) = train(learner, None, RATES, steps=350).models
    assert isinstance(policy, FilteredActor)

    def errors(key):
        def advance(carry, key):
            state, past = carry
            estimate = policy.simulation.estimate(past, state.observation)
            past, action = policy.act(key, past, state.observation)
            seen = jnp.concatenate([state.observation, estimate]) - state.inner[0]
            return (noisy.step(key, state, action)[0], past), seen

        start = noisy.reset(key)[0], policy.reset(key)
        return jax.lax.scan(advance, start, jax.random.split(key, 12))[1]

    sensor, estimate = np.sqrt(np.mean(jax.vmap(errors)(jax.random.split(KEY, 64)) ** 2, (0, 1)))
    assert estimate < 0.75 * sensor


@pytest.fixture(scope="module")
def recorded():
    data = load_trajectories(collect_episodes(ENV, KEY, episodes=60))
    split = split_trajectories(data)
    shared = TrainingData.from_trajectories(split.train, split.validation)
    learner = EnsembleLearner(members=3, hidden=(32, 32))
    return data, train(learner, shared, [Run(0, {"decay_steps": 1500})], steps=1500).models[0]


@pytest.mark.long
def test_recordings_alone_give_a_good_policy(recorded):
    data, model = recorded
    learner = OfflineLearner(done_fn=ENV.done_fn, branch_length=5, horizon=3, **AGENT)
    shared = OfflineData.from_trajectories(data, [model], [-1], [1])
    (policy,) = train(learner, shared, RATES, steps=1000).models
    assert score(policy) > 35
    assert score(policy.policy.replace(explore=False)) > 35


@pytest.mark.long
def test_the_penalty_is_the_members_deviation_in_typical_steps(recorded):
    model, action = jax.device_put(recorded[1]), jnp.array([0.5])

    def step(simulation, index, position):
        particle = simulation.particle(index)
        return particle.step(KEY, particle.start(KEY, None, position, 1), action)[1]

    losses = []
    for position in (jnp.array([0.0]), jnp.array([-9.0])):
        plain = [step(Simulation(model), index, position) for index in range(3)]
        wary = step(Simulation(model, penalty=2.0), 1, position)
        unit = model.coordinates.step_scale * model.coordinates.observations.scale
        spread = np.std([one.next_observation for one in plain]) / unit[0]
        np.testing.assert_allclose(wary.next_observation, plain[1].next_observation, atol=1e-5)
        losses.append(plain[1].reward - wary.reward)
        assert losses[-1] == pytest.approx(2 * float(spread), rel=0.02, abs=1e-4)
    assert losses[1] > 3 * losses[0]


def test_a_buffer_s_scales_are_those_of_its_episodes():
    table = wheel(4, 50)
    data = load_trajectories(table, episode="episode", actions=["action"], angles=["angle"])
    expected = Coordinates.fit(data)
    stored = Replay.from_trajectories(data)
    padded = jax.tree.map(lambda x: np.concatenate([x, 0 * x]).astype(x.dtype), stored.transitions)
    found = jax.jit(lambda replay: Coordinates.of_steps(data.schema, replay.steps()))(
        stored.replace(transitions=padded)
    )
    np.testing.assert_allclose(found.step_scale, expected.step_scale, rtol=0.05)
    np.testing.assert_allclose(found.wrap_period, expected.wrap_period, rtol=0.05)


class Echo(struct.PyTreeNode):
    """A forecaster whose mode is the value just seen."""

    rollout = "mode"

    def next_values(self, series):
        return Binned(series, jnp.eye(len(series)))


def test_successors_keep_a_small_signal_on_a_large_level():
    rows = 1e7 + np.random.default_rng(0).normal(0, 0.3, (20, 2))
    found = DICL(Echo(), components=2).next_observations(KEY, rows)
    np.testing.assert_allclose(found, rows, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [pytest.param(None, marks=pytest.mark.long), DICL(Echo(), transform=None)],
    ids=["control", "vicl"],
)
def test_dicl_sac_pairs_real_states_with_new_actions_and_the_model_s_successor(model):
    batches = InContextBatches(model=model, alpha=0.25, context=30)
    learner = SacLearner(env=ENV, batches=batches, update_every=30, **SIZES, **AGENT)
    (state,) = train(learner, None, RATES, steps=600).states
    synthetic, real = state.agent[1], jax.tree.map(np.ravel, state.replay.transitions)
    assert synthetic.written == 20
    made = jax.tree.map(np.ravel, synthetic.transitions)
    source = np.abs(made.observation[:, None] - real.observation).argmin(axis=1)
    np.testing.assert_array_equal(made.observation, real.observation[source])
    np.testing.assert_array_equal(made.reward, real.reward[source])
    np.testing.assert_array_equal(made.terminated, real.terminated[source])
    assert np.mean(made.action == real.action[source]) < 0.05
    successor = real.next_observation[source] if model is None else made.observation
    np.testing.assert_allclose(made.next_observation, successor, atol=1e-5)
    episodes = np.cumsum(np.roll(real.terminated | real.truncated, 1))[source].reshape(20, 30)
    assert (episodes == episodes[:, :1]).all()

    batch = batches.sample(KEY, synthetic, state.replay, 64)
    assert np.isin(batch.action.ravel(), real.action).tolist() == [True] * 64 + [False] * 16
