"""Setting the process up, and the advice to. Each case needs a JAX that has not started."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from fmrl_jax.backend.process import configure_process

pytestmark = pytest.mark.slow

PROGRAM = """
import os, warnings
import jax, fmrl_jax
from fmrl_jax.runs import grid, train

os.sched_getaffinity = lambda process: range(3)
warnings.simplefilter("always")

class Still:
    def init(self, key, hparams, data): return 0.0
    def step(self, state, hparams, data): return state, {"loss": state}
    def export(self, state): return state

def warned(runs):
    with warnings.catch_warnings(record=True) as caught:
        train(Still(), None, grid(range(runs)), steps=1)
    return sum("fmrl_jax.configure_process()" in str(one.message) for one in caught)
"""


def printed(lines, folder):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    environment = kept | {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(folder)}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM + lines], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_caller_who_loses_by_one_device_is_told_once_and_a_late_call_is_refused(tmp_path):
    lines = """
print(warned(1), warned(2), warned(2))
try:
    fmrl_jax.configure_process()
except fmrl_jax.InputError as error:
    print(error)
print(jax.device_count(), jax.config.jax_compilation_cache_dir, os.environ.get("XLA_FLAGS"))
"""
    counts, refusal, untouched = printed(lines, tmp_path)
    assert (counts, untouched) == ("0 1 0", "1 None None")
    assert "before anything makes an array" in refusal


def test_it_makes_each_core_a_device_and_may_be_called_again(tmp_path):
    lines = """
fmrl_jax.configure_process()
print(jax.device_count(), warned(2))
fmrl_jax.configure_process()
print(jax.config.jax_compilation_cache_dir)
"""
    assert printed(lines, tmp_path) == ["3 0", str(tmp_path / "fmrl-jax" / "compiled")]


@pytest.mark.long
def test_the_caller_s_own_choices_stay_and_end_the_advice(tmp_path):
    lines = """
jax.config.update("jax_num_cpu_devices", 1)
jax.config.update("jax_compilation_cache_dir", os.environ["XDG_CACHE_HOME"])
print(warned(2))
fmrl_jax.configure_process()
print(jax.device_count(), jax.config.jax_compilation_cache_dir)
"""
    assert printed(lines, tmp_path) == ["0", f"1 {tmp_path}"]


@pytest.mark.parametrize(("given", "expected"), [(None, "false"), ("true", "true")])
def test_a_gpu_s_memory_is_left_for_torch_unless_the_user_says_otherwise(given, expected):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    others = {key: value for key, value in os.environ.items() if key != name}
    with mock.patch.dict(os.environ, others | ({name: given} if given else {}), clear=True):
        with mock.patch("jax.config.update"):
            configure_process()
        assert os.environ[name] == expected
