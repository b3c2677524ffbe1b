import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from fmrl_jax import InputError
from fmrl_jax.nets.mlp import MLP, gated, silu


def test_silu_has_the_value_and_slope_of_jax_s_own():
    x = jnp.linspace(-30, 30, 121)
    chex.assert_trees_all_close(
        jax.vmap(jax.value_and_grad(silu))(x),
        jax.vmap(jax.value_and_grad(jax.nn.silu))(x),
        atol=1e-5,
    )


def loss_and_derivatives(network, on_columns):
    """A loss over a batch's rollout, its gradient, and the gradient of that gradient's size."""
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros(3))
    variables = jax.tree.map(lambda leaf: 0.3 * random.normal(size=leaf.shape), shapes)
    rows = random.normal(size=(5, 3))

    def loss(variables, rows):
        def step(rows, _):
            if on_columns:
                return network.apply(variables, rows.T).T, None
            return jax.vmap(lambda row: network.apply(variables, row))(rows), None

        return jnp.sum(jax.lax.scan(step, rows, length=2)[0] ** 2)

    def steepness(*inputs):
        return jnp.sum(ravel_pytree(jax.grad(loss)(*inputs))[0] ** 2)

    both = jax.jit(lambda *x: (loss(*x), jax.grad(loss, (0, 1))(*x), jax.grad(steepness)(*x)))
    return [ravel_pytree(part)[0] for part in both(variables, rows)]


@pytest.mark.parametrize(
    ("activation", "precision", "least", "most"),
    [
        ("silu", "float32", 0, 1e-5),
        pytest.param("gated", "float32", 0, 1e-5, marks=pytest.mark.long),
        pytest.param("normed", "float32", 0, 1e-5, marks=pytest.mark.long),
        pytest.param("silu", "bfloat16", 1e-5, 3e-2, marks=pytest.mark.long),
    ],
)
def test_columns_give_the_derivatives_of_vmap_but_for_rounding(activation, precision, least, most):
    network = MLP((8, 6), 3, activation, precision=precision)
    pairs = zip(*(loss_and_derivatives(network, x) for x in (True, False)), strict=True)
    errors = [np.linalg.norm(found - plain) / np.linalg.norm(plain) for found, plain in pairs]
    assert least <= np.max(errors) < most  # The losses alone may be equal.


def test_a_square_batch_of_rows_is_not_read_as_columns():
    network, rows = MLP((), 3, skip=False), jnp.arange(18.0).reshape(2, 3, 3)
    head = {"kernel": jnp.arange(9.0).reshape(3, 3), "bias": jnp.arange(3.0)}
    found = network.of_rows({"params": {"layers": {"head": head}}}, rows)
    np.testing.assert_allclose(found, rows @ head["kernel"] + head["bias"])


def test_an_unknown_precision_is_refused():
    with pytest.raises(InputError, match="float32 or bfloat16"):
        MLP((), 1, precision="float16").init(jax.random.key(0), jnp.ones((2, 2)))


def test_gated_units_keep_their_number_and_multiply():
    np.testing.assert_allclose(gated(jnp.array([2.0, 30.0, 40.0])), [30, 40, 60])
