import jax
import jax.numpy as jnp
import numpy as np

from fmrl_jax import call_host
from fmrl_jax.backend.batching import LARGE_ARRAY, in_turns, when


def test_a_skipped_branch_does_no_work_on_what_it_closes_over():
    calls = []

    def costly(batch):
        calls.append(batch.item())
        return batch

    def advance(total, step):
        return when(step % 5 == 0, lambda x: x + call_host(costly, step, step) ** 2, total), None

    total, _ = jax.jit(lambda steps: jax.lax.scan(advance, 0, steps))(jnp.arange(12))
    assert (total, calls) == (125, [0, 5, 10])


def test_the_compiler_leaves_a_branch_s_product_inside_it():
    def branch(flag, matrix):
        return when(flag, lambda x: x + (matrix @ matrix)[0].max(), jnp.zeros(()))

    program = jax.jit(branch).lower(True, np.ones((64, 64))).compile().as_text()
    assert "dot_general" in program
    assert "dot_general" not in program.partition("ENTRY")[2]


def test_turns_give_vmap_s_numbers_and_are_taken_only_for_large_arrays():
    rows, shared = np.arange(6.0).reshape(3, 2), np.array([2.0, -1.0], np.float32)

    def mapped(floats):
        return jax.vmap(lambda row: in_turns(lambda: {"sum": row @ shared}, floats))

    for floats in (LARGE_ARRAY - 1, LARGE_ARRAY):
        np.testing.assert_allclose(mapped(floats)(rows)["sum"], rows @ shared)
        loops = "while" in jax.jit(mapped(floats)).lower(rows).as_text()
        assert loops == (floats == LARGE_ARRAY and jax.default_backend() == "cpu")
