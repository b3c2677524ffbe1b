"""Batches on an accelerator: their default sizes, their padding, and policies scored together."""

import jax
import numpy as np
import pytest

from fmrl_jax import InputError
from fmrl_jax.agents import Actor, prepare_agent, returns
from fmrl_jax.agents.networks import Encoder, Network
from fmrl_jax.backend.window_batches import over_windows
from fmrl_jax.envs import collect_episodes
from tests.probes import Slider


@pytest.mark.parametrize(
    ("algorithm", "task", "given", "on_cpu", "on_gpu"),
    [
        ("sac", "pendulum", {}, (128, 1), (512, 16)),
        ("sac", "pendulum", {"steps": 5000}, (128, 1), (512, 4)),
        ("sac", "pendulum", {"steps": 500}, (128, 1), (512, 1)),
        ("sac", "pendulum", {"batch_size": 32, "num_envs": 2}, (32, 2), (32, 2)),
        ("mbpo", "pendulum", {}, (128, 1), (512, 1)),
        ("dqn", "gym:CartPole-v1", {}, (128, 1), (512, 1)),
    ],
)
def test_an_agent_s_sizes_follow_the_device(algorithm, task, given, on_cpu, on_gpu, pretend):
    for platform, sizes in (("cpu", on_cpu), ("gpu", on_gpu)):
        pretend(platform)
        learner = prepare_agent(algorithm, task, **given).learner
        assert (learner.batch_size, learner.num_envs) == sizes


@pytest.mark.parametrize(("count", "channels", "read"), [(5, 7, 6), (2500, 7, 2502), (3, 5000, 4)])
def test_an_accelerator_reads_hardly_more_windows_than_there_are(count, channels, read, pretend):
    def inputs(some):
        sizes.append(len(some))
        return some

    pretend("gpu")
    sizes, windows = [], np.arange(count)
    found = np.concatenate(list(over_windows(jax.numpy.add, 1, windows, channels, inputs)))
    np.testing.assert_array_equal(found, windows + 1)
    assert (sum(sizes), len(set(sizes))) == (read, 1)


def pushing(strength):
    network = Network.create(jax.random.key(0), Encoder.create(("x",), ()), (), 2)
    network = jax.tree.map(lambda leaf: np.asarray(leaf), network)
    network.params["layers"]["head"]["bias"] = np.float32([strength, 0])
    return Actor(network, np.float32([-1]), np.float32([1]), explore=True)


@pytest.mark.slow
def test_policies_that_play_together_earn_what_each_earns_alone(pretend, monkeypatch):
    env, policies = Slider(), [pushing(strength) for strength in (-1, 0.2, 2)]
    alone = [collect_episodes(env, jax.random.key(7), episodes=5, policy=x) for x in policies]
    pretend("gpu")
    with monkeypatch.context() as patch:
        patch.delattr(returns, "collect_episodes")
        together = returns.score_policies(env, 7, 5, policies)
    for ours, played in zip(together, alone, strict=True):
        ends = np.flatnonzero(played["terminals"] | played["timeouts"]) + 1
        rewards = np.split(played["rewards"], ends[:-1])
        assert ours.lengths.tolist() == list(map(len, rewards))
        np.testing.assert_allclose(ours.returns, list(map(sum, rewards)), rtol=1e-5)
    assert together[0].lengths.min() == 20 > together[2].lengths.max()
    with pytest.raises(InputError, match="action is not finite"):
        returns.score_policies(env, 7, 5, [*policies[:2], pushing(np.nan)])
