"""The ways that RL libraries lay out arrays, each brought to one row for each observation."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fmrl_jax.data.files.frames import image_shape
from fmrl_jax.data.files.roles import ARRAY_KEYS
from fmrl_jax.data.files.tables import as_array, known_shape, listed
from fmrl_jax.data.limits import check_size
from fmrl_jax.errors import InputError


@dataclass(kw_only=True)
class Rows:
    """One row for each observation. An action or reward that a row lacks is NaN."""

    observations: np.ndarray
    actions: np.ndarray | None
    rewards: np.ndarray | None
    starts: np.ndarray
    """Whether a row opens an episode."""
    cuts: np.ndarray
    """Whether a row does not follow from the one before it."""
    terminal: np.ndarray
    steps: np.ndarray
    """The index that each row had in the source; a next observation shares its step's."""
    integer_actions: bool
    notes: list[str] = field(default_factory=list)
    name_step: Callable[[int], str] = "index {}".format
    """One of ``steps`` as the user would find it."""


def holds_arrays(arrays: Mapping[str, Any]) -> bool:
    """Whether a mapping has one array of observations, as opposed to a table's columns."""
    if "observations" in arrays or ("obs" in arrays and "acts" in arrays):
        return True
    return "obs" in arrays and len(known_shape(arrays["obs"])) > 1


def read_rows(source: str, arrays: Mapping[str, Any], starts: np.ndarray | None = None) -> Rows:
    """Rows from D4RL's, d3rlpy 1's or imitation's arrays, or from [episodes, steps, dim] ones."""
    parts = read_parts(source, arrays)
    if parts["observations"].ndim == 3:
        return _from_stacked(source, parts, starts)
    if "indices" in arrays:
        return _from_imitation(source, parts, _numbers(source, "indices", arrays["indices"]))
    if "episode_terminals" in arrays:
        parts["episode_terminals"] = _numbers(
            source, "episode_terminals", arrays["episode_terminals"]
        )
    if starts is None and np.shape(parts.get("actions", 0))[:1] == (
        len(parts["observations"]) - 1,
    ):
        return _from_episodes(source, {"": parts})
    return _from_steps(source, parts, starts)


def read_episodes(source: str, groups: Mapping[str, Mapping[str, Any]]) -> Rows:
    """Rows from episodes that are stored apart by name. Their arrays may be nested groups."""
    episodes, rows = {}, 0
    for name, group in groups.items():
        if not any(key in group for key in ARRAY_KEYS["observations"]):
            raise InputError(f"{source}, {name} has no 'observations'. Save it again.")
        episodes[name] = read_parts(f"{source}, {name}", group)
        observations = episodes[name]["observations"]
        if observations.ndim > 2:
            raise _image_refusal(f"{source}, {name}", "observations", observations.shape)
        rows += len(observations)
        check_size(source, rows, observations[0].size)
    return _from_episodes(source, episodes)


def read_parts(source: str, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The arrays that have a role, under the name of that role."""
    if "frames" in arrays and (shape := image_shape(arrays)):
        raise _image_refusal(source, "frames", shape)
    parts = {}
    for role, keys in ARRAY_KEYS.items():
        if key := next((key for key in keys if key in arrays and arrays[key] is not None), None):
            parts[role] = _numbers(source, key, arrays[key])
    if "observations" not in parts or not parts["observations"].ndim:
        raise InputError(f"{source}: 'observations' has no rows. Give it the shape [steps, dim].")
    if not parts["observations"].size:
        raise InputError(f"{source} is empty. Give data with two rows or more.")
    return parts


def _numbers(source: str, key: str, value: Any) -> np.ndarray:
    if isinstance(value, Mapping):
        arrays = [np.atleast_1d(_numbers(source, key, leaf)) for leaf in _leaves(value)]
        if len({len(array) for array in arrays}) != 1:
            raise InputError(f"{source}: the arrays in '{key}' differ in length. Save it again.")
        return np.hstack([array.reshape(len(array), -1) for array in arrays])
    if len(shape := known_shape(value)) > 3:
        raise _image_refusal(source, key, shape)
    if shape:
        leading = max(len(shape) - 1, 1)
        check_size(source, math.prod(shape[:leading]), math.prod(shape[leading:]))
    array = as_array(source, key, value)
    if array.ndim > 3 or (array.ndim == 3 and array.dtype == np.uint8 and "obs" in key):
        raise _image_refusal(source, key, array.shape)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source}: '{key}' holds {array.dtype} values. Give it real numbers.")
    return array


def _leaves(value: Any) -> list[Any]:
    """The arrays in nested groups, in the order of their keys."""
    if isinstance(value, Mapping):
        return [leaf for key in sorted(value) for leaf in _leaves(value[key])]
    return [value]


def _image_refusal(source: str, key: str, shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"{source}: '{key}' has shape {shape}, which looks like images. "
        "Give a vector of numbers for each step."
    )


def _wrong_shape(source: str, key: str, array: np.ndarray, expected: str) -> InputError:
    return InputError(
        f"{source}: '{key}' has shape {array.shape}, which does not fit the observations. "
        f"Give it {expected}."
    )


def _per_step(source: str, key: str, array: np.ndarray, steps: int) -> np.ndarray:
    """An array as [steps, dim] if it holds vectors, and as [steps] otherwise."""
    vectors = key in ("observations", "next_observations", "actions")
    if not 1 <= array.ndim <= 2 or len(array) != steps or not (vectors or array.size == steps):
        raise _wrong_shape(source, key, array, f"{steps} {'rows' if vectors else 'values'}")
    return array.reshape(steps, math.prod(array.shape[1:])) if vectors else array.reshape(steps)


def _from_stacked(source: str, parts: dict[str, np.ndarray], starts: np.ndarray | None) -> Rows:
    count = len(parts["observations"])
    for key, array in parts.items():
        if array.shape[:1] != (count,):
            raise _wrong_shape(source, key, array, f"the shape [{count} episodes, steps, ...]")
    return _from_episodes(source, _by_episode(parts, count), starts)


def _from_imitation(source: str, parts: dict[str, np.ndarray], indices: np.ndarray) -> Rows:
    indices = indices.astype(np.int64).ravel()
    count = len(indices) + 1
    steps = len(parts["observations"]) - count
    if (np.diff(indices, prepend=0, append=steps) < 0).any():
        raise _wrong_shape(source, "indices", indices, f"rising indices up to {steps}")
    observations = parts.pop("observations")
    terminals = _per_step(source, "terminal", parts.pop("terminals", np.zeros(count)), count)
    pieces = {k: np.split(_per_step(source, k, v, steps), indices) for k, v in parts.items()}
    pieces["observations"] = np.split(observations, indices + np.arange(1, count))
    pieces["terminals"] = list(terminals)
    return _from_episodes(source, _by_episode(pieces, count))


def _by_episode(parts: Mapping[str, Any], count: int) -> dict[str, dict[str, np.ndarray]]:
    return {f"episode {i}": {key: part[i] for key, part in parts.items()} for i in range(count)}


def _from_episodes(
    source: str, episodes: dict[str, dict[str, np.ndarray]], further: np.ndarray | None = None
) -> Rows:
    """Lay episodes end to end as steps. Each may have one more observation than actions.

    ``further`` flags the steps at which one of them starts anew.
    """
    flat: list[dict[str, np.ndarray]] = []
    for name, parts in episodes.items():
        place = f"{source}, {name}" if name else source
        parts, observations = dict(parts), parts["observations"]
        steps = len(observations)
        per_step = parts.get("actions", parts.get("rewards", observations))
        if "next_observations" not in parts and per_step.shape[:1] == (steps - 1,):
            parts |= {"observations": observations[:-1], "next_observations": observations[1:]}
            steps -= 1
        for key in ("terminals", "timeouts"):
            if key in parts and not parts[key].ndim:
                parts[key] = (np.arange(steps) == steps - 1) & bool(parts[key])
        flat.append({key: _per_step(place, key, array, steps) for key, array in parts.items()})
        first, this = ({k: v.shape[1:] for k, v in x.items()} for x in (flat[0], flat[-1]))
        if this != first:
            raise InputError(
                f"{place}: the episodes differ in their arrays or dimensions. "
                f"Give this one the same {listed(list(first))} as the first."
            )
    starts = np.concatenate([np.arange(len(parts["observations"])) == 0 for parts in flat])
    if not len(starts):
        raise InputError(f"{source} has no steps. Give episodes of two rows or more.")
    joined = {key: np.concatenate([parts[key] for parts in flat]) for key in flat[0]}
    names, ends = list(episodes), np.cumsum([len(parts["observations"]) for parts in flat])

    def name_step(step: int) -> str:
        number = int(np.searchsorted(ends, step, side="right"))
        return f"{names[number]}, index {step - np.append(0, ends)[number]}".removeprefix(", ")

    if further is not None and further.shape == starts.shape:
        starts |= further
    return replace(_from_steps(source, joined, starts), name_step=name_step)


def _from_steps(source: str, parts: dict[str, np.ndarray], starts: np.ndarray | None) -> Rows:
    """Rows from one entry for each step, where flags and jumps say where the episodes end."""
    count = len(parts["observations"])
    for key, array in parts.items():
        parts[key] = _per_step(source, key, array, count)
    terminals, timeouts, finished = (
        np.nan_to_num(parts[key]) != 0 if key in parts else np.zeros(count, bool)
        for key in ("terminals", "timeouts", "episode_terminals")
    )
    ends = terminals | timeouts | finished
    if starts is not None:
        ends |= np.roll(_per_step(source, "episode", starts, count), -1)
    ends[-1] = True
    observations, following = parts.pop("observations"), parts.pop("next_observations", None)
    breaks = ends.copy()
    if following is not None:
        if following.shape != observations.shape:
            raise _wrong_shape(
                source, "next_observations", following, f"shape {observations.shape}"
            )
        breaks[:-1] |= _differ(following[:-1], observations[1:])
        if starts is None and not timeouts.any():
            # Nothing else in this file shows where an episode ran out of time.
            ends = breaks
    notes: list[str] = []
    if "timeouts" not in parts and "episode_terminals" not in parts:
        terminals, notes = _without_time_limits(source, terminals, ends)

    # A next observation that no later step repeats becomes a row of its own.
    added = breaks if following is not None else np.zeros(count, bool)
    steps = np.repeat(np.arange(count), 1 + added)
    last = np.append(steps[1:] != steps[:-1], True)
    extra = last & added[steps]
    observations = observations[steps]
    if following is not None:
        observations = observations.astype(np.result_type(observations, following), copy=False)
        observations[extra] = following[added]

    def spread(key: str) -> np.ndarray | None:
        if key not in parts or not parts[key].size:
            return None
        values = parts[key][steps].astype(np.float64, copy=False)
        values[extra] = np.nan
        return values

    return Rows(
        observations=observations,
        actions=spread("actions"),
        rewards=spread("rewards"),
        starts=np.roll(last & ends[steps], 1),
        cuts=np.roll(last & breaks[steps], 1),
        terminal=last & terminals[steps],
        steps=steps,
        integer_actions="actions" in parts and parts["actions"].dtype.kind in "biu",
        notes=notes,
    )


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if np.float32 in (first.dtype, second.dtype):
        # One of the two is often a rounded copy of the other.
        first, second = first.astype(np.float32, copy=False), second.astype(np.float32, copy=False)
    return ((first != second) & ~np.isnan(first) & ~np.isnan(second)).any(axis=1)


def at_time_limit(lengths: np.ndarray) -> np.ndarray:
    """Which episodes ran out of time: the longest, if two share that length or it is round."""
    longest = lengths == lengths.max()
    return longest & (longest.sum() > 1 or not lengths.max() % 100)


def _without_time_limits(
    source: str, terminals: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Clear the terminal flags that mark a time limit, in formats with one flag for both."""
    last = np.flatnonzero(ends)
    lengths = np.diff(last, prepend=-1)
    longest = last[at_time_limit(lengths)]
    if not terminals[longest].any():
        return terminals, []
    terminals[longest] = False
    return terminals, [
        f"{source} does not mark time limits, so episodes of the greatest length, "
        f"{lengths.max():,} steps, are taken to have timed out."
    ]
