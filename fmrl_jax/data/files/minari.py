"""Minari folders: an HDF5 file of episodes, and its metadata."""

import json
from pathlib import Path

from fmrl_jax.errors import InputError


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
