from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from fmrl_jax.commands.bench import measuring
from fmrl_jax.commands.bench.measuring import Calls, Updates, measure, time_rounds
from fmrl_jax.runs import Run
from tests.runs.test_runner import TARGET, Descent

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(measuring, "ROUND_SECONDS", 0.002)


@pytest.fixture
def disk_cache(tmp_path):
    options = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: jax.config.values[name] for name in options}

    def use(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    use(options)
    yield tmp_path
    use(before)


def test_a_step_s_time_leaves_out_the_first_call_and_counts_the_steps_of_each(monkeypatch):
    clock, double = [0.0], jax.jit(lambda x: 2 * x)

    def call():
        clock[0] += 1e-4 if clock[0] else 100
        return double(1.0)

    monkeypatch.setattr(measuring, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    found = measure(Calls(call, (), steps=4))
    assert (found["step_s"], found["spread"]) == pytest.approx((2.5e-5, 0), abs=1e-9, rel=1e-3)


def test_memory_is_that_of_the_work_s_own_program_on_all_its_devices():
    shared = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "all"), jax.P("all"))
    other = jax.jit(jnp.negative).lower(np.ones(10**6, np.float32)).compile()
    values = jax.device_put(np.ones(1000, np.float32), shared)
    assert measure(Calls(jax.jit(jnp.negative), (values,)))["peak_memory_bytes"] == 2 * 4000
    del other


def test_compiling_is_cold_and_the_cache_works_again_after_it(disk_cache, caplog):
    work = Calls(jax.jit(lambda x: jnp.sin(x) + 3), (1.0,))
    work.function(1.0)
    stored, settings = set(disk_cache.iterdir()), dict(jax.config.values)
    assert stored
    with jax.log_compiles():
        measure(work)
    assert caplog.text.count("Finished XLA compilation") == 1
    assert "cache hit" not in caplog.text
    assert (set(disk_cache.iterdir()), jax.config.values) == (stored, settings)

    jax.clear_caches()
    with jax.log_compiles():
        work.function(1.0)
    assert "cache hit" in caplog.text


def test_a_learner_s_rounds_are_the_runner_s_chunks_and_a_diverged_one_has_no_time():
    steps = []
    time_rounds(
        Updates(Descent(), TARGET, [Run(0, {"rate": 0.5})], 0), 7, 3, lambda _, n: steps.append(n)
    )
    assert steps == [7, 7, 7]
    with pytest.raises(RuntimeError, match="diverged"):
        measure(Updates(Descent(), TARGET, [Run(0, {"rate": 1e30})], 0))
