from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fmrl_jax
from fmrl_jax import InputError
from fmrl_jax.agents import DqnLearner, QPolicy
from fmrl_jax.envs import collect_episodes
from fmrl_jax.imitation import (
    OfflineImitationLearner,
    OnlineImitationLearner,
    imitate,
    iq_loss,
    load_demonstrations,
)
from fmrl_jax.runs import grid, train
from fmrl_jax.transforms import harmonic_transform
from tests.probes import Lamp, Probe

KEY = jax.random.key(0)
SMALL = {"hidden": (32,), "batch_size": 64}
ONLINE = {"random_steps": 50, "buffer_size": 1000}
STARTS = jnp.array([[-1.0, 0.0], [1.0, 0.0]])
pytestmark = pytest.mark.slow
LONG = pytest.mark.long


class Script:
    def __init__(self, rule):
        self.rule = rule

    def reset(self, key):
        return None

    def act(self, key, memory, observation):
        return None, jnp.asarray(self.rule(observation))[None]


def imitated(env, rule, method, online, steps=1500, hparams=None, **settings):
    played = collect_episodes(env, KEY, episodes=16, policy=Script(rule))
    settings |= SMALL | {"method": method}
    if online:
        learner = OnlineImitationLearner(env=env, **ONLINE, **settings)
    else:
        learner = OfflineImitationLearner(spec=env.spec, **settings)
    rates = {"learning_rate": 3e-3, "discount": 0.5, "target_rate": 0.05, "decay_steps": steps}
    runs = grid([0], rates | (hparams or {}))
    return train(learner, load_demonstrations(played, env.spec).buffer, runs, steps=steps).models[0]


@pytest.mark.parametrize("discrete", [pytest.param(True, marks=LONG), False])
@pytest.mark.parametrize(
    ("method", "online"),
    [
        pytest.param("bc", False, marks=LONG),
        ("iq", False),
        pytest.param("iq", True, marks=LONG),
        pytest.param("sqil", True, marks=LONG),
    ],
)
def test_each_method_follows_the_demonstrator_against_the_task_s_reward(method, online, discrete):
    env = Probe(
        lambda cue, _, action: -cue * action, length=2, discrete=discrete, bounds=(0.0, 4.0)
    )
    rule = (lambda x: (x[0] > 0).astype(int)) if discrete else (lambda x: 2 + x[0])
    policy = imitated(env, rule, method, online)
    found = jax.vmap(lambda seen: policy.act(KEY, None, seen)[1][0])(STARTS)
    np.testing.assert_allclose(found, jax.vmap(rule)(STARTS), atol=0.25)
    if method == "iq":
        rewards = jax.vmap(lambda x: policy.reward(STARTS[1], x[None], jnp.ones(2)))(found)
        assert rewards[1] > rewards[0]


def test_a_constant_observation_is_ignored():
    spec, cues = Probe(None).spec, np.resize([-1.0, 1.0], 1001)
    table = {"cue": cues, "step": np.full(1001, 0.3), "action": cues / 2}
    learner = OfflineImitationLearner(spec=spec, method="bc", **SMALL)
    (policy,) = train(learner, load_demonstrations(table, spec).buffer, steps=200).models
    found = [policy.act(KEY, None, jnp.array([1.0, x]))[1] for x in (0.2999, 0.3001)]
    np.testing.assert_allclose(found, 0.5, atol=0.1)


@pytest.mark.long
def test_the_task_s_reward_changes_no_weight():
    first, second = (
        imitated(Probe(reward, length=2, discrete=True), lambda x: 1, "sqil", True, steps=100)
        for reward in (lambda cue, _, action: cue * action, lambda *_: 7.0)
    )
    assert first.network.params["layers"]["head"]["kernel"].any()
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.mark.parametrize(("terminates", "value"), [(True, 1.0), (False, 2.0)])
@pytest.mark.long
def test_a_demonstration_s_time_limit_is_no_termination(terminates, value):
    env = Probe(lambda *_: 0, length=2, terminates=terminates, discrete=True)
    if terminates:
        env.length = 1  # It then ends before its limit.
    policy = imitated(env, lambda x: 1, "sqil", True, hparams={"temperature": 1e-3}, updates=1.0)
    # Both buffers hold the demonstrator's action, with rewards of 1 and 0.
    assert policy.greatest_value(STARTS[0]) == pytest.approx(value / 2, rel=0.15)


def test_the_loss_is_least_at_the_chi_squared_reward():
    # That is 1 / (2 * reward_penalty), over the demonstrator's share of the penalised steps.
    # Online, with a single action, a state's value is that action's, and our own steps earn 0.
    expert, zeros = jnp.array([True, True, False]), jnp.zeros(3)
    offline = jax.grad(iq_loss)(jnp.array([2.0, 2.0, 9.0]), zeros, zeros, expert, 0.25)
    online = jax.grad(lambda q: iq_loss(q, q, zeros, expert, 0.25, online=True))
    np.testing.assert_allclose([offline, online(jnp.array([3.0, 3.0, 0.0]))], 0, atol=1e-6)
    for online in (False, True):
        plain = iq_loss(jnp.arange(3.0), zeros + 5, zeros + 1, expert, 0.0, online=online)
        assert plain == 4 - (-1 + 0) / 2


@pytest.mark.parametrize("method", ["dqn", "sqil", "iq"])
@pytest.mark.long
def test_learners_read_images_through_the_harmonic_transform(method):
    env, calls = Lamp(stack=2), []

    def transform(key, image):
        calls.append(image.shape)
        return harmonic_transform(key, image)

    if method == "dqn":
        learner = DqnLearner(env=env, transform=transform, **SMALL, **ONLINE)
        (policy,) = train(learner, None, grid([0], {"discount": 0.5}), steps=400).models
    else:
        rule = lambda x: (x[-1, 0, -1] > 100).astype(int)  # noqa: E731
        policy = imitated(env, rule, method, method == "sqil", steps=300, transform=transform)
    assert set(calls) == {(2, 6, 6)}
    assert (
        collect_episodes(env, jax.random.key(1), episodes=20, policy=policy)["rewards"].sum() == 80
    )


@pytest.mark.slow
def test_stacked_frames_are_seen_less_their_mean_unless_dqn_s_network_is_asked_for(tmp_path):
    env = Lamp(stack=2)
    played = collect_episodes(env, jax.random.key(0), episodes=20)
    small, plain = (
        imitate(played, env, 2, method="bc", atari_network=name).network for name in ("auto", "dqn")
    )
    np.testing.assert_allclose(small.encoder.background, played["frames"].mean(axis=0), rtol=1e-5)
    assert plain.encoder.background is None
    assert [x.encoder.layers[0][0] for x in (small, plain)] == [8, 16]
    fmrl_jax.save(QPolicy(small), tmp_path)
    image = jnp.full((2, 6, 6), 90, jnp.uint8)
    np.testing.assert_array_equal(fmrl_jax.load(tmp_path).network(image), small(image))


def test_the_small_network_reads_stacks_of_coloured_frames():
    spec = replace(Lamp(stack=2).spec, image_shape=(6, 8, 8))
    images = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 8), np.uint8)
    played = {"observations": images, "actions": np.array([[0], [1], [0], [1]])}
    learner = OfflineImitationLearner(spec=spec, method="bc", atari_network="small", **SMALL)
    policy = learner.export(learner.init(KEY, {}, load_demonstrations(played, spec).buffer))
    assert policy.network(images[0]).shape == (2,)
    with pytest.raises(InputError, match="Choose small or dqn"):
        OfflineImitationLearner(spec=spec, atari_network="DQN")
