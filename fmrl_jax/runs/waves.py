"""Dividing runs into waves, which take turns in the devices' memory."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import psutil

from fmrl_jax.backend.memory import device_memory

SHARE = 0.5
"""Of the memory, for a wave. The rest is for the data, and for a copy of the wave's state."""


def wave_room(devices: Sequence[Any]) -> float:
    """The bytes that a wave may take on each device, or on all that share the host's memory."""
    return SHARE * (device_memory(devices[0]) or psutil.virtual_memory().total)


class Waves:
    """Says where each wave ends. Those that have a checkpoint keep their runs."""

    def __init__(
        self, runs: int, most: int | None, devices: Sequence[Any], checkpoints: Path | None
    ) -> None:
        self._runs, self._devices, self._checkpoints = runs, devices, checkpoints
        self._most, self._chosen = most or runs, most is not None
        self._stored: dict[int, int] = {}
        for path in checkpoints.glob("*") if checkpoints else ():
            if path.name.isdigit():
                self._stored[0] = runs
            elif found := re.fullmatch(r"runs-(\d+)-(\d+)", path.name):
                self._stored[int(found[1])] = int(found[2]) + 1

    def starting_at(self, first: int) -> range:
        """The waves that remain are about as long, and fill the devices."""
        if first in self._stored:
            return range(first, min(self._stored[first], self._runs))
        left, width = self._runs - first, len(self._devices)
        even = -(-left // -(-left // self._most))
        return range(first, first + min(-(-even // width) * width, self._most, left))

    def folder(self, wave: range) -> Path | None:
        if self._checkpoints is None or len(wave) == self._runs:
            return self._checkpoints
        return self._checkpoints / f"runs-{wave[0]}-{wave[-1]}"

    def can_shrink(self, wave: range) -> bool:
        return len(wave) > len(self._devices) and not self._chosen and wave[0] not in self._stored

    def fits_state(self, wave: range, shapes: Any) -> bool:
        """A wave's state is made on one device. If it does not fit, later waves are shorter."""
        return self._fits(wave, sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes)))

    def fits_program(self, wave: range, compiled: jax.stages.Compiled) -> bool:
        """The same for the compiler's own count of what a chunk takes on each device."""
        sizes: Any = compiled.memory_analysis()
        sharing = 1 if device_memory(self._devices[0]) else len(self._devices)
        return self._fits(wave, sharing * (sizes.temp_size_in_bytes + sizes.output_size_in_bytes))

    def _fits(self, wave: range, needed: int) -> bool:
        room = wave_room(self._devices)
        if needed > room:
            width = len(self._devices)
            self._most = max(int(len(wave) * room / needed) // width, 1) * width
        return needed <= room
