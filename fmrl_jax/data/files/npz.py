"""NumPy's .npz files. An array is read only when it is used, and a pickle never."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from fmrl_jax.errors import InputError

SUFFIXES = (".npz",)


@dataclass(frozen=True)
class ArchivedArray:
    """An array in an .npz, whose shape is known before its values are read."""

    archive: zipfile.ZipFile
    member: str

    @property
    def shape(self) -> tuple[int, ...]:
        with self.archive.open(self.member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                return np.lib.format.read_array_header_1_0(file)[0]
            return np.lib.format.read_array_header_2_0(file)[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        with self.archive.open(self.member) as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                raise InputError(
                    f"{self.archive.filename}: '{self.member.removesuffix('.npy')}' is cut off or "
                    "holds pickled Python objects, which are never loaded. "
                    "Save it again as an array of numbers."
                ) from error


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, ArchivedArray]]:
    """The arrays by name, while the file is open."""
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        yield {name.removesuffix(".npy"): ArchivedArray(archive, name) for name in members}
