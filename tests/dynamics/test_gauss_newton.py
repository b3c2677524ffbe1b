import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import (
    MLP,
    EnsembleLearner,
    GaussNewtonLearner,
    StateSpace,
    TrainingData,
    horizon_weights,
)
from fmrl_jax.dynamics.batch_loss import batch_loss
from fmrl_jax.dynamics.member import Member, bind, new_params
from fmrl_jax.dynamics.residuals import jacobian, residuals
from fmrl_jax.runs import Run, train
from tests.systems import machine, spring

KEY = jax.random.key(0)
SPRING = load_trajectories(spring())
DATA = TrainingData.from_trajectories(SPRING, SPRING, context=4, horizon=5)


@pytest.mark.parametrize(
    "network",
    [
        StateSpace(order=2, units=2, history=4, delays=(2,), integrators=(0,)),
        pytest.param(MLP(hidden=(3,), history=2), marks=pytest.mark.long),
    ],
)
def test_the_terms_are_the_multistep_loss_and_their_slopes_are_its_gradient(network):
    coordinates, weights = DATA.coordinates, horizon_weights(0.8, 3)
    like = jax.eval_shape(lambda: new_params(KEY, network, coordinates))
    flat, unravel = ravel_pytree(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like))
    flat = 0.2 * np.random.default_rng(0).normal(size=flat.shape).astype(np.float32)
    windows = DATA.train.window(np.array([0, 7, 58]), network.history, 3)

    def member_of(flat):
        return Member(bind(network, coordinates), coordinates, unravel(flat))

    @jax.jit
    def both(flat):
        expected = jax.value_and_grad(
            lambda flat: batch_loss(member_of(flat), KEY, windows, weights, "float32")
        )
        terms, slopes = jacobian(member_of, flat, windows, weights)
        alone = residuals(member_of(flat), windows, weights)
        return (terms @ terms, 2 * terms @ slopes), expected(flat), alone @ alone

    found, expected, alone = both(flat)
    np.testing.assert_allclose([found[0], alone], expected[0], rtol=1e-5)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-4 * np.abs(expected[1]).max())


def test_the_best_starts_are_kept_and_a_laggard_never_is():
    learner = GaussNewtonLearner(hidden=(2,), members=3, restarts=2)
    state = jax.eval_shape(learner.init, KEY, {}, DATA)
    numbered = jax.tree.map(lambda x: np.arange(6.0), state.members.params)
    errors = np.array([9.0, 2.0, np.inf, 1.0, 50.0, 5.0])
    members = state.members.replace(params=numbered, best_params=numbered, best_error=errors)
    model = learner.export(state.replace(coordinates=DATA.coordinates, members=members))
    assert jax.tree.leaves(model.params)[0].tolist() == [3, 1, 3]


@pytest.mark.slow
@pytest.mark.long
def test_thirty_steps_beat_a_thousand_of_adamw_in_a_sweep_of_seeds():
    sizes = {"hidden": (10,), "members": 2, "loss_horizon": 4, "batch_size": 150}
    runs = [Run(seed, {"weight_decay": 0.0}) for seed in (0, 1)]
    second = train(GaussNewtonLearner(**sizes), DATA, runs, steps=30, log_every=30)
    first = train(EnsembleLearner(**sizes), DATA, runs, steps=1000, log_every=1000)
    ours, theirs = (one.history["validation_mse"][-1] for one in (second, first))
    assert jnp.all(ours < theirs / 2)


def test_a_constant_column_does_not_swamp_the_others():
    data = load_trajectories(machine(100) | {"set": np.ones(100)}, actions=["u"])
    data, network = TrainingData.from_trajectories(data, data), StateSpace(order=2, history=1)
    params = new_params(KEY, network, data.coordinates)
    member = Member(bind(network, data.coordinates), data.coordinates, params)
    terms = residuals(member, data.train.window(np.array([5, 50]), 1, 8), horizon_weights(1.0, 8))
    assert 0 < np.abs(terms).max() < 10
