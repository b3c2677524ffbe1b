import subprocess
import sys

import jax
import numpy as np
import pytest

from fmrl_jax import InputError, call_host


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


def test_a_random_key_and_a_result_without_its_batch_axis_are_named():
    with pytest.raises(InputError, match="key_data"):
        call_host(np.copy, np.ones(1), jax.random.key(0))
    with pytest.raises(Exception, match="batch axis first"):
        call_host(np.sum, np.float32(0), np.ones(3)).block_until_ready()


def test_nested_maps_in_a_scan_are_one_batch_cut_into_chunks():
    sizes = []

    def square(batch):
        sizes.append(len(batch))
        return {"square": batch**2}

    def advance(rows, _):
        one = lambda x: call_host(square, {"square": x}, x, chunk=5)["square"]  # noqa: E731
        return jax.vmap(jax.vmap(one))(rows), None

    rows = np.linspace(0, 1.5, 12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_allclose(jax.lax.scan(advance, rows, length=2)[0], rows**4, rtol=1e-6)
    assert sizes == [4] * 6


def test_gradients_come_from_the_host_model():
    import torch

    layer = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh())

    def forward(rows, counts):
        return layer(torch.tensor(rows)).detach().numpy() * counts[:, None]

    def backward(cotangent, rows, counts):
        weighted = torch.tensor(cotangent * counts[:, None].astype(np.float32))
        (slopes,) = torch.func.vjp(layer, torch.tensor(rows))[1](weighted)
        return slopes.detach().numpy(), None

    def bridged(row):
        return call_host(forward, row[:2], row, 3, gradient=backward).sum() ** 2

    weights, bias = (x.detach().numpy() for x in layer.parameters())
    native = lambda row: (3 * jax.numpy.tanh(weights @ row + bias)).sum() ** 2  # noqa: E731
    rows = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    found, expected = (jax.jit(jax.vmap(jax.grad(f)))(rows) for f in (bridged, native))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_without_a_gradient_the_error_says_what_to_do():
    with pytest.raises(InputError, match="stop_gradient"):
        jax.grad(lambda x: call_host(np.sin, x, x))(1.0)
    slope = jax.grad(lambda x: x * call_host(np.sin, x, jax.lax.stop_gradient(x)))(1.0)
    assert slope == pytest.approx(np.sin(1))


@pytest.mark.slow
def test_on_one_core_under_async_dispatch_large_arguments_work_and_huge_ones_are_refused():
    script = """
import os

if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax
import numpy as np
from fmrl_jax import call_host

double = jax.jit(lambda values: call_host(lambda array: 2 * array, values, values + 1))
for _ in range(20):
    total = double(np.zeros(1_000_000, np.float32)).sum()
print(float(total))
double(np.zeros(10_000_000, np.float32)).block_until_ready()
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300
    )
    assert result.stdout == "2000000.0\n"
    assert 'jax.config.update("jax_cpu_enable_async_dispatch", False)' in result.stderr
