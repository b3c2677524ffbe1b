import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fmrl_jax.data import load_trajectories
from fmrl_jax.dynamics import MLP, EnsembleLearner, TrainingData, horizon_weights
from fmrl_jax.dynamics.batch_loss import batch_loss
from fmrl_jax.dynamics.learner import warm_up_weights
from fmrl_jax.dynamics.member import Member, bind, new_params
from tests.systems import spring, wheel

KEY = jax.random.key(0)


@pytest.mark.parametrize(("gaussian", "precision"), [(False, "float32"), (True, "bfloat16")])
def test_an_accelerator_gets_the_same_gradient_without_columns(gaussian, precision, monkeypatch):
    recordings = load_trajectories(wheel(), angles=["angle"], discrete=True)
    data = TrainingData.from_trajectories(recordings, recordings, context=3, horizon=2)
    network, random = MLP(hidden=(4,), history=3, gaussian=gaussian), np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: new_params(KEY, network, data.coordinates))
    params = jax.tree.map(lambda x: 0.2 * random.normal(size=x.shape).astype(np.float32), shapes)

    def gradient_on(device):
        def loss(params):
            member = Member(bind(network, data.coordinates), data.coordinates, params)
            return batch_loss(member, KEY, data.validation, jnp.array([0.75, 0.25]), precision)

        with monkeypatch.context() as patch:
            patch.setattr(jax, "default_backend", lambda: device)
            lowered = jax.jit(jax.value_and_grad(loss)).lower(params)
        assert ("optimization_barrier" in lowered.as_text()) == (device == "cpu")
        assert ("bf16" in lowered.as_text()) == (precision == "bfloat16")
        return lowered.compile()(params)

    tolerance = 1e-4 if precision == "float32" else 0.05
    chex.assert_trees_all_close(
        gradient_on("gpu"), gradient_on("cpu"), rtol=tolerance, atol=tolerance
    )


def test_the_warm_up_leaves_falling_weights_alone_and_never_zeroes_the_loss():
    falling = horizon_weights(0.5, 3)
    np.testing.assert_array_equal(warm_up_weights(falling, 1.5), falling * np.array([1, 1, 0]))
    np.testing.assert_array_equal(warm_up_weights(falling[::-1], 3.0), falling[::-1])

    recordings = load_trajectories(spring())
    data = TrainingData.from_trajectories(recordings, recordings)
    learner = EnsembleLearner(members=1, hidden=(4,), loss_horizon=3)

    @jax.jit
    def first_loss(weights):
        hparams = {"weights": weights, "decay_steps": 1000.0}
        return learner.step(learner.init(KEY, hparams, data), hparams, data)[1]["loss"][0]

    assert first_loss(jnp.array([0.0, 0, 1])) == first_loss(jnp.array([1.0, 0, 0])) > 0
