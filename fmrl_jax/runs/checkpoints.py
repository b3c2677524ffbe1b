"""Arrays on disk, through orbax. A write is atomic: a killed one leaves nothing that loads."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from fmrl_jax.data.frame_replay import FrameReplay
from fmrl_jax.data.replay import Replay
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
    with _reading(path) as checkpointer:
        return {name: np.asarray(x) for name, x in checkpointer.restore(path.resolve()).items()}


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
            yield checkpointer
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
    """The step, state and log of the latest checkpoint. ``like`` gives the state's shapes.

    Its replay buffers may be longer than the stored ones.
    """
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
        restored.append(value)
    other_sizes = InputError(f"{folder} holds a checkpoint of other sizes. Use another folder.")
    if any(value is None for value in restored):
        raise other_sizes
    state = jax.tree.map(
        _lengthened, jax.tree.unflatten(structure, restored), like, is_leaf=_is_buffer
    )
    if [value.shape for value in jax.tree.leaves(state)] != [leaf.shape for leaf in leaves]:
        raise other_sizes
    require_same(folder, stored, identity)
    history = {name.removeprefix("history_"): values for name, values in arrays.items()}
    return steps[-1], state, history


def _lengthened(stored: Any, like: Any) -> Any:
    """The buffers of some runs with empty rows after their own, unless a ring has come round."""
    if not _is_buffer(stored):
        return stored
    shape = (stored.indices if isinstance(stored, FrameReplay) else stored).shape
    if len(shape) != 3 or np.any(stored.written > shape[1]):
        return stored

    def padded(ring: np.ndarray, wanted: Any) -> np.ndarray:
        more = wanted.shape[1] - ring.shape[1] if ring.ndim > 1 else 0
        return np.pad(ring, [(0, 0), (0, more), *[(0, 0)] * (ring.ndim - 2)]) if more > 0 else ring

    return jax.tree.map(padded, stored, like)


def _is_buffer(node: Any) -> bool:
    return isinstance(node, Replay | FrameReplay)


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


def saved_runs(folder: Path) -> int:
    """How many runs the latest checkpoint holds, or 0 if there is none. No array is read."""
    if not (steps := saved_steps(folder)):
        return 0
    with _reading(path := folder / str(steps[-1])) as checkpointer:
        return checkpointer.metadata(path.resolve()).item_metadata["history_step"].shape[1]


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
