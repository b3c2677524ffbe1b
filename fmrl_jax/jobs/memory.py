"""Refusing a job that cannot fit in memory, even in waves."""

import jax
import psutil

from fmrl_jax.errors import InputError
from fmrl_jax.runs.demand import Demand
from fmrl_jax.runs.waves import device_memory


def check_memory(
    remedy: str, *, shared: float = 0, runs: int = 0, working: float = 0, kept: float = 0
) -> Demand:
    """``remedy`` says what to ask for. A run takes ``working`` bytes while it trains, with at least
    one run on each device, and leaves ``kept`` bytes on the host."""
    devices = jax.local_devices()
    training, host = shared + min(runs, len(devices)) * working, psutil.virtual_memory().total
    demands = [(training + runs * kept, host)]
    if each := device_memory(devices[0]):
        demands = [(training, each * len(devices)), (runs * kept, host)]
    for needed, memory in demands:
        if needed > memory:
            raise InputError(
                f"This needs about {needed / 1e9:,.1f} GB of memory, and there are "
                f"{memory / 1e9:,.1f} GB. Ask for {remedy}."
            )
    return Demand(shared=shared, working=working, kept=kept)
