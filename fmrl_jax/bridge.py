"""Host callbacks: the one way out of a compiled program."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# From this size the CPU backend copies an argument on the threads that also run programs. A
# callback that waits for the copy may hold the last of them, and then waits for ever.
_QUEUED_COPY_BYTES = 100 * 1024
_ASYNC_OPTION = "jax_cpu_enable_async_dispatch"


def call_host(function: Callable[..., Any], result: Any, *arguments: Any) -> Any:
    """Call a pure NumPy ``function`` from traced code. ``result`` gives its shapes and dtypes.

    A ``vmap`` becomes one call, in which every argument and result has the batch axes first.
    Several devices call at once, from their own threads. ``function`` must not use JAX, which can
    deadlock. What it raises reaches the caller with the same message.
    """
    may_hang = jax.default_backend() == "cpu" and jax.config.read(_ASYNC_OPTION)

    def on_host(*batch: Any) -> Any:
        # Only here is the size under `vmap` known. Reading it does not wait for the copy.
        largest = max((array.nbytes for array in jax.tree.leaves(batch)), default=0)
        if may_hang and largest >= _QUEUED_COPY_BYTES:
            raise RuntimeError(
                f"Passing {largest:,} bytes to the host can deadlock JAX's CPU backend. Call "
                f'jax.config.update("{_ASYNC_OPTION}", False) before the first JAX computation, '
                f"or keep each argument under {_QUEUED_COPY_BYTES:,} bytes."
            )
        return function(*jax.tree.map(np.asarray, batch))

    return jax.pure_callback(on_host, result, *arguments, vmap_method="broadcast_all")
