"""Load recordings of any format as one data set."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from fmrl_jax.data.choices import as_choices, counts_of
from fmrl_jax.data.cutting import cut_into_segments
from fmrl_jax.data.files.axes import FirstAxis
from fmrl_jax.data.files.recordings import SEVERAL, Recording, read_recording
from fmrl_jax.data.files.sources import Source, open_source
from fmrl_jax.data.files.tables import matching
from fmrl_jax.data.holes import Holes, check_holes
from fmrl_jax.data.segments import align, concatenate
from fmrl_jax.data.trajectories import Schema, Trajectories
from fmrl_jax.errors import InputError


def load_trajectories(
    path: Source | Sequence[Source],
    *,
    observations: Sequence[str] | None = None,
    actions: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    rewards: str | None = None,
    episode: str | None = None,
    episode_start: str | None = None,
    id: str | None = None,
    time: str | None = None,
    time_unit: str | None = None,
    angles: Sequence[str] | None = None,
    discrete: bool = False,
    continuous: bool = False,
    first_axis: FirstAxis = "auto",
    dt: float | None = None,
    holes: Holes = "mask",
) -> Trajectories:
    """Read a file, a data set's folder, a DataFrame, a mapping of arrays, or a list of these.

    Column names match in any letter case. A role left unset goes to the column that has its usual
    name, and the result's ``notes`` say so.

    Args:
        path: Text such as CSV, Parquet, a workbook, ``.mat``, ``.npz`` or HDF5; a folder of
            Minari, LeRobot or imitation; a DataFrame of pandas or Polars; or a mapping of D4RL's
            keys or of columns.
        observations: The columns to predict. By default, all the numeric ones without a role.
        actions: The columns applied at each row's observation.
        inputs: The columns that drive the system and that nobody chooses, such as the weather.
            They follow the others in the result's ``actions``.
        rewards: The column of rewards for each row's action.
        episode: A column of episode ids.
        episode_start: A column that is 1 in each episode's first row.
        id: The column that names the series of a long table, or ``"none"``. By default it is
            ``unique_id``, or one that plainly does.
        time: The clock, as numbers or dates.
        time_unit: What a numeric clock counts: d, h, min, s, ms, us or ns. By default its header
            or its size tells, and else it is seconds.
        angles: The observations that wrap at 2π.
        discrete: Whether each action column holds choices numbered from 0.
        continuous: Whether the actions are amounts, even if they are stored as integers.
        first_axis: Whether stacked arrays are ``[episodes, steps, dim]`` or ``[steps, envs, dim]``.
            By default the arrays show it, and else it is ``"episodes"``.
        dt: Resample to steps of this many seconds. Without a clock, it states the rows' step.
        holes: Whether a short run of missing observations is masked, or each one cuts.

    Returns:
        The episodes, cut into segments at gaps, missing actions and long runs of empty cells.

    Raises:
        InputError: A ``ValueError`` that names the file, the row or column, and the remedy.

    Examples:
        >>> data = load_trajectories({"time": [0.0, 0.5, 1.0], "x": [1, 2, 4], "action": [1, 2, 0]})
        >>> data.num_transitions, data.schema.observations, data.schema.dt
        (2, ('x',), 0.5)
    """
    names = {"observations": observations, "actions": actions, "inputs": inputs, "angles": angles}
    roles = {"rewards": rewards, "time": time, "episode": episode, "episode_start": episode_start}
    roles["time_unit"] = time_unit
    reading = discrete, dt, holes, continuous, first_axis, id
    columns: dict[str, Any] = {**names, **roles}
    return load_amended(path, lambda recording: recording, *reading, **columns)


def load_amended(
    source: Source | Sequence[Source],
    amend: Callable[[Recording], Recording],
    discrete: bool = False,
    dt: float | None = None,
    holes: Holes = "mask",
    continuous: bool = False,
    first_axis: FirstAxis = "auto",
    id: str | None = None,
    **columns: Any,
) -> Trajectories:
    """``load_trajectories``, with a change to each source's rows before any is left out."""
    check_holes(holes)
    if dt is not None and not 0 < dt < math.inf:
        raise InputError(f"`dt` is {dt}. Give a positive number of seconds.")
    sources = list(source) if isinstance(source, list | tuple) else [cast(Source, source)]
    if not sources:
        raise InputError("No data was given. Name one file or more.")
    lists: Any = {role: _names(columns.get(role)) for role in SEVERAL}
    asked = Schema(**columns | lists)
    labels, parts = [], []
    for number, one in enumerate(sources, start=1):
        unnamed = "The data" if len(sources) == 1 else f"Source {number}"
        labels.append(str(one) if isinstance(one, str | os.PathLike) else unnamed)
        opened = open_source(one, asked, unnamed, first_axis)
        recording = read_recording(opened, asked, discrete=discrete, continuous=continuous, id=id)
        parts.append(cut_into_segments(labels[-1], amend(recording), dt, holes))
    return _combine(labels, parts)


def _names(names: Sequence[str] | None) -> tuple[str, ...]:
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else tuple(names)


def _combine(labels: list[str], parts: list[Trajectories]) -> Trajectories:
    schemas = [part.schema for part in parts]
    angles = [name for schema in schemas for name in schema.angles]
    wrapping = {match for name in angles for match in matching(name, schemas[0].observations)}
    stated = [x for s in schemas for x in zip(s.actions, counts_of(s.num_actions), strict=False)]
    counts = [
        max((count for name, count in stated if matching(name, [own])), default=0)
        for own in schemas[0].actions
    ]
    steps = sorted(schema.dt for schema in schemas if schema.dt)
    schema = replace(
        schemas[0],
        angles=tuple(name for name in schemas[0].observations if name in wrapping),
        rewards=next((schema.rewards for schema in schemas if schema.rewards), None),
        num_actions=as_choices(counts) if all(counts) else None,
        dt=steps[(len(steps) - 1) // 2] if steps else None,
    )
    others = labels[0] if schema.dt == schemas[0].dt else "another source"
    return concatenate(
        [
            align(part, schema, source=label, reference=others if index else "another source")
            for index, (label, part) in enumerate(zip(labels, parts, strict=True))
        ]
    )
