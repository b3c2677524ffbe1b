import json
import sys
from collections import namedtuple
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import fmrl_jax
from fmrl_jax import InputError, registry
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import EnsembleLearner, Simulation, TrainingData
from fmrl_jax.planning import MPC, mppi
from fmrl_jax.runs import Run, train
from tests.runs.test_runner import TARGET, Descent
from tests.systems import spring

KEY = jax.random.key(0)
Pair = namedtuple("Pair", ["left", "right"])


class Gain(struct.PyTreeNode):
    matrix: jax.Array
    name: str = struct.field(pytree_node=False, default="gain")


def stored(model, folder, **code):
    fmrl_jax.save(model, folder)
    return fmrl_jax.load(folder, **code)


@pytest.fixture(scope="module")
def ensemble():
    recordings, learner = load_trajectories(spring()), EnsembleLearner(members=2, hidden=(4,))
    data = TrainingData.from_trajectories(recordings, recordings)
    return learner.export(jax.jit(learner.init)(KEY, {}, data))


def test_a_foreign_learner_s_result_comes_back(tmp_path):
    (state,) = train(Descent(), TARGET, [Run(0, {"rate": 0.5})], steps=3).states
    loaded = stored(state, tmp_path)
    assert loaded.pop("key") == state.pop("key")
    chex.assert_trees_all_equal(loaded, state)


@pytest.mark.parametrize(
    "tree",
    [
        {"a": [1, (2.5, None)], "b": {3: float("inf"), 4: "text"}, "class": {"array": True}},
        [np.float64(1e6 + 1e-6) * np.ones(2), np.arange(3) + 2**40, jnp.ones(2, jnp.bfloat16)],
        np.zeros((0, 2), np.float32),
    ],
)
def test_plain_pytrees_keep_their_structure_values_and_types(tree, tmp_path):
    loaded = stored(tree, tmp_path)
    assert jax.tree.structure(loaded) == jax.tree.structure(tree)
    for found, saved in zip(*map(jax.tree.leaves, (loaded, tree)), strict=True):
        np.testing.assert_array_equal(found, saved, strict=True)


def test_a_class_of_one_s_own_loads_by_an_example_or_by_its_registered_name(tmp_path, monkeypatch):
    model = Pair(Gain(jnp.eye(2), "mine"), jnp.ones(3))
    with pytest.raises(InputError, match=r"test_saving:Pair.*Pass `like`"):
        stored(model, tmp_path / "a")
    example = jax.eval_shape(lambda: model)
    chex.assert_trees_all_equal(fmrl_jax.load(tmp_path / "a", like=example), model)
    with pytest.raises(InputError, match="saved one's sizes"):
        fmrl_jax.load(tmp_path / "a", like=model._replace(right=jnp.ones(4)))

    monkeypatch.setattr(registry.CLASSES, "_entries", dict(registry.CLASSES._entries))
    fmrl_jax.register("class", "gain", Gain)
    chex.assert_trees_all_equal(stored(model.left, tmp_path / "b"), model.left)


def test_a_policy_keeps_its_planner_and_asks_for_its_reward(ensemble, tmp_path):
    def reward(observation, action, following):
        return -(following[0] ** 2)

    policy = MPC(Simulation(ensemble, reward), -np.ones(1), np.ones(1), 3, partial(mppi, rounds=2))
    with pytest.raises(InputError, match="your own reward_fn"):
        stored(policy, tmp_path / "a")
    loaded = fmrl_jax.load(tmp_path / "a", reward_fn=reward)
    assert (loaded.planner.func, loaded.planner.keywords) == (mppi, {"rounds": 2})
    assert loaded.simulation.reward_fn is reward
    chex.assert_trees_all_equal(loaded.simulation, policy.simulation)
    assert len(repr(loaded)) < 600
    with pytest.raises(InputError, match="holds a function"):
        stored(policy.replace(planner=lambda *_: None), tmp_path / "b", reward_fn=reward)


def test_a_policy_asks_for_the_model_of_one_s_own_that_it_plans_in(tmp_path):
    model = Gain(jnp.eye(2))
    with pytest.raises(InputError, match="as `model`"):
        stored(MPC(Simulation(model), -np.ones(1), np.ones(1)), tmp_path)
    assert fmrl_jax.load(tmp_path, model=model).simulation.model.name == "gain"


def test_saving_loses_nothing(tmp_path):
    with pytest.raises(InputError, match="Descent, which is no pytree"):
        fmrl_jax.save(Descent(), tmp_path / "a")
    assert not any(tmp_path.iterdir())
    fmrl_jax.save(np.ones(1), tmp_path / "a")
    for folder in (tmp_path, tmp_path / "a"):
        with pytest.raises(InputError, match="not an empty folder"):
            fmrl_jax.save(np.zeros(1), folder)
    assert fmrl_jax.load(tmp_path / "a").tolist() == [1]


@pytest.mark.parametrize("kind", ["class", "function", "own", "network"])
def test_loading_imports_nothing_that_a_folder_names(kind, ensemble, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "planted.py").write_text("class Thing: ...")
    fmrl_jax.save(ensemble, "model")
    path = tmp_path / "model/checkpoints/models.json"
    structure = json.loads(path.read_text())
    named = {kind: "planted:Thing", "fields": {}}
    if kind == "network":
        named = {"fields": {"name": "planted:Thing", "sizes": {"fields": {}}}}
    structure[0]["model"]["fields"]["architecture"] = named
    path.write_text(json.dumps(structure))
    with pytest.raises(InputError, match="planted:Thing"):
        fmrl_jax.load("model")
    assert "planted" not in sys.modules
