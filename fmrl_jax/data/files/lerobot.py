"""LeRobot's data sets: Parquet files with a row for each frame, and meta/info.json.

Version 2 has a file for each episode, and version 3 many in each file. Their rows are alike.
"""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.files.opened import OpenedSource
from fmrl_jax.data.files.parquet import read_parquet, vectors_of
from fmrl_jax.data.files.tables import Table, listed
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError

_INFO = Path("meta", "info.json")
_TIME, _EPISODE, _FRAME, _REWARD = "timestamp", "episode_index", "frame_index", "next.reward"


def is_data_set(folder: Path) -> bool:
    return (folder / _INFO).is_file()


def has_frames(table: Table) -> bool:
    """Whether a table has LeRobot's columns."""
    observes = any(name.startswith("observation.") for name in table.names)
    return observes and {_EPISODE, _TIME} <= set(table.names)


def open_data_set(folder: Path, wanted: list[str]) -> OpenedSource:
    """All episodes of a folder. Its videos are not read."""
    if not (files := sorted((folder / "data").rglob("*.parquet"))):
        raise InputError(f"{folder} has no Parquet file under data/. Download that folder too.")
    if not has_frames(table := read_parquet(folder, wanted, files)):
        raise InputError(
            f"{folder} lacks LeRobot's columns {_EPISODE}, {_TIME} and observation.state, or has "
            "its observations only as videos. Give a data set that records a state."
        )
    return describe_frames(table, folder)


def describe_frames(table: Table, path: Path) -> OpenedSource:
    """The roles of LeRobot's columns. A file inside a data set gets the names that the set has."""
    root = next((x for x in (path, *path.absolute().parents[:3]) if is_data_set(x)), None)
    fps, labels, stated = _read_info(root) if root else (None, {}, None)
    vectors, renamed = vectors_of(table), dict[str, str]()
    for name, columns in vectors.items():
        if len(set(labels.get(name, ()))) == len(labels.get(name, ())) == len(columns):
            vectors[name] = tuple(f"{name}.{label}" for label in labels[name])
            renamed |= zip(columns, vectors[name], strict=True)
    episodes = table.numbers(_EPISODE)
    frames = table.numbers(_FRAME) if _FRAME in table.names else None
    name_row, values = table.name_row, list(table.values)
    if frames is not None:
        values[table.names.index(_TIME)] = _exact_times(table.numbers(_TIME), frames, fps)
    table = replace(
        table,
        names=tuple(renamed.get(name, name) for name in table.names),
        values=values,
        units={_TIME: "s"},
        name_row=lambda row: (
            f"episode {episodes[row]:.0f}, "
            + (name_row(row) if frames is None else f"frame {frames[row]:.0f}")
        ),
    )

    columns_of = defaultdict[str, list[str]](list)
    for name in table.names:
        feature = name.partition(".")[0] if name not in vectors.get("action", ()) else "action"
        columns_of[feature if table.is_numeric(name) else f"other {feature}"].append(name)
    declared = Schema(
        observations=tuple(columns_of["observation"]),
        actions=tuple(columns_of["action"]),
        rewards=_REWARD if _REWARD in table.names else None,
        time=_TIME,
        episode=_EPISODE,
    )
    notes = []
    if unused := columns_of["other observation"]:
        notes.append(
            f"Left out {listed(unused)} of {table.source}: they are no vectors of numbers."
        )
    if path.is_dir() and stated and (found := len(np.unique(episodes))) < stated:
        notes.append(f"{path} holds {found:,} of the {stated:,} episodes that its {_INFO} counts.")
    return OpenedSource(table, declared, notes=tuple(notes), vectors=vectors)


def _read_info(folder: Path) -> tuple[float, dict[str, list[str]], int | None]:
    """The frames in a second, the names of each feature's entries, and the count of episodes."""
    try:
        info = json.loads((folder / _INFO).read_bytes())
        labels = {name: _labels(one.get("names")) for name, one in info["features"].items()}
        return float(info["fps"]), labels, int(info.get("total_episodes") or 0)
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{folder / _INFO} is damaged or cut off. Copy it again.") from error


def _labels(names: Any) -> list[str]:
    """They are a list, lists in groups such as "motors", or a mapping from names to places."""
    if isinstance(names, dict):
        placed = all(isinstance(place, int) for place in names.values())
        names = sorted(names, key=names.__getitem__) if placed else list(names.values())
    if isinstance(names, list):
        return [label for part in names for label in _labels(part)]
    return [] if names is None else [str(names)]


def _exact_times(times: np.ndarray, frames: np.ndarray, fps: float | None) -> np.ndarray:
    """LeRobot stores a frame's number over the rate, in float32, which makes the steps uneven."""
    with np.errstate(all="ignore"):
        fps = fps or float(f"{frames.sum() / times.sum():.5g}")
        exact = frames / fps
    return exact if np.allclose(times, exact, rtol=1e-6, atol=1e-4) else times
