"""The process-wide options of the command line. The library itself never sets them."""

import gc
import logging
import os
from pathlib import Path

import jax


def available_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fmrl-jax"


def configure_process() -> None:
    """Make each core a device and keep compiled programs, unless the environment says otherwise.

    This must come before JAX's first computation.
    """
    # Importing and tracing make many objects that last. Searching them for cycles every 700 new
    # ones takes a tenth of a short job's time.
    gc.set_threshold(20_000)
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if "JAX_NUM_CPU_DEVICES" not in os.environ and not forced:
        # One device uses several cores poorly on small products.
        jax.config.update("jax_num_cpu_devices", available_cores())
    if "xla_cpu_prefer_vector_width" not in (flags := os.environ.get("XLA_FLAGS", "")):
        # The compiler would use only half of each register of a CPU with AVX-512.
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_prefer_vector_width=512".strip()
    # JAX factorises through SciPy's OpenBLAS, whose threads stall each other on busy cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # With asynchronous dispatch a host callback can deadlock.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    # It logs the traceback of a callback's failure, which is raised with the same text anyway.
    logging.getLogger("jax._src.callback").disabled = True
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
