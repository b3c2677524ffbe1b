"""Write transitions in D4RL's layout, together with their schema."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError


def with_schema(arrays: Mapping[str, Any], schema: Schema) -> dict[str, np.ndarray]:
    """The arrays and the keys that describe them, as ``load_trajectories`` reads them."""
    described = {
        "observation_names": schema.observations,
        "action_names": schema.actions,
        "angles": schema.angles,
        "dt": schema.dt,
        "num_actions": schema.num_actions,
    }
    merged = {**arrays, **{key: value for key, value in described.items() if value}}
    return {key: np.asarray(value) for key, value in merged.items()}


def save_transitions(
    path: str | os.PathLike[str], arrays: Mapping[str, Any], schema: Schema
) -> None:
    """Write an .npz with one row for each transition. A reader never sees half a file."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                save = np.savez_compressed if "frames" in arrays else np.savez
                save(file, **with_schema(arrays, schema))  # type: ignore[arg-type]
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written ({error.strerror}). Choose another path with `out`."
        ) from error
