import jax
import jax.numpy as jnp
import numpy as np

from fmrl_jax.backend.manual import shard_map


def test_no_empty_array_is_passed_to_the_devices():
    """On jax 0.11.2, each of these three would end the process."""
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("rows",))
    closed_over, offset = jnp.zeros(0), jnp.arange(2.0)

    def shifted(state, shared):
        nothing = state["empty"] + shared + closed_over
        return jnp.concatenate([state["x"], nothing], axis=1) + offset, nothing

    mapped = shard_map(
        shifted, mesh=mesh, in_specs=(jax.P("rows"), jax.P()), out_specs=jax.P("rows")
    )
    arguments = {"x": np.arange(8.0).reshape(4, 2), "empty": np.zeros((4, 0))}, np.zeros(0)
    (call,) = [
        x for x in jax.make_jaxpr(mapped)(*arguments).eqns if "shard_map" in str(x.primitive)
    ]
    assert sorted(x.aval.shape for x in call.invars) == [(2,), (4, 2)]
    found, nothing = jax.jit(mapped)(*arguments)
    np.testing.assert_array_equal(found, arguments[0]["x"] + [0, 1])
    assert nothing.shape == (4, 0)
