"""Episodes that a job keeps on disk, so that the parts of a sweep need not play them again."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import IO

import numpy as np


class EpisodeCache:
    """Named arrays under any label, in a file.

    That file should have no name, so that a killed job leaves nothing behind.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[Hashable, tuple[int, list[str]]] = {}

    def put(self, label: Hashable, arrays: Mapping[str, np.ndarray]) -> None:
        """Keep the arrays, unless the label is taken or the disk is full."""
        if label in self._places:
            return
        with suppress(OSError):
            start = self._file.seek(0, 2)
            for values in arrays.values():
                np.save(self._file, values, allow_pickle=False)
            self._places[label] = start, list(arrays)

    def get(self, label: Hashable) -> dict[str, np.ndarray] | None:
        """The arrays under this label, if they were kept."""
        if label not in self._places:
            return None
        start, names = self._places[label]
        self._file.seek(start)
        return {name: np.load(self._file) for name in names}
