"""Load recordings of any format as one data set."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fmrl_jax.data.files.recordings import Recording, read_recording
from fmrl_jax.data.files.sources import Source, open_source
from fmrl_jax.data.files.tables import listed, matching
from fmrl_jax.data.resampling import resample
from fmrl_jax.data.segments import align, concatenate, from_links, linked_rows
from fmrl_jax.data.trajectories import Schema, Trajectories
from fmrl_jax.errors import InputError


def load_trajectories(
    path: Source | Sequence[Source],
    *,
    observations: Sequence[str] | None = None,
    actions: Sequence[str] | None = None,
    rewards: str | None = None,
    episode: str | None = None,
    episode_start: str | None = None,
    time: str | None = None,
    angles: Sequence[str] | None = None,
    discrete: bool = False,
    dt: float | None = None,
) -> Trajectories:
    """Read a file, a Minari folder, a mapping of arrays, or a list of these.

    Column names match in any letter case. A role left unset goes to the column that has its usual
    name, and the result's ``notes`` say so.

    Args:
        path: CSV, TSV, Parquet, ``.npz`` or HDF5; or a mapping of D4RL's keys or of columns.
        observations: The columns to predict. By default, all the numeric ones without a role.
        actions: The columns applied at each row's observation.
        rewards: The column of rewards for each row's action.
        episode: A column of episode ids.
        episode_start: A column that is 1 in each episode's first row.
        time: The clock, in seconds or as dates.
        angles: The observations that wrap at 2π.
        discrete: Whether a table's one action column holds choices numbered from 0.
        dt: Resample to steps of this many seconds.

    Returns:
        The episodes, cut into segments at gaps and missing values.

    Raises:
        InputError: A ``ValueError`` that names the file, the row or column, and the remedy.

    Examples:
        >>> data = load_trajectories({"time": [0.0, 0.5, 1.0], "x": [1, 2, 4], "action": [1, 2, 0]})
        >>> data.num_transitions, data.schema.observations, data.schema.dt
        (2, ('x',), 0.5)
    """
    names = {"observations": observations, "actions": actions, "angles": angles}
    roles = {"rewards": rewards, "time": time, "episode": episode, "episode_start": episode_start}
    return load_amended(path, lambda recording: recording, discrete, dt, **names, **roles)


def load_amended(
    source: Source | Sequence[Source],
    amend: Callable[[Recording], Recording],
    discrete: bool = False,
    dt: float | None = None,
    **columns: Any,
) -> Trajectories:
    """``load_trajectories``, with a change to each source's rows before any is left out."""
    if dt is not None and not 0 < dt < math.inf:
        raise InputError(f"`dt` is {dt}. Give a positive number of seconds.")
    sources = list(source) if isinstance(source, list | tuple) else [cast(Source, source)]
    if not sources:
        raise InputError("No data was given. Name one file or more.")
    lists: Any = {role: _names(columns.get(role)) for role in ("observations", "actions", "angles")}
    asked = Schema(**columns | lists)
    labels, parts = [], []
    for number, one in enumerate(sources, start=1):
        unnamed = "The data" if len(sources) == 1 else f"Source {number}"
        labels.append(str(one) if isinstance(one, str | os.PathLike) else unnamed)
        recording = read_recording(open_source(one, asked, unnamed), asked, discrete=discrete)
        parts.append(_cut_into_segments(labels[-1], amend(recording), dt))
    return _combine(labels, parts)


def _names(names: Sequence[str] | None) -> tuple[str, ...]:
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else tuple(names)


def _cut_into_segments(source: str, recording: Recording, dt: float | None) -> Trajectories:
    timeline = recording.timeline
    observed = np.isfinite(recording.observations).all(axis=1)
    if timeline.times is not None:
        observed &= np.isfinite(timeline.times)
    successive = np.roll(timeline.follows, -1)
    links = successive & observed & np.roll(observed, -1)
    if recording.actions is not None:
        links &= np.isfinite(recording.actions).all(axis=1)
    if recording.rewards is not None:
        links &= np.isfinite(recording.rewards)
    if not links.any():
        raise InputError(_too_short(source, recording))
    data = from_links(
        links,
        observations=recording.observations,
        actions=recording.actions,
        rewards=recording.rewards,
        episodes=timeline.episodes,
        terminal=recording.terminal,
        schema=recording.schema,
    )
    notes = list(recording.notes)
    dropped = len(links) - len(data.observations)
    if broken := np.sum(successive & ~links):
        notes.append(
            f"Missing or infinite values cut {broken:,} transition(s) out of {source}"
            f" (in {listed(_incomplete_columns(recording, successive))})."
        )
    if dropped:
        notes.append(f"Left out {dropped:,} row(s) of {source} that are in no whole transition.")
    if recording.rewards is not None:
        final = recording.rewards[np.diff(timeline.episodes, append=-1) != 0]
        if np.nan_to_num(final).any():
            notes.append(
                f"An episode's last row in {source} starts no step, so its reward (on average "
                f"{np.nanmean(final):.4g}) counts in no return. Add the final observation as a row."
            )
    data = replace(data, dropped_rows=dropped + timeline.duplicates, notes=tuple(notes))
    if dt is None:
        return data
    if timeline.times is None:
        raise InputError(f"{source} has no clock for `dt` to resample. Name one with `time`.")
    return resample(source, data, timeline.times[linked_rows(links)], dt)


def _incomplete_columns(recording: Recording, successive: np.ndarray) -> list[str]:
    schema, times = recording.schema, recording.timeline.times
    columns = dict(zip(schema.observations, recording.observations.T, strict=True))
    if schema.time and times is not None:
        columns[schema.time] = times
    if recording.actions is not None:
        columns |= dict(zip(schema.actions, recording.actions[successive].T, strict=True))
    if schema.rewards and recording.rewards is not None:
        columns[schema.rewards] = recording.rewards[successive]
    return [name for name, values in columns.items() if not np.isfinite(values).all()]


def _too_short(source: str, recording: Recording) -> str:
    successive = np.roll(recording.timeline.follows, -1)
    if successive.any():
        return (
            f"{source} has no two complete rows in succession, because values are missing in "
            f"{listed(_incomplete_columns(recording, successive))}. "
            "Fill them in, or name other columns with `observations` and `actions`."
        )
    if len(successive) > 1:
        return (
            f"{source} has {len(successive):,} rows, but each is an episode of its own. "
            "Check the columns that mark episodes: a transition takes two rows of one."
        )
    return f"{source} has only one row. A transition takes two: record more."


def _combine(labels: list[str], parts: list[Trajectories]) -> Trajectories:
    schemas = [part.schema for part in parts]
    angles = [name for schema in schemas for name in schema.angles]
    wrapping = {match for name in angles for match in matching(name, schemas[0].observations)}
    counts = [schema.num_actions or 0 for schema in schemas]
    steps = sorted(schema.dt for schema in schemas if schema.dt)
    schema = replace(
        schemas[0],
        angles=tuple(name for name in schemas[0].observations if name in wrapping),
        rewards=next((schema.rewards for schema in schemas if schema.rewards), None),
        num_actions=max(counts) or None,
        dt=steps[(len(steps) - 1) // 2] if steps else None,
    )
    others = labels[0] if schema.dt == schemas[0].dt else "another source"
    return concatenate(
        [
            align(part, schema, source=label, reference=others if index else "another source")
            for index, (label, part) in enumerate(zip(labels, parts, strict=True))
        ]
    )
