"""Minari folders: episodes in one HDF5 file or in an Arrow or Parquet folder each, and metadata."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.arrow import as_numpy, read_columns
from fmrl_jax.errors import InputError

HDF5_FILE = "main_data.hdf5"
_METADATA = "metadata.json"


def minari_data(folder: Path) -> Path | None:
    """The HDF5 file or the folder of episodes, given a data set's folder or the one inside it."""
    for data in (folder / "data", folder):
        if (data / HDF5_FILE).is_file():
            return data / HDF5_FILE
        if (data / _METADATA).is_file() and _episode_folders(data):
            return data
    return None


def read_minari_episodes(data: Path) -> dict[str, Any]:
    """The episodes of the Arrow and Parquet formats, as the HDF5 format holds them."""
    space, episodes = _read_spaces(data)["observation_space"], {}
    for folder in _episode_folders(data):
        parts = sorted(x for x in folder.iterdir() if x.suffix in (".arrow", ".parquet"))
        if not parts:
            raise InputError(f"{folder} lacks the file of episode {folder.name}. Copy it again.")
        table, place = read_columns(parts), f"{data}, episode_{folder.name}"
        # All but the observations are padded with a last row.
        episodes[f"episode_{folder.name}"] = episode = {
            key: as_numpy(place, key, table[key] if key == "observations" else table[key][:-1])
            for key in table.column_names
        }
        episode["observations"] = _shaped(place, episode["observations"], space)
    return episodes


def describe_actions(data: Path, released: bool = False) -> dict[str, Any]:
    """The keys that say what a data set's action space is. The actions may not visit all of it."""
    whole = _read_spaces(data)["action_space"]
    try:
        if released:
            return {"num_actions": int(whole["n"])} if whole.get("type") == "Discrete" else {}
        leaves = list(_leaf_spaces(whole))
        kinds = {space.get("type") for space in leaves}
        if not kinds <= {"Discrete", "MultiDiscrete", "MultiBinary"}:
            return {"discrete_action": False} if kinds == {"Box"} else {}
        counts = [np.ravel(_counts(space)) for space in leaves]
        starts = [
            np.ravel(x.get("start", 0)) + 0 * count for x, count in zip(leaves, counts, strict=True)
        ]
        return {"num_actions": np.concatenate(counts), "first_action": np.concatenate(starts)}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise _damaged(data) from error


def _episode_folders(data: Path) -> list[Path]:
    numbered = [path for path in data.iterdir() if path.name.isdecimal() and path.is_dir()]
    return sorted(numbered, key=lambda path: int(path.name))


def _read_spaces(data: Path) -> dict[str, dict[str, Any]]:
    path = data / _METADATA
    try:
        metadata = json.loads(path.read_bytes()) if path.is_file() else {}
        keys = "observation_space", "action_space"
        return {key: dict(json.loads(metadata.get(key, "{}"))) for key in keys}
    except (ValueError, TypeError, AttributeError) as error:
        raise _damaged(data) from error


def _damaged(data: Path) -> InputError:
    return InputError(f"{data / _METADATA} is damaged or cut off. Copy it again.")


def _subspaces(space: dict[str, Any]) -> dict[str, Any]:
    parts = space.get("subspaces", {})
    return parts if isinstance(parts, dict) else {str(i): part for i, part in enumerate(parts)}


def _leaf_spaces(space: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """In the order in which nested arrays are joined: that of their keys as text."""
    if not (parts := _subspaces(space)):
        yield space
    for key in sorted(parts):
        yield from _leaf_spaces(parts[key])


def _counts(space: dict[str, Any]) -> Any:
    if space["type"] == "MultiBinary":
        return np.full(space["n"], 2)
    return np.array(space["nvec" if space["type"] == "MultiDiscrete" else "n"], int)


def _shaped(place: str, values: Any, space: dict[str, Any]) -> Any:
    """Arrow holds each observation flat, and an image must not pass for a long vector."""
    if isinstance(values, dict):
        return {key: _shaped(place, x, _subspaces(space).get(key, {})) for key, x in values.items()}
    shape = space.get("shape", ())
    if len(shape) > 1 and values.dtype == object:
        raise InputError(
            f"{place}: the observations are JPEG images. Give a vector of numbers for each step, "
            "or for demonstrations save the images with jpeg_encoding=False."
        )
    fits = len(shape) > 1 and values.size == len(values) * np.prod(shape)
    return values.reshape(len(values), *shape) if fits else values
