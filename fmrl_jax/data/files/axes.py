"""Which axis of stacked arrays is time: [episodes, steps, dim], or [steps, envs, dim].

Vectorised environments fill their buffers in the second way.
"""

import math
from collections import ChainMap
from collections.abc import Collection, Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from fmrl_jax.data.files.layouts import read_parts
from fmrl_jax.data.files.roles import ARRAY_KEYS
from fmrl_jax.data.files.tables import as_array, known_shape
from fmrl_jax.errors import InputError

FirstAxis: TypeAlias = Literal["auto", "episodes", "steps"]

_SAMPLE = (slice(1000), slice(1000), slice(16))
_FEW_ROWS = 8
"""Up to this many rows are too few to tell whether they have an order."""
_UNORDERED = 0.8
"""From this ratio on, neighbours are about as far apart as any two rows."""


def with_episodes_first(
    source: str, arrays: Mapping[str, Any], columns: Collection[str], first_axis: FirstAxis
) -> tuple[Mapping[str, Any], list[str]]:
    """The arrays with time along their second axis, if they are stacked, and a note on why.

    ``columns`` are further keys that hold a value for each step.
    """
    if first_axis not in get_args(FirstAxis):
        raise InputError(f"`first_axis` is {first_axis!r}. Choose auto or episodes or steps.")
    observations = next(arrays[key] for key in ARRAY_KEYS["observations"] if key in arrays)
    if first_axis == "episodes" or len(known_shape(observations)) in (1, 2):
        return arrays, []
    parts = read_parts(source, arrays)
    if parts["observations"].ndim != 3:
        return arrays, []
    steps_first, notes = (True, []) if first_axis == "steps" else _guess(source, parts)
    if steps_first:
        further = {key: as_array(source, key, arrays[key]) for key in columns}
        parts = _swapped(source, _without_next_starts(parts) | further)
    # Each role has the first of its names, so these arrays hide those that they were read from.
    return ChainMap(parts, arrays), notes  # type: ignore[arg-type]


def _guess(source: str, parts: Mapping[str, np.ndarray]) -> tuple[bool, list[str]]:
    observations = parts["observations"]
    first, second, _ = observations.shape
    stacked = f"The observations of {source} have the shape {observations.shape}"
    as_steps = f"[steps, envs, dim]: {second:,} environment(s) of {first:,} rows"
    as_episodes = f"[episodes, steps, dim]: {first:,} episode(s) of {second:,} rows"
    if (known := _shown_by_layout(parts)) is not None:
        return known, [f"{stacked}, and its other arrays show that to be {as_steps}."] * known
    if first <= _FEW_ROWS or second == 1:
        steps_first = second == 1 and first > 1
        return steps_first, [f"{stacked}, which is taken as {as_steps}."] * steps_first
    sample = observations[_SAMPLE].astype(np.float64)
    (down, order_down), (across, order_across) = (_roughness(sample, axis) for axis in (0, 1))
    # Chance moves the ratio of unordered rows by about one over the root of their number.
    ordered = order_down < min(_UNORDERED, 1 - 5 / math.sqrt(sample[..., 0].size))
    smoother_down = ordered and down < _UNORDERED * across
    unrelated = not order_across < _UNORDERED
    if smoother_down and (unrelated or second <= _FEW_ROWS):
        return True, [
            f"{stacked} and follow each other along the first axis, so they are taken as "
            f'{as_steps}. If they are [episodes, steps, dim], add `first_axis="episodes"`.'
        ]
    return False, [
        f"{stacked}, which is taken as {as_episodes}. If they are [steps, envs, dim], add "
        '`first_axis="steps"`.'
    ] * bool(smoother_down or (first > second and (unrelated or second <= _FEW_ROWS)))


def _shown_by_layout(parts: Mapping[str, np.ndarray]) -> bool | None:
    """Whether time is first, by an observation more than steps or by the next observations."""
    observations = parts["observations"]
    first, second, _ = observations.shape
    shapes = {array.shape[:2] for array in parts.values()}
    if (first, second - 1) in shapes or (first - 1, second) in shapes:
        return (first - 1, second) in shapes
    following = parts.get("next_observations")
    if following is None or following.shape != observations.shape or min(first, second) < 2:
        return None
    before, after = (x[_SAMPLE].astype(np.float32) for x in (observations, following))
    down = (after[:-1] == before[1:]).all(axis=2).mean()
    across = (after[:, :-1] == before[:, 1:]).all(axis=2).mean()
    return bool(down > across) if max(down, across) > 0.5 else None


def _roughness(sample: np.ndarray, axis: int) -> tuple[float, float]:
    """The mean square step along an axis, in standard units, and von Neumann's ratio.

    That is the step over the same distance between any two rows: about 1 where the order means
    nothing, and near 0 along a smooth path.
    """
    values = np.ma.masked_invalid(sample)
    with np.errstate(all="ignore"):
        values = values / values.reshape(-1, values.shape[2]).std(axis=0)
        step = np.ma.mean(np.ma.diff(values, axis=axis) ** 2)
        ratio = step / (2 * values.var(axis=axis, ddof=1).mean())
    return float(np.ma.filled(step, np.nan)), float(np.ma.filled(ratio, np.nan))


def _without_next_starts(parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Where environments reset on the way, the row after an end is no next observation."""
    flags = [parts[key] for key in ("terminals", "timeouts") if key in parts and parts[key].ndim]
    steps = len(parts["observations"]) - 1
    if any(len(flag) == steps and flag[:-1].any() for flag in flags):
        return parts | {"observations": parts["observations"][:-1]}
    return parts


def _swapped(source: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    rows, envs, _ = arrays["observations"].shape
    swapped = {}
    for key, array in arrays.items():
        if array.shape in ((rows,), (rows - 1,)):  # One clock or flag for all environments.
            array = np.broadcast_to(array[:, None], (len(array), envs))
        if array.shape[1:2] != (envs,):
            raise InputError(
                f"{source}: '{key}' has shape {array.shape}. Give it the shape [steps, {envs} "
                'envs, ...], or add `first_axis="episodes"`.'
            )
        swapped[key] = array.swapaxes(0, 1)
    return swapped
