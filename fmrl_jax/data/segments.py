"""Make, cut, join and compare sets of trajectories."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from fmrl_jax.data.choices import are_indices, counts_of
from fmrl_jax.data.files.tables import fold, listed, matching
from fmrl_jax.data.holes import fill_between
from fmrl_jax.data.trajectories import Schema, Trajectories
from fmrl_jax.errors import InputError

CLOCK_TOLERANCE = 0.1
"""Two time steps that differ by a greater share than this are different clocks."""


def from_links(
    links: np.ndarray,
    *,
    observations: np.ndarray,
    actions: np.ndarray | None,
    rewards: np.ndarray | None,
    episodes: np.ndarray,
    terminal: np.ndarray,
    schema: Schema,
    observed: np.ndarray | None = None,
) -> Trajectories:
    """The transitions from row t to t + 1 where ``links[t]``. Each array has an entry a row."""
    kept = linked_rows(links)
    last = ~links[kept]

    def per_step(values: np.ndarray | None) -> np.ndarray | None:
        if values is not None:
            values = values[kept]
            values[last] = 0
        return values

    return Trajectories(
        observations=observations if kept.all() else observations[kept],
        actions=per_step(actions),
        rewards=per_step(rewards),
        bounds=np.append(0, np.flatnonzero(last) + 1),
        episodes=np.unique(episodes[kept][last], return_inverse=True)[1],
        terminated=terminal[kept][last],
        schema=schema,
        observed=None if observed is None or observed[kept].all() else observed[kept],
    )


def linked_rows(links: np.ndarray) -> np.ndarray:
    """Which rows begin or end a transition."""
    return links | np.roll(links, 1)


def row_episodes(data: Trajectories) -> np.ndarray:
    """The episode of each row."""
    return np.repeat(data.episodes, np.diff(data.bounds))


def row_follows(data: Trajectories) -> np.ndarray:
    """Whether each row comes after another of its segment."""
    follows = np.ones(len(data.observations), bool)
    follows[data.bounds[:-1]] = False
    return follows


def observed_cells(data: Trajectories, rows: slice | np.ndarray = np.s_[:]) -> np.ndarray:
    """``[rows, obs]``: which of these rows' observations were recorded."""
    if data.observed is None:
        return np.ones(data.observations[rows].shape, bool)
    return data.observed[rows]


def filled_rows(data: Trajectories, rows: slice = np.s_[:]) -> np.ndarray:
    """These observations, with the empty cells among them interpolated. No later row is read."""
    if data.observed is None:
        return data.observations[rows]
    follows, schema = row_follows(data)[rows], data.schema
    follows[:1] = False
    angles = np.isin(schema.observations, schema.angles)
    return fill_between(data.observations[rows], data.observed[rows], follows, angles)


def take_rows(data: Trajectories, chosen: np.ndarray) -> Trajectories:
    """The transitions whose two rows are both chosen. There may be none."""
    ends = data.bounds[1:] - 1
    links = chosen & np.roll(chosen, -1)
    links[ends] = False
    terminal = np.zeros(len(chosen), bool)
    terminal[ends] = data.terminated
    return from_links(
        links,
        observations=data.observations,
        actions=data.actions,
        rewards=data.rewards,
        episodes=row_episodes(data),
        terminal=terminal,
        schema=data.schema,
        observed=data.observed,
    )


def first_episodes(data: Trajectories, count: int) -> Trajectories:
    """The first ``count`` episodes, or all of them if there are no more."""
    if count < 1:
        raise InputError(f"`episodes` is {count}. Ask for one episode or more.")
    if count >= data.num_episodes:
        return data
    first = take_rows(data, row_episodes(data) < count)
    return replace(first, dropped_rows=data.dropped_rows, notes=data.notes)


def concatenate(parts: Sequence[Trajectories]) -> Trajectories:
    """The episodes of data sets that have the same columns, under the first one's schema."""
    if len(parts) == 1:
        return parts[0]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name) for part in parts])

    opens = np.concatenate([np.diff(part.episodes, prepend=-1) for part in parts])
    lengths = np.concatenate([np.diff(part.bounds) for part in parts])
    whole = all(part.observed is None for part in parts)
    return Trajectories(
        observations=joined("observations"),
        actions=None if parts[0].actions is None else joined("actions"),
        rewards=None if parts[0].rewards is None else joined("rewards"),
        bounds=np.append(0, np.cumsum(lengths)),
        episodes=np.cumsum(opens) - 1,
        terminated=joined("terminated"),
        schema=parts[0].schema,
        dropped_rows=sum(part.dropped_rows for part in parts),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        observed=None if whole else np.concatenate(list(map(observed_cells, parts))),
    )


def clocks_differ(step: float | None, reference: float | None) -> bool:
    """Whether two time steps are both known, and too far apart to be one clock."""
    if step is None or reference is None:
        return False
    return abs(step - reference) > CLOCK_TOLERANCE * reference


def align(
    data: Trajectories,
    schema: Schema,
    *,
    source: str = "The test data",
    reference: str = "the training data",
) -> Trajectories:
    """``data`` in the order and spelling of another data set's columns.

    Messages call the two ``source`` and ``reference``. Rewards that the schema lacks are left out.
    """

    def order(role: str, names: tuple[str, ...], wanted: tuple[str, ...]) -> list[int]:
        found = [names.index(match) for name in wanted for match in matching(name, names)]
        if len(names) != len(wanted) or sorted(found) != list(range(len(names))):
            raise InputError(
                f"{source} has the {role} {listed(names)}, but {reference} has {listed(wanted)}. "
                f"Give both the same columns, or name the shared ones with `{role}`."
            )
        return found

    def arrange(values: np.ndarray, columns: list[int]) -> np.ndarray:
        return values if columns == sorted(columns) else values.take(columns, axis=1)

    own = data.schema
    observations = order("observations", own.observations, schema.observations)
    actions = order("actions", own.actions, schema.actions)
    if schema.rewards and data.rewards is None:
        raise InputError(
            f"{source} has no rewards, but {reference} has. Give rewards in both or in neither."
        )
    if clocks_differ(own.dt, schema.dt):
        raise InputError(
            f"{source} has a time step of {own.dt:.4g} s, but {reference} has {schema.dt:.4g} s. "
            "Resample both to one step with `dt`."
        )
    if schema.num_actions and data.actions is not None:
        taken = arrange(data.actions, actions)
        if (wrong := ~are_indices(taken, schema.num_actions)).any():
            count = counts_of(schema.num_actions)[wrong.nonzero()[1][0]]
            raise InputError(
                f"{source} has the action {taken[wrong][0]:g}, but {reference} has discrete "
                f"actions from 0 to {count - 1}. Give both the same actions."
            )
    return replace(
        data,
        observations=arrange(data.observations, observations),
        actions=None if data.actions is None else arrange(data.actions, actions),
        rewards=data.rewards if schema.rewards else None,
        schema=schema,
        notes=(*data.notes, *unit_notes(source, own, schema)),
        observed=None if data.observed is None else arrange(data.observed, observations),
    )


def unit_notes(source: str, own: Schema, expected: Schema) -> list[str]:
    """A note if a source states other units than those expected. Clocks are converted anyway."""
    theirs = {fold(name): unit for name, unit in expected.units}
    others = [
        f"{name} in {unit}, not {theirs[fold(name)]}"
        for name, unit in own.units
        if name != own.time and theirs.get(fold(name), unit) != unit
    ]
    note = f"{source} has {'; '.join(others)}. No unit is converted, so give all data the same."
    return [note] if others else []


def digest(data: Trajectories) -> str:
    """A SHA-256 of the values, segments and schema, whatever file format they came from."""
    # Units change no value, and a clock's is already in dt.
    roles = {k: v for k, v in asdict(data.schema).items() if k not in ("time_unit", "units")}
    if not roles["inputs"]:  # The first release had none, and its digests must still match.
        del roles["inputs"]
    hashed = hashlib.sha256(json.dumps(roles, sort_keys=True).encode())
    for values in (
        data.bounds,
        data.episodes,
        data.terminated,
        data.observations,
        data.actions,
        data.rewards,
        data.observed,
    ):
        if values is not None:
            hashed.update(repr(values.shape).encode())
            hashed.update(np.ascontiguousarray(values, "<f8").data)
    return hashed.hexdigest()
