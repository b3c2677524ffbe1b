"""Recorded episodes as a buffer to imitate in a task."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fmrl_jax.data import Trajectories, load_trajectories
from fmrl_jax.data.choices import are_indices, counts_of, counts_text
from fmrl_jax.data.files.dataframes import is_dataframe
from fmrl_jax.data.files.folders import has_arrays, open_arrays
from fmrl_jax.data.files.frames import FrameStore, as_indices, image_shape
from fmrl_jax.data.files.recordings import Recording
from fmrl_jax.data.files.sources import Source, readable_path
from fmrl_jax.data.files.tables import listed, matching
from fmrl_jax.data.frame_replay import FrameReplay
from fmrl_jax.data.loading import load_amended
from fmrl_jax.data.replay import Replay
from fmrl_jax.data.segments import clocks_differ, digest, first_episodes, row_episodes, take_rows
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.errors import InputError

MOST_CLIPPED = 0.1
"""The share of the actions' width by which they may pass its bounds on average."""


@dataclass(frozen=True)
class Demonstrations:
    """An expert's episodes, checked against a task."""

    buffer: Replay | FrameReplay
    """The ``data`` of an imitation learner. It holds no reward."""
    episodes: int
    """How many episodes it holds."""
    transitions: int
    """How many transitions it holds."""
    returns: np.ndarray | None = field(repr=False)
    """Each episode's return, if every reward was recorded."""
    notes: tuple[str, ...]
    """What was assumed, clipped or left out, in sentences for the user."""
    digest: str
    """A SHA-256 of the values, whatever file format they came from."""


def load_demonstrations(
    path: Source | Sequence[Source] | Trajectories,
    spec: EnvSpec,
    *,
    episodes: int | None = None,
    **columns: Sequence[str] | float | None,
) -> Demonstrations:
    """Read an expert's episodes, and check that they fit a task.

    An episode as long as the task's limit counts as truncated, whatever its flags say.

    Args:
        path: Whatever ``load_trajectories`` reads or returns, or arrays of images.
        spec: That of the task.
        episodes: How many of the first episodes to keep. By default all.
        **columns: The keywords of ``load_trajectories``.

    Returns:
        The transitions as a replay buffer, with their sizes and returns.
    """
    sources: Sequence[Any] = path if isinstance(path, list | tuple) else [path]
    label = ", ".join(str(x) if isinstance(x, str | os.PathLike) else "The data" for x in sources)
    store = FrameStore(spec.image_shape, spec.stack) if spec.image_shape else None
    if isinstance(path, Trajectories):
        # A filled observation is not the one that the expert acted on.
        data = path
        if path.observed is not None:
            data = replace(take_rows(path, path.observed.min(axis=1)), notes=path.notes)
    else:
        data = _read(
            [_with_frame_indices(label, one, spec, store) for one in sources], spec, columns
        )
    if (shape := data.observations.shape[1:]) != (
        (spec.stack,) if store else spec.observation_shape
    ):
        raise _wrong_shape(label, shape, spec)
    if episodes is not None and episodes > data.num_episodes:
        raise InputError(
            f"`episodes` is {episodes:,}, and {label} has {data.num_episodes:,}. Ask for fewer."
        )
    data = data if episodes is None else first_episodes(data, episodes)
    data = _with_actions_of(label, _in_order_of(data, spec), spec)
    lengths = np.bincount(data.episodes, np.diff(data.bounds) - 1)
    data = replace(data, terminated=data.terminated & (lengths != spec.max_steps)[data.episodes])
    notes = (*data.notes, *_mismatch_notes(label, int(lengths.max()), data.schema.dt, spec))
    returns = None if data.rewards is None else np.bincount(row_episodes(data), data.rewards)

    buffer: Any = Replay.from_trajectories(replace(data, rewards=None))
    if spec.num_actions is not None:
        rows = buffer.transitions
        buffer = buffer.replace(transitions=rows.replace(action=rows.action.astype(np.int32)))
    identity = hashlib.sha256(digest(data).encode())
    if store is not None:
        frames = store.frames()[: int(data.observations.max()) + 1]
        identity.update(frames.data)
        buffer = FrameReplay(buffer, frames[:, None], complete=True)  # type: ignore[arg-type]
    sizes = data.num_episodes, data.num_transitions
    return Demonstrations(buffer, *sizes, returns, notes, identity.hexdigest())


def _read(sources: list[Source], spec: EnvSpec, columns: dict[str, Any]) -> Trajectories:
    """A missing reward costs no step, and a missing row does not hide the time limit."""
    complete = []

    def amend(recording: Recording) -> Recording:
        episodes, rewards = recording.timeline.episodes, recording.rewards
        going = np.diff(episodes, append=-1) == 0
        # A log often ends on the last action, without the observation that it led to.
        acted = going if recording.actions is None else np.isfinite(recording.actions).all(axis=1)
        timed_out = np.bincount(episodes, going | acted)[episodes] == spec.max_steps
        successive = np.roll(recording.timeline.follows, -1)
        complete.append(rewards is not None and np.isfinite(rewards[successive]).all())
        return replace(
            recording,
            # The task says whether the actions are choices.
            notes=tuple(x for x in recording.notes if x not in recording.action_notes),
            terminal=recording.terminal & ~timed_out,
            rewards=rewards if complete[-1] else np.zeros(len(episodes)),
            schema=replace(recording.schema, rewards=recording.schema.rewards or "reward"),
        )

    if columns.get("inputs"):
        raise InputError("A task gives a policy no measured `inputs`. Leave them out.")
    columns = columns | {"holes": "cut"}
    data = load_amended(sources, amend, **columns)
    if all(complete):
        return data
    return replace(data, rewards=None, schema=replace(data.schema, rewards=None))


def _in_order_of(data: Trajectories, spec: EnvSpec) -> Trajectories:
    """Columns that have the task's own names take its order."""
    wanted = {"observations": spec.observation_names, "actions": spec.action_names}
    for role, names in wanted.items():
        own = getattr(data.schema, role)
        order = [own.index(match) for name in names for match in matching(name, own)]
        if order and sorted(order) == list(range(len(own))):
            schema = replace(data.schema, **{role: tuple(own[place] for place in order)})  # type: ignore[arg-type]
            data = replace(data, schema=schema, **{role: getattr(data, role)[:, order]})
    return data


def _mismatch_notes(label: str, longest: int, dt: float | None, spec: EnvSpec) -> Iterator[str]:
    if longest > spec.max_steps:
        yield (
            f"An episode of {label} has {longest:,} steps, and the task's end after "
            f"{spec.max_steps:,}. If it is several, mark them with `episode` or `episode_start`."
        )
    if clocks_differ(dt, spec.dt):
        yield (
            f"{label} has a time step of {dt:.4g} s, and the task {spec.dt:.4g} s. If that clock "
            "is in seconds, resample it with `dt`."
        )


def _with_frame_indices(
    label: str, source: Source, spec: EnvSpec, store: FrameStore | None
) -> Source:
    """The source, or its arrays with indices in place of images."""
    arrays: Any = nullcontext(source)
    if is_dataframe(source):
        arrays = nullcontext({})
    elif not isinstance(source, Mapping):
        path = readable_path(source, label)
        arrays = open_arrays(path) if has_arrays(path) else nullcontext({})
    with arrays as found:
        # Games may share a screen and not their actions.
        stated = np.ravel(found["num_actions"]).tolist() if "num_actions" in found else [None]
        if spec.num_actions and stated not in ([None], list(counts_of(spec.num_actions))):
            raise InputError(
                f"{label} has a choice of {listed(list(map(str, stated)))} actions, and the task "
                f"one of {counts_text(spec.num_actions)}. Name the task that they come from."
            )
        if (shape := image_shape(found)) is None:
            if store is not None:
                raise _wrong_shape(label, load_trajectories(source).observations.shape[1:], spec)
            return source
        if store is None or spec.image_shape not in (shape, (shape[2], *shape[:2])):
            raise _wrong_shape(label, shape, spec)
        converted = as_indices(label, found, store)
        return _in_memory(converted)


def _in_memory(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _in_memory(x) if isinstance(x, Mapping) else np.asarray(x)
        for key, x in arrays.items()
        if key not in ("infos", "metadata")
    }


def _wrong_shape(label: str, shape: tuple[int, ...], spec: EnvSpec) -> InputError:
    return InputError(
        f"{label} has observations of shape {shape}, and the task's have shape "
        f"{spec.observation_shape}. Name the task that they come from, or choose a table's "
        "columns with `observations`."
    )


def _with_actions_of(label: str, data: Trajectories, spec: EnvSpec) -> Trajectories:
    """Actions a little past their bounds are clipped, as the task did when they were recorded."""
    if data.actions is None:
        raise InputError(f"{label} has no actions to imitate. Name their columns with `actions`.")
    taken, count = np.delete(data.actions, data.bounds[1:] - 1, axis=0), spec.num_actions
    found = (
        f"{label} has actions of shape {taken.shape[1:]}, from {taken.min():.4g} to "
        f"{taken.max():.4g}, and the task's have shape ({len(spec.action_names)},)"
    )
    remedy = "Name the task that they come from, or convert them."
    if count is not None:
        first, counts = np.array(spec.first_action or 0), np.array(counts_of(count))
        from_zero, as_own = (
            taken.shape[1] == len(counts) and bool(are_indices(taken - x, count).all())
            for x in (0, first)
        )
        if not (from_zero or as_own):
            ends = f"{first.min()} to {(first + counts).max() - 1}"
            raise InputError(f"{found}: a whole number from {ends}. {remedy}")
        return _numbered(label, data, spec, from_zero, as_own) if spec.first_action else data
    low, high = np.array(spec.action_low), np.array(spec.action_high)
    refusal = InputError(f"{found}, from {low.min():.4g} to {high.max():.4g}. {remedy}")
    if taken.shape[1] != len(low):
        raise refusal
    excess = np.abs(taken - np.clip(taken, low, high))
    if (excess.mean(axis=0) > MOST_CLIPPED * (high - low)).any():
        raise refusal
    notes = data.notes
    if clipped := int(np.sum(excess > 1e-6 * (high - low))):
        notes += (f"Clipped {clipped:,} action value(s) of {label} to the task's bounds.",)
    return replace(data, actions=np.clip(data.actions, low, high), notes=notes)


def _numbered(
    label: str, data: Trajectories, spec: EnvSpec, from_zero: bool, as_own: bool
) -> Trajectories:
    """Indices, for a task that numbers its choices otherwise. A file may hold either."""
    own = f"the task's own numbers, from {', '.join(map(str, spec.first_action))}"
    if from_zero:
        note = (
            f"The actions of {label} are taken as indices from 0. If they are {own}, convert them."
        )
        return replace(data, notes=data.notes + (note,) * as_own)
    indices = np.asarray(data.actions) - spec.first_action
    indices[data.bounds[1:] - 1] = 0
    return replace(data, actions=indices, notes=(*data.notes, f"The actions of {label} are {own}."))
