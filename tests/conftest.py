"""Process-wide settings for the tests: those of the command line, on two devices.

Most of their time is compiling. So they compile in a cheaper way, and keep the programs.
"""

import os

import jax
from hypothesis import settings

from fmrl_jax.backend.process import cache_folder, configure_process

if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # Left alone, each worker's threads spin on all the cores.
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: workers] or cores)
if jax.__version_info__ < (0, 11):  # An unknown flag is fatal.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

configure_process()
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "tests"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_traceback_in_locations_limit", 0)

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that the workers end together."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)
