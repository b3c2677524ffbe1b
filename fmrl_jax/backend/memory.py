"""What a job will ask of the machine's memory, and the refusal of one that cannot fit."""

from dataclasses import dataclass
from typing import Any

import jax
import psutil

from fmrl_jax.errors import InputError


def device_memory(device: Any) -> int | None:
    """In bytes. CPU devices have none of their own."""
    return (device.memory_stats() or {}).get("bytes_limit")


@dataclass(frozen=True, kw_only=True)
class Demand:
    """Sizes are in bytes."""

    shared: float = 0
    """The memory that all runs share."""
    working: float = 0
    """A run's memory while it trains."""
    kept: float = 0
    """A run's last state in one stage, which stays on the host and in its checkpoint."""
    programs: int = 1
    """The training loops to compile."""
    stages: int = 1
    """How often each run is trained."""
    stored: float = 0
    """The disk that a run takes beside its checkpoints."""
    data: float = 0
    """The disk for data that the job collects."""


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
