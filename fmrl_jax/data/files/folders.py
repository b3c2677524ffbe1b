"""The files and folders in which other libraries store episodes, opened as arrays by name."""

import zipfile
import zlib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from fmrl_jax.data.files import arrow, hdf5, lerobot, minari, npz, parquet
from fmrl_jax.data.files.tables import unreadable
from fmrl_jax.errors import InputError

SUFFIXES = npz.SUFFIXES + hdf5.SUFFIXES + arrow.SUFFIXES


def data_in(folder: Path) -> Path:
    """The one file in which a folder has its episodes, or else the folder that has their files."""
    if found := minari.minari_data(folder):
        return found
    if lerobot.is_data_set(folder) or arrow.shards_in(folder):
        return folder
    raise InputError(
        f"{folder} is a folder, but no data set of Minari (data/metadata.json), LeRobot "
        "(meta/info.json) or imitation (state.json). Give the folder of one data set, or name "
        "the files themselves."
    )


def has_arrays(path: Path) -> bool:
    """Whether ``open_arrays`` reads this file or result of ``data_in``. The rest are tables."""
    if path.is_dir():
        return not lerobot.is_data_set(path)
    if path.suffix.lower() in parquet.SUFFIXES:
        return parquet.has_episode_rows(path)
    return path.suffix.lower() in SUFFIXES


@contextmanager
def open_arrays(path: Path, released: bool = False) -> Iterator[Mapping[str, Any]]:
    """The arrays and groups by name. A file stays open while they are read.

    With ``released``, Minari's metadata says only what the first release read of it.
    """
    is_minari = path.name == minari.HDF5_FILE or (path.is_dir() and minari.minari_data(path))
    try:
        with _open(path, bool(is_minari)) as arrays:
            if is_minari:
                data = path if path.is_dir() else path.parent
                arrays = ChainMap(minari.describe_actions(data, released), arrays)
            yield arrays
    except InputError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise unreadable(path, str(error)) from error


def _open(path: Path, is_minari: bool) -> Any:
    if path.is_dir():
        if is_minari:
            return nullcontext(minari.read_minari_episodes(path))
        return nullcontext(arrow.read_episode_rows(str(path), arrow.shards_in(path)))
    if path.suffix.lower() in npz.SUFFIXES:
        return npz.open_npz(path)
    if path.suffix.lower() in hdf5.SUFFIXES:
        return hdf5.open_hdf5(path)
    return nullcontext(arrow.read_episode_rows(str(path), [path]))
