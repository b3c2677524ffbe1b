"""What every ``DynamicsNetwork`` promises, and what the library does with one."""

import functools
from dataclasses import dataclass, replace

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import fmrl_jax
from fmrl_jax import DynamicsNetwork, InputError
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import GRU, MLP, EnsembleLearner, TrainingData, fit_dynamics
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.member import Member, bind, new_params
from fmrl_jax.dynamics.networks import make_network
from fmrl_jax.registry import NETWORKS
from fmrl_jax.runs import grid, train
from tests import own_networks as own
from tests.systems import spring, wheel

KEY = jax.random.key(0)
NAMED = {
    **{name: NETWORKS[name] for name in NETWORKS},
    "mlp with history": MLP(hidden=[8], history=3),
    "outside": "tests.own_networks:Residual",
    "linen": own.LinenStep(),
    "linen window": own.LinenWindow,
    "linen recurrent": lambda: own.LinenRecurrent(),
    "nnx": own.NnxStep,
    "nnx recurrent": own.NnxRecurrent,
    "nnx module": own.NnxStep(2, 1, nnx.Rngs(0)),
}
FURTHER = ("mlp with history", "linen window", "linen recurrent", "nnx recurrent", "nnx module")
SPRING = load_trajectories(spring())


@pytest.mark.parametrize("name", NAMED)
def test_the_four_members(name):
    network = make_network(NAMED[name])
    assert isinstance(network, DynamicsNetwork)
    assert hash(network) == hash(make_network(NAMED[name]))
    history = network.history

    def step(key):
        params, rows = network.init(key, 2, 1), jnp.ones((history, 2))
        state = network.encode(params, rows, jnp.ones((history - 1, 1)), jnp.ones(history, bool))
        return state, *network.step(params, state, jnp.ones(1))

    first, second, observations = jax.eval_shape(jax.vmap(step), jax.random.split(KEY, 3))
    assert first == second
    assert observations.shape == (3, 2)


@functools.cache
def trained(name):
    learner = EnsembleLearner(network=NAMED[name], members=2, loss_horizon=2, batch_size=16)
    data = TrainingData.from_trajectories(SPRING, SPRING, context=4, horizon=3)
    runs = grid(sweep={"learning_rate": [0.0, 1e-2]})
    return train(learner, data, runs, steps=150, log_every=150)


every_network = pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.long] * (x in FURTHER)) for x in NAMED]
)


@pytest.mark.slow
@every_network
def test_it_learns_in_a_sweep(name):
    untrained, learned = trained(name).history["validation_mse"][-1]
    assert learned < 0.5 * untrained


@pytest.mark.slow
@every_network
def test_it_forecasts_the_same_after_saving(name, tmp_path):
    model = trained(name).models[1]
    fmrl_jax.save(model, tmp_path)
    if name not in NETWORKS and not name.startswith("mlp"):
        with pytest.raises(
            InputError, match=r"needs the code of its network, tests\.own_networks:"
        ):
            fmrl_jax.load(tmp_path)
    loaded = fmrl_jax.load(tmp_path, network=NAMED[name])
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    found, expected = (
        one.forecast(KEY, SPRING.observations[:3], SPRING.actions[:6], horizon=4)
        for one in (loaded, model)
    )
    chex.assert_trees_all_equal(found, expected)
    assert found.rewards.shape == (32, 4)
    assert len(repr(loaded)) < 600


@pytest.mark.slow
@pytest.mark.parametrize("other", [own.Residual(gain=0.2), own.Residual(history=3), GRU()])
def test_other_code_is_refused_for_stored_weights(other, tmp_path):
    fmrl_jax.save(trained("outside").models[1], tmp_path)
    with pytest.raises(InputError, match="computes something else"):
        fmrl_jax.load(tmp_path, network=other)


@pytest.mark.slow
def test_a_registered_network_loads_by_its_name_and_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr(NETWORKS, "_entries", dict(NETWORKS._entries))
    fmrl_jax.register("network", "residual", own.Residual)
    model = trained("outside").models[1].replace(architecture=own.Residual(gain=0.3))
    fmrl_jax.save(model, tmp_path)
    assert fmrl_jax.load(tmp_path).architecture == own.Residual(gain=0.3)
    assert make_network("Residual") == own.Residual()
    with pytest.raises(InputError, match="already the name"):
        fmrl_jax.register("network", "gru", own.Residual)


@dataclass(frozen=True)
class Recorder:
    """Its state is what it was shown."""

    history: int = 4

    def init(self, key, obs_size, act_size):
        return jnp.zeros((obs_size, act_size))

    def encode(self, params, observations, actions, mask):
        return observations, actions, mask

    def step(self, params, state, action):
        return state, state[0][-1]


def test_angles_come_unwrapped_choices_one_hot_and_padding_repeats_the_first_row():
    coordinates = Coordinates.fit(load_trajectories(wheel(), angles=["angle"], discrete=True))
    params = new_params(KEY, Recorder(), coordinates)
    assert params["network"].shape == (2, 3)
    rows = coordinates.observations.transform(np.array([[2.9, 1], [3.1, 1], [-3.0, 1]]))
    member = Member(bind(Recorder(), coordinates), coordinates, params)
    (seen, actions, mask), _ = member.start(KEY, rows, np.array([[2.0], [0.0]]))
    angles = coordinates.observations.inverse(np.asarray(seen))[:, 0]
    np.testing.assert_allclose(angles[:3] + 2 * np.pi, [2.9, 2.9, 3.1], atol=1e-4)
    assert actions.tolist() == [[0, 0, 0], [0, 0, 1], [1, 0, 0]]
    assert mask.tolist() == [False, True, True, True]


class Shrinking(Recorder):
    def step(self, params, state, action):
        return state[:2], state[0][-1]


class Scalar(Recorder):
    def step(self, params, state, action):
        return state, state[0].sum()


class InNumpy(Recorder):
    def step(self, params, state, action):
        return state, np.tanh(state[0][-1] @ params @ action)


@dataclass
class Unfrozen:
    history, init, encode, step = 1, Recorder.init, Recorder.encode, Recorder.step


class Normalising(nn.Module):
    @nn.compact
    def __call__(self, observation, action):
        return nn.BatchNorm(use_running_average=True)(observation)


@pytest.mark.parametrize(
    ("network", "settings", "phrase"),
    [
        ("lstm", {}, "Choose auto, mlp, gru"),
        ("absent:Net", {}, "cannot be imported"),
        (object, {}, "has no history or init or encode or step"),
        (Unfrozen, {}, "not hashable"),
        (Recorder(0), {}, "history of .* is 0"),
        (Shrinking, {}, "changes the structure"),
        (Scalar, {}, r"shape \(\)"),
        (InNumpy, {}, "Write it in jax.numpy"),
        (Normalising, {}, "no parameters"),
        ("gru", {"hidden": [8]}, "`hidden` does not apply to the network gru"),
        ("gru", {"history": 2}, "`history` does not apply"),
        ("gru", {"loss": "nll"}, "`loss` does not apply"),
        ("gru", {"precision": "bfloat16"}, "`precision` does not apply"),
    ],
)
def test_a_bad_network_is_refused_before_compiling(network, settings, phrase):
    with pytest.raises(InputError, match=phrase):
        fit_dynamics(SPRING, network, **settings)


def test_a_learner_takes_its_history_from_its_network_and_its_sizes_from_a_list():
    assert replace(EnsembleLearner(network="gru"), members=2).history == GRU.history
    assert EnsembleLearner(hidden=[64, 64]) == EnsembleLearner(hidden=np.array([64, 64]))
    assert hash(EnsembleLearner(hidden=[64, 64])) == hash(EnsembleLearner())
    with pytest.raises(InputError, match="`activation` does not apply"):
        EnsembleLearner(network="gru", activation="gated")
