import subprocess
import sys

import jax
import numpy as np
import pytest

from fmrl_jax.bridge import call_host


def test_a_vmap_is_one_call_with_numpy_arrays():
    calls = []

    def add(left, right):
        calls.append((type(left), left.shape, right.shape))
        return left + right

    rows = np.arange(300_000, dtype=np.float32).reshape(-1, 3)
    offset = np.ones(3, np.float32)
    result = jax.jit(jax.vmap(lambda row: call_host(add, row, row, offset)))(rows)
    np.testing.assert_array_equal(result, rows + 1)
    assert calls == [(np.ndarray, rows.shape, rows.shape)]


def test_a_failure_on_the_host_reaches_the_caller():
    def fail(value):
        raise ValueError("the motor is on fire")

    with pytest.raises(jax.errors.JaxRuntimeError, match="the motor is on fire"):
        jax.jit(lambda value: call_host(fail, value, value))(np.ones(1)).block_until_ready()


@pytest.mark.slow
def test_under_async_dispatch_a_large_argument_is_refused_and_a_small_one_works():
    script = """
import os

if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax
import numpy as np
from fmrl_jax.bridge import call_host

double = jax.jit(lambda values: call_host(lambda array: 2 * array, values, values + 1))
print(double(np.zeros(25_000, np.float32)).sum())
double(np.zeros(1_000_000, np.float32)).block_until_ready()
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert result.stdout == "50000.0\n"
    assert 'jax.config.update("jax_cpu_enable_async_dispatch", False)' in result.stderr
