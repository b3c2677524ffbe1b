"""HDF5 files. An array is read only when it is used."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

SUFFIXES = (".h5", ".hdf5", ".hdf")


def open_hdf5(path: Path) -> AbstractContextManager[Mapping[str, Any]]:
    """The arrays and groups by name, while the file is open."""
    import h5py

    return h5py.File(path, "r")
