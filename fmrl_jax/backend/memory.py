"""What a job will ask of the machine's memory, and the refusal of one that cannot fit."""

import math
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
    remedy: str,
    *,
    shared: float = 0,
    runs: int = 0,
    working: float = 0,
    kept: float = 0,
    members: int = 1,
) -> Demand:
    """Refuse a job that cannot fit even with one run on each device.

    Args:
        remedy: What the message says to ask for.
        shared: The bytes that all runs share. Each accelerator holds a copy.
        runs: How many there are.
        working: The bytes that a run takes while it trains.
        kept: The bytes that it leaves on the host.
        members: Into how many parts a run can be divided, if there are devices to spare.
    """
    devices, host = jax.local_devices(), psutil.virtual_memory().total
    at_once = min(runs, len(devices))
    demands = [(shared + at_once * working + runs * kept, host, "")]
    if each := device_memory(devices[0]):
        share = math.ceil(members / (len(devices) // at_once)) / members if runs else 0
        demands = [(shared + share * working, each, " on each device"), (runs * kept, host, "")]
    for needed, memory, where in demands:
        if needed > memory:
            raise InputError(
                f"This needs about {needed / 1e9:,.1f} GB of memory{where}, and there are "
                f"{memory / 1e9:,.1f} GB. Ask for {remedy}."
            )
    return Demand(shared=shared, working=working, kept=kept)
