"""What each product asks for. A CPU multiplies exactly either way, so the programs are read."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax.adapters.baselines import LinearFamily, Ridge
from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import EnsembleLearner, TrainingData
from fmrl_jax.imitation.stable_basis import uncertainty
from fmrl_jax.incontext import ContextKernel, ContextLinear
from fmrl_jax.nets.distributions import Gaussian
from fmrl_jax.nets.mlp import MLP
from fmrl_jax.rewards import Bilevel, QuadraticReward, heuristic_reward
from fmrl_jax.runs import programs, train
from fmrl_jax.transforms import ICA, PCA

KEY, ROWS = jax.random.key(0), jax.ShapeDtypeStruct((40, 3), np.float32)


def products(program, *arguments):
    """The type of the factors in each kind of matrix product, and whether it asks for all bits."""
    text = program.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    lines = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    return {(re.search(r"b?f(16|32)", x)[0], "[HIGHEST, HIGHEST]" in x) for x in lines}


def bilevel(rows):
    return Bilevel(
        lambda params, reward, _: jnp.sum((rows @ params - rows @ reward) ** 2),
        lambda params, reward, _: jnp.sum((rows @ params) ** 2),
    )


def gaussian(rows):
    return Gaussian(rows[0], rows[1], rows[:3])


SOLVES = {
    "pca": lambda rows: (pca := PCA.fit(rows)).inverse(pca.transform(rows)),
    "ica": ICA.fit,
    "linear": lambda rows: ContextLinear().forecast(KEY, rows, horizon=2),
    "kernel": lambda rows: ContextKernel().forecast(KEY, rows, horizon=2),
    "ridge": lambda rows: Ridge(np.ones((3, 4, 2), np.float32), "last")(rows),
    "linear series": lambda rows: LinearFamily()({"kernel": rows, "bias": 0.0}, rows.T, 3),
    "hypergradient": lambda rows: bilevel(rows).hypergradient(rows[0], rows[1]),
    "implicit gradient": lambda rows: jax.grad(
        lambda reward: bilevel(np.ones((4, 3))).solve(rows[0], reward)[0].sum()
    )(rows[1]),
    "heuristic reward": lambda rows: heuristic_reward(rows).matrix,
    "expected reward": lambda x: QuadraticReward.of(x[:3], "full").expected(gaussian(x), x[0]),
    "density": lambda rows: (gaussian(rows).log_prob(rows[0]), gaussian(rows).sample(KEY)),
    "stable basis": lambda rows: uncertainty(rows[0], rows[1], rows[:3]),
}


@pytest.mark.parametrize("name", SOLVES)
def test_a_solve_asks_for_full_precision(name, pretend):
    pretend("gpu")
    assert products(jax.jit(SOLVES[name]), ROWS) == {("f32", True)}


@pytest.mark.parametrize("batched", [jax.vmap, lambda apply: lambda rows: apply(rows.T)])
@pytest.mark.parametrize(
    ("platform", "own", "expected"),
    [
        ("tpu", None, {("f32", True)}),
        ("tpu", "bfloat16", {("f32", False)}),
        ("gpu", None, {("f32", False)}),
        ("gpu", "highest", {("f32", True)}),
    ],
)
def test_a_network_keeps_float32_on_a_tpu(platform, own, expected, batched, pretend):
    pretend(platform)
    network = MLP((4,), 2)
    weights = jax.eval_shape(network.init, KEY, np.zeros(3))

    def loss(weights, rows):
        return batched(lambda x: network.apply(weights, x))(rows).sum()

    with jax.default_matmul_precision(own):
        assert products(jax.jit(jax.value_and_grad(loss)), weights, ROWS) == expected


@pytest.mark.slow
def test_any_network_trains_in_float32_on_a_tpu(pretend, monkeypatch):
    class Found(Exception):
        pass

    def read(runs, mesh, arguments, steps):
        raise Found(products(runs._chunk(mesh, len(steps)), *arguments))

    pretend("tpu")
    monkeypatch.setattr(programs.Programs, "advance", read)
    walks = load_trajectories({"observations": np.random.default_rng(0).normal(size=(2, 40, 2))})
    learner = EnsembleLearner(network="gru", members=1, batch_size=4)
    with pytest.raises(Found) as found:
        train(learner, TrainingData.from_trajectories(walks, walks), steps=1)
    assert found.value.args[0] == {("f32", True)}
