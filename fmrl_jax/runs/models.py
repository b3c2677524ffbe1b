"""Trained models on disk: their structure as JSON, their arrays through orbax, and no pickle."""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from fmrl_jax.envs.own_goal import StepFunction
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Dynamics, DynamicsNetwork, WorldModel
from fmrl_jax.runs.checkpoints import read_arrays, write_arrays
from fmrl_jax.runs.files import write_json
from fmrl_jax.runs.folder import CONFIG, locate, open_folder, read_config
from fmrl_jax.runs.stored_form import Reader, Writer
from fmrl_jax.settings import local_path

_STRUCTURE = Path("checkpoints", "models.json")
_ARRAYS = Path("checkpoints", "models")
_SEEN = Path("checkpoints", "seen")


def save(model: PyTree, folder: str | os.PathLike[str]) -> None:
    """Store a model, a policy, or whatever pytree a ``Learner`` exports, for ``load``.

    The folder holds arrays and names, and no code. Commands that take a run folder take it too.

    Args:
        model: Any pytree of arrays. The library's classes, registered ones, dictionaries, lists
            and tuples load as they are. For any other class, ``load`` needs ``like``.
        folder: A new or empty one. One that holds anything is refused and left as it is.
    """
    leaves = jax.tree.leaves(model)
    for leaf in leaves:
        if not isinstance(leaf, np.ndarray | np.generic | jax.Array | int | float | str):
            raise InputError(
                f"`model` holds a {type(leaf).__name__}, which is no pytree of arrays, so its "
                "numbers would be lost. Make its class a flax.struct.PyTreeNode."
            )
    writer = Writer()
    # The leaves alone serve a caller who brings the structure. They share the model's arrays.
    described = {"model": writer.describe(model), "leaves": writer.describe(tuple(leaves))}
    # A save that was cut off may be made again.
    path = local_path("`folder`", folder)
    unfinished = (path / CONFIG).is_file() and read_config(path).get("command") == "save"
    empty = not path.exists() or (path.is_dir() and not any(path.iterdir()))
    if (path / _STRUCTURE).exists() or not (empty or unfinished):
        raise InputError(f"{folder} is not an empty folder. Save to a new one.")
    with open_folder(path, "save", {}) as opened:
        opened.begin("")
        _write(opened.path, [described], writer)


def save_models(folder: Path, models: Sequence[PyTree]) -> None:
    """Store one model for each run of a job; None stands for a run that diverged."""
    writer = Writer()
    _write(folder, list(map(writer.describe, models)), writer)


def save_seen(folder: Path, fingerprints: np.ndarray) -> None:
    """Store the fingerprints of the rows that training and selection saw."""
    # Orbax stores no empty array.
    write_arrays(folder / _SEEN, {"fingerprints": np.append(fingerprints, np.uint64(0))})


def load_seen(folder: Path) -> np.ndarray:
    """A folder of ``save`` does not know which rows its model saw."""
    if read_config(folder).get("command") == "save":
        return np.zeros(1, np.uint64)
    return read_arrays(folder / _SEEN)["fingerprints"]


def load(
    folder: str | os.PathLike[str],
    run: int = 0,
    *,
    reward_fn: StepFunction | None = None,
    done_fn: StepFunction | None = None,
    model: Callable[..., Array] | WorldModel | Dynamics | None = None,
    network: DynamicsNetwork | type | str | None = None,
    like: PyTree = None,
) -> PyTree:
    """Open what a command or ``save`` stored. It needs neither the data nor the simulator.

    A folder holds no code and never makes this import any, so your own is given again.

    Args:
        folder: A run folder, or one from ``save``.
        run: Which entry of ``runs`` in the folder's ``result.json``.
        reward_fn: For a policy that plans. One of ``pets`` or ``mpc`` follows whatever function
            it is given. One of ``offline`` refuses another than it was trained for, and any other
            policy makes no use of it, with a warning.
        done_fn: The same for the terminations.
        model: For a run of ``forecast`` on a function of your own: that function. For a
            policy that plans in a model of your own class: that model.
        network: For an ensemble of your own network: that network, as ``fit_dynamics`` takes it.
            It is ignored if the folder needs none.
        like: For a folder of ``save`` that holds classes or functions of your own: a model of the
            same structure, which may come from ``jax.eval_shape``. Its arrays are replaced.

    Returns:
        The ``WorldModel``, ``Policy`` or other pytree, with its arrays on the default device.
    """
    given = {"reward_fn": reward_fn, "done_fn": done_fn, "model": model, "network": network}
    found, reader = read_model(local_path("`folder`", folder), run, given, like)
    for name in reader.unused_goal():
        warnings.warn(
            f"The {type(found).__name__} in {folder} makes no use of a {name}, so yours changes "
            "nothing. Train again for another goal.",
            stacklevel=2,
        )
    return found


def read_model(
    folder: Path, run: int, given: Mapping[str, Any], like: PyTree = None
) -> tuple[PyTree, Reader]:
    """``load``, with the caller's code under its keywords' names, and the reader that used it."""
    folder, run = locate(folder, run)
    if (command := read_config(folder).get("command")) in ("compare", "evaluate", "robustness"):
        raise InputError(
            f"{folder} holds scores from {command}, and no model. Name a folder of fit, train, "
            "control, imitate, forecast or reward."
        )
    if command == "finetune":
        raise InputError(
            f"{folder} holds a LoRA adapter for torch. Load it with "
            f"peft.AutoPeftModelForCausalLM.from_pretrained({str(folder / 'adapter')!r})."
        )
    if like is not None and command != "save":
        raise InputError(f"`like` serves a folder of save, and {folder} is one of {command}.")
    path = folder / _STRUCTURE
    if not path.is_file():
        raise InputError(f"{folder} has no model yet. Run its command again to finish it.")
    try:
        structure = json.loads(path.read_bytes())
        if not 0 <= run < len(structure):
            raise InputError(f"{folder} has no run {run}. Choose from 0 to {len(structure) - 1}.")
        if (described := structure[run]) is None:
            raise InputError(f"Run {run} in {folder} diverged, and has no model.")
        reader = Reader(read_arrays(folder / _ARRAYS) if _has_arrays(described) else {}, given)
        if like is not None:
            found = _filled(like, reader.build(described["leaves"]))
        else:
            found = reader.build(described["model"] if command == "save" else described)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Run the folder's command again.") from error
    return jax.tree.map(_on_device, found) if command == "save" else jax.device_put(found), reader


def _write(folder: Path, structure: list[Any], writer: Writer) -> None:
    # Without its structure a folder reads as unfinished, so a kill in between misleads no one.
    (folder / _STRUCTURE).parent.mkdir(exist_ok=True)
    (folder / _STRUCTURE).unlink(missing_ok=True)
    if arrays := writer.arrays:
        write_arrays(folder / _ARRAYS, arrays)
    write_json(folder / _STRUCTURE, structure)


def _has_arrays(described: Any) -> bool:
    return '"array": "array_' in json.dumps(described)


def _filled(like: PyTree, leaves: tuple[Any, ...]) -> PyTree:
    wanted, structure = jax.tree.flatten(like)
    stored, given = ([np.shape(leaf) for leaf in part] for part in (leaves, wanted))
    if stored != given:
        raise InputError(
            f"The folder holds arrays of the shapes {stored[:8]}, {len(stored)} in all, and `like` "
            f"has {given[:8]}, {len(given)} in all. Give a model of the saved one's sizes."
        )
    return jax.tree.unflatten(structure, leaves)


def _on_device(leaf: Any) -> Any:
    """A device would round float64 and int64 to 32 bits, so those stay on the host."""
    if isinstance(leaf, np.ndarray) and jax.dtypes.canonicalize_dtype(leaf.dtype) == leaf.dtype:
        return jax.device_put(leaf)
    return leaf
