"""Arrays on disk, through orbax. A write is atomic: a killed one leaves nothing that loads."""

import json
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from fmrl_jax.envs.time_limit import TimedState
from fmrl_jax.errors import InputError
from fmrl_jax.runs.identity import Identity, require_same

Arrays = dict[str, np.ndarray]


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Store named arrays as an orbax checkpoint, in place of any that is there."""
    # Orbax refuses an array without elements.
    filled = {name: array for name, array in arrays.items() if array.size}
    try:
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
            checkpointer.save(path.resolve(), filled, force=True)
    except (OSError, ValueError) as error:  # The second is that of orbax's storage layer.
        raise InputError(
            f"{path} cannot be written; is the disk full? Earlier checkpoints are whole, so make "
            f"room and run the same command again. The cause: {str(error)[:300]}"
        ) from error


def read_arrays(path: Path) -> Arrays:
    """The arrays that ``write_arrays`` stored, except the empty ones."""
    try:
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
            return {name: np.asarray(x) for name, x in checkpointer.restore(path.resolve()).items()}
    except Exception as error:  # Orbax and its storage layer share no exception type.
        raise InputError(
            f"{path} is damaged or cut off. Restore it from a copy, or delete it and run the "
            "same command again."
        ) from error


def save_checkpoint(
    folder: Path, step: int, state: Any, history: Arrays, identity: Identity
) -> None:
    """Store a training state and its log, then prune the older checkpoints."""
    arrays = {f"history_{name}": values for name, values in history.items()}
    arrays["identity"] = np.frombuffer(json.dumps(identity).encode(), np.uint8)
    for index, leaf in enumerate(jax.tree.leaves(state)):
        arrays[f"state_{index}"] = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    write_arrays(folder / str(step), arrays)
    for other in folder.iterdir():
        # Older checkpoints, and what a killed save left behind.
        if other.name != str(step) and other.name.partition(".orbax")[0].isdigit():
            shutil.rmtree(other)


def restore_checkpoint(folder: Path, like: Any, identity: Identity) -> tuple[int, Any, Arrays]:
    """The step, state and log of the latest checkpoint. ``like`` gives the state's shapes."""
    steps = saved_steps(folder)
    arrays = read_arrays(folder / str(steps[-1]))
    first_format = "identity" not in arrays
    stored = {} if first_format else json.loads(arrays.pop("identity").tobytes())
    leaves, structure = jax.tree.flatten(like)
    if first_format:
        arrays = _with_time_limits(arrays, like)
    restored = []
    for index, leaf in enumerate(leaves):
        value: Any = arrays.pop(f"state_{index}", None)
        if not leaf.size:
            value = np.zeros(leaf.shape, leaf.dtype)
        elif value is not None and _is_key(leaf):
            value = jax.random.wrap_key_data(value, impl=jax.random.key_impl(leaf))
        if value is None or value.shape != leaf.shape:
            raise InputError(f"{folder} holds a checkpoint of other sizes. Use another folder.")
        restored.append(value)
    require_same(folder, stored, identity)
    history = {name.removeprefix("history_"): values for name, values in arrays.items()}
    return steps[-1], jax.tree.unflatten(structure, restored), history


def _with_time_limits(arrays: Arrays, like: Any) -> Arrays:
    """Migrates a state of format 1, in which a user's task had no ``TimeLimit`` around it.

    What the wrapper adds is taken from ``like``, so the episodes under way count from zero.
    """
    leaves = jax.tree.leaves(like)

    def renumbered(*added: str) -> dict[str, Any] | None:
        def mark(node: Any) -> Any:
            if not isinstance(node, TimedState):
                return False
            return jax.tree.map(lambda _: False, node).replace(**dict.fromkeys(added, True))

        marks = jax.tree.leaves(jax.tree.map(mark, like, is_leaf=lambda x: type(x) is TimedState))
        kept = [index for index, new in enumerate(marks) if not new]
        found = {name: x for name, x in arrays.items() if not name.startswith("state_")}
        old = {f"state_{k}": arrays.get(f"state_{j}") for j, k in enumerate(kept) if leaves[k].size}
        if len(old) != len(arrays) - len(found) or any(x is None for x in old.values()):
            return None
        return found | old | {f"state_{k}": leaves[k] for k, new in enumerate(marks) if new}

    # `AutoReset` kept the observation already, and a bare task did not.
    return renumbered("steps") or renumbered("steps", "observation") or arrays


def saved_steps(folder: Path) -> list[int]:
    """The steps after which the folder holds a whole checkpoint, in order."""
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdigit())


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
