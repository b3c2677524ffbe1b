"""Refusing a job that cannot fit on the devices."""

import jax
import psutil

from fmrl_jax.errors import InputError


def check_memory(needed: float, remedy: str) -> None:
    """``needed`` is in bytes, and ``remedy`` says what to ask for."""
    limit = (jax.devices()[0].memory_stats() or {}).get("bytes_limit")
    memory = limit * jax.device_count() if limit else psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"This needs about {needed / 1e9:,.1f} GB of memory, and there are {memory / 1e9:,.1f} "
            f"GB. Ask for {remedy}."
        )
