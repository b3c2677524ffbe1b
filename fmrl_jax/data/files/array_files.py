"""Files of named arrays: .npz, HDF5 and Minari folders. An array is read only when it is used."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.errors import InputError

NPZ_SUFFIXES = (".npz",)
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
KEYS = {
    "observations": ("observations", "obs"),
    "next_observations": ("next_observations", "next_obs"),
    "actions": ("actions", "acts", "action"),
    "rewards": ("rewards", "rews", "reward"),
    "terminals": ("terminals", "terminations", "terminated", "terminal", "dones", "done"),
    "timeouts": ("timeouts", "truncations", "truncated"),
}
"""The names that RL libraries give each array."""


@dataclass(frozen=True)
class _Archived:
    """An array in an .npz, whose shape is known before its values are read."""

    archive: zipfile.ZipFile
    member: str

    @property
    def shape(self) -> tuple[int, ...]:
        with self.archive.open(self.member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                return np.lib.format.read_array_header_1_0(file)[0]
            return np.lib.format.read_array_header_2_0(file)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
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
def open_arrays(path: Path) -> Iterator[Mapping[str, Any]]:
    """The arrays and groups of a file, which stays open while they are read."""
    try:
        if path.suffix.lower() in NPZ_SUFFIXES:
            with zipfile.ZipFile(path) as archive:
                members = [name for name in archive.namelist() if name.endswith(".npy")]
                yield {name.removesuffix(".npy"): _Archived(archive, name) for name in members}
        else:
            import h5py

            with h5py.File(path, "r") as file:
                yield file
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read, and may be damaged or cut off ({str(error)[:200]}). "
            "Copy or save it again."
        ) from error


def minari_file(folder: Path) -> Path:
    """The HDF5 file of a Minari data set, given its folder or the data folder inside it."""
    for path in (folder / "data" / "main_data.hdf5", folder / "main_data.hdf5"):
        if path.is_file():
            return path
    raise InputError(
        f"{folder} is a folder without data/main_data.hdf5. Give the folder of one Minari data "
        "set in the HDF5 format, or name the files themselves."
    )


def minari_num_actions(path: Path) -> int | None:
    """The size of a discrete action space, which the recorded actions may not all visit."""
    metadata = path.with_name("metadata.json")
    if path.name != "main_data.hdf5" or not metadata.is_file():
        return None
    try:
        space = json.loads(json.loads(metadata.read_bytes()).get("action_space", "{}"))
        return int(space["n"]) if space.get("type") == "Discrete" else None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{metadata} is damaged or cut off. Copy it again.") from error


def episode_groups(arrays: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Each episode's arrays, in the formats that store them apart: Minari and d3rlpy 2."""
    numbered: dict[int, Any] = {}
    for key in arrays:
        if match := re.fullmatch(r"episode_(\d+)", key):
            if isinstance(arrays[key], Mapping):
                numbered[int(match[1])] = arrays[key]
        elif "num_episodes" in arrays and (
            match := re.fullmatch(r"(observations|actions|rewards|terminated)_(\d+)", key)
        ):
            numbered.setdefault(int(match[2]), {})[match[1]] = arrays[key]
    return [numbered[number] for number in sorted(numbered)]


def leaves(value: Any) -> list[Any]:
    """The arrays in nested groups, in the order of their keys."""
    if isinstance(value, Mapping):
        return [leaf for key in sorted(value) for leaf in leaves(value[key])]
    return [value]
