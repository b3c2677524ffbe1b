"""Dividing runs into waves, which take turns in the devices' memory."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from fmrl_jax.backend.memory import device_memory

SHARE = 0.5
"""Of the memory, for a wave. The rest is for the data, and for a copy of the wave's state."""


def wave_room(devices: Sequence[Any]) -> float:
    """The bytes that a wave may take on all devices together. Those of a CPU share the host's."""
    each = device_memory(devices[0])
    return SHARE * (each * len(devices) if each else psutil.virtual_memory().total)


class Waves:
    """Says where each wave ends. Those that have a checkpoint keep their runs.

    A wave of all runs has the folder of ``checkpoints`` to itself. ``whole`` is the number of runs
    in such a checkpoint, if there is one. Runs that are added after them form further waves.
    """

    def __init__(
        self,
        runs: int,
        most: int | None,
        devices: Sequence[Any],
        checkpoints: Path | None,
        whole: int = 0,
    ) -> None:
        self._runs, self._devices, self._checkpoints = runs, devices, checkpoints
        self._most, self._chosen = most or runs, most is not None
        self._whole, self._stored = whole or runs, {0: whole} if whole else {}
        for path in checkpoints.glob("*") if checkpoints else ():
            if found := re.fullmatch(r"runs-(\d+)-(\d+)", path.name):
                self._stored[int(found[1])] = int(found[2]) + 1

    def starting_at(self, first: int) -> range:
        """The waves that remain are about as long, and fill the devices."""
        if first in self._stored:
            return range(first, min(self._stored[first], self._runs))
        left, width = self._runs - first, len(self._devices)
        even = -(-left // -(-left // self._most))
        return range(first, first + min(-(-even // width) * width, self._most, left))

    def folder(self, wave: range) -> Path | None:
        if self._checkpoints is None or wave == range(min(self._whole, self._runs)):
            return self._checkpoints
        return self._checkpoints / f"runs-{wave[0]}-{wave[-1]}"

    def can_shrink(self, wave: range) -> bool:
        return len(wave) > len(self._devices) and not self._chosen and wave[0] not in self._stored

    def fits(self, wave: range, device_bytes: int) -> bool:
        """Whether a wave may take so much of each device. If not, later waves are shorter."""
        width = len(self._devices)
        room, needed = wave_room(self._devices), width * device_bytes
        if needed > room:
            self._most = max(int(-(-len(wave) // width) * room / needed), 1) * width
        return needed <= room
