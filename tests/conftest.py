"""Process-wide settings for the tests: those of the command line, on two devices.

Most of their time is compiling. So they compile in a cheaper way, and keep the programs.
They run on the CPU unless ``JAX_PLATFORMS`` names an accelerator.
"""

import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from fmrl_jax.backend.process import cache_folder, configure_process

if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # Left alone, each worker's threads spin on all the cores.
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: workers] or cores)
if jax.__version_info__ < (0, 11):  # An unknown flag is fatal.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

PLATFORM = os.environ.get("JAX_PLATFORMS", "").partition(",")[0] or "cpu"
if PLATFORM != "cpu":
    # The processes that tests start inherit these. Host callbacks need the CPU's backend too.
    os.environ["JAX_PLATFORMS"] = f"{PLATFORM},cpu"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers and torch share it.
    # The tests' tolerances are those of float32, and some ask for the same numbers twice.
    precision = os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
    jax.config.update("jax_default_matmul_precision", precision)
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"

configure_process()
jax.config.update("jax_platforms", "cpu" if PLATFORM == "cpu" else os.environ["JAX_PLATFORMS"])
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "tests"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_traceback_in_locations_limit", 0)

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="module")
def _room_for_programs():
    """Each compiled program maps memory, and Linux ends a process at 65,530 such maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "cpu_only: about the two CPU devices, so an accelerator skips it"
    )


def pytest_report_header():
    return f"jax {jax.__version__} on {PLATFORM}"


def pytest_runtest_setup(item):
    if PLATFORM != "cpu" and item.get_closest_marker("cpu_only"):
        pytest.skip("It needs the CPU as the default device.")


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that the workers end together."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)
