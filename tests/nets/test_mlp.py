import chex
import jax
import jax.numpy as jnp
import numpy as np

from fmrl_jax.nets.mlp import MLP, gated, silu
from fmrl_jax.nets.tape import blank_tape


def test_silu_has_the_value_and_slope_of_jax_s_own():
    x = jnp.linspace(-30, 30, 121)
    chex.assert_trees_all_close(
        jax.vmap(jax.value_and_grad(silu))(x),
        jax.vmap(jax.value_and_grad(jax.nn.silu))(x),
        atol=1e-5,
    )


def test_tapes_give_the_gradient_of_plain_backpropagation():
    network, random = MLP((8, 6), 3), np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros(3))
    variables = jax.tree.map(lambda leaf: 0.3 * random.normal(size=leaf.shape), shapes)
    starts = random.normal(size=(5, 3))

    def loss(variables, taped):
        layers = variables["params"]["layers"]
        tapes = (
            {name: blank_tape(layer, (5, 4)) for name, layer in layers.items()} if taped else None
        )

        def path(start, tapes):
            return jax.lax.scan(
                lambda x, tape: (network.apply(variables, x, tape),) * 2, start, tapes, 4
            )[1]

        return jnp.sum(jax.vmap(path)(starts, tapes) ** 2)

    gradient = jax.jit(jax.grad(loss), static_argnums=1)
    chex.assert_trees_all_close(
        gradient(variables, True), gradient(variables, False), rtol=1e-4, atol=1e-5
    )


def test_gated_units_keep_their_number_and_multiply():
    np.testing.assert_allclose(gated(jnp.array([2.0, 30.0, 40.0])), [30, 40, 60])
