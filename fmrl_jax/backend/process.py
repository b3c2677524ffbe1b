"""The process-wide options of the command line. The library sets them only when asked to."""

import gc
import logging
import os
import warnings
from functools import cache
from pathlib import Path

import jax

from fmrl_jax.errors import InputError


def available_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fmrl-jax"


def configure_process() -> None:
    """Set the process up as the command line does. Call it before JAX's first computation.

    Each core becomes a CPU device, and runs, members and candidates are shared among them. The
    compiler gets the widest vectors, compiled programs are kept on disk, and the CPU dispatches
    synchronously. A GPU's memory is taken as it is needed, which leaves room for torch. A number of
    devices, a vector width, a cache folder or a preallocation that you chose stays.

    Raises:
        InputError: If JAX has already started, and nobody chose its number of devices.
    """
    if not _devices_chosen():
        try:
            # One device uses several cores poorly on small products.
            jax.config.update("jax_num_cpu_devices", available_cores())
        except RuntimeError as error:
            raise InputError(
                "JAX has already started, so its devices are fixed. Call "
                "fmrl_jax.configure_process() before anything makes an array."
            ) from error
    # Importing and tracing make many objects that last. Searching them for cycles every 700 new
    # ones takes a tenth of a short job's time.
    gc.set_threshold(20_000)
    if "xla_cpu_prefer_vector_width" not in (flags := os.environ.get("XLA_FLAGS", "")):
        # The compiler would use only half of each register of a CPU with AVX-512.
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_prefer_vector_width=512".strip()
    # JAX factorises through SciPy's OpenBLAS, whose threads stall each other on busy cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # JAX would take three quarters of each GPU at its start, and starve a torch model there.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # With asynchronous dispatch a host callback can deadlock.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    # It logs the traceback of a callback's failure, which is raised with the same text anyway.
    logging.getLogger("jax._src.callback").disabled = True
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def suggest_configuring() -> None:
    """For work that several devices would share: say once that JAX's one CPU device slows it."""
    if jax.default_backend() == "cpu" and available_cores() > 1 and not _devices_chosen():
        _warn_once()


def _devices_chosen() -> bool:
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    return forced or jax.config.values["jax_num_cpu_devices"] >= 0


@cache
def _warn_once() -> None:
    warnings.warn(
        f"JAX has one CPU device for {available_cores()} cores, which makes this work slower than "
        "it need be. Call fmrl_jax.configure_process() before JAX's first computation, or set "
        "JAX_NUM_CPU_DEVICES=1 to keep the one device.",
        stacklevel=3,
    )
