"""Put rows on a regular clock."""

from dataclasses import replace

import numpy as np

from fmrl_jax.data.holes import latest_readings
from fmrl_jax.data.limits import check_size
from fmrl_jax.data.segments import from_links, row_follows
from fmrl_jax.data.trajectories import Schema, Trajectories
from fmrl_jax.errors import InputError


def in_steps(seconds: np.ndarray, dt: float) -> np.ndarray:
    """Times in units of ``dt``. One that misses a tick only by rounding lands on it."""
    steps = seconds / dt
    return np.where(np.abs(steps - np.round(steps)) < 1e-4, np.round(steps), steps)


def latest_rows(times: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """For each tick, the last row at or before it."""
    return np.searchsorted(times, ticks, side="right") - 1


def interpolate(
    observations: np.ndarray, times: np.ndarray, ticks: np.ndarray, schema: Schema
) -> np.ndarray:
    """Observations at the ticks, on straight lines. An angle goes the short way round."""
    result = np.empty((len(ticks), observations.shape[1]))
    before = latest_rows(times, ticks)
    for index, name in enumerate(schema.observations):
        column = observations[:, index]
        if name not in schema.angles:
            result[:, index] = np.interp(ticks, times, column)
            continue
        unwrapped = np.unwrap(column)
        angles = column[before] + (np.interp(ticks, times, unwrapped) - unwrapped[before])
        # Stay in the range that the recording uses, if it keeps to one.
        for low in (-np.pi, 0.0):
            if low - 1e-6 <= column.min() and column.max() <= low + 2 * np.pi + 1e-6:
                outside = (angles < low) | (angles > low + 2 * np.pi)
                angles = np.where(outside, (angles - low) % (2 * np.pi) + low, angles)
                break
        result[:, index] = angles
    return result


def resample(source: str, data: Trajectories, times: np.ndarray, dt: float) -> Trajectories:
    """Each segment at steps of ``dt`` from its first row, given the seconds of every row."""
    firsts, lasts, lengths = data.bounds[:-1], data.bounds[1:] - 1, np.diff(data.bounds)
    durations = times[lasts] - times[firsts]
    check_size(
        f"{source} at `dt={dt:g}`",
        float(durations.sum()) / dt,
        len(data.schema.observations) + len(data.schema.actions) + 1,
        "Choose a longer `dt`.",
    )
    elapsed = in_steps(times - np.repeat(times[firsts], lengths), dt)
    counts = np.floor(elapsed[lasts]).astype(np.int64) + 1
    if counts.max() < 2:
        raise InputError(
            f"{source}: `dt={dt:g}` is longer than its longest unbroken stretch, "
            f"{durations.max():.4g} s. Choose a shorter `dt`."
        )
    # Segments lie end to end on one axis, each starting on the tick after the last one's end.
    ends = np.cumsum(counts)
    axis = elapsed + np.repeat(ends - counts, lengths)
    ticks = np.arange(ends[-1], dtype=np.float64)
    links = np.ones(len(ticks), bool)
    links[ends - 1] = False
    rewards = None
    if data.rewards is not None:
        # A step that straddles a tick shares its reward between the two sides.
        earned = np.interp(ticks, axis, np.cumsum(data.rewards) - data.rewards)
        rewards = np.diff(earned, append=earned[-1])
    observations, observed = observations_at(
        data.observations, data.observed, row_follows(data), axis, ticks, data.schema
    )
    resampled = from_links(
        links,
        observations=observations,
        observed=observed,
        actions=None if data.actions is None else data.actions[latest_rows(axis, ticks)],
        rewards=rewards,
        episodes=np.repeat(data.episodes, counts),
        terminal=np.repeat(data.terminated, counts),
        schema=replace(data.schema, dt=float(dt)),
    )
    notes = [*data.notes, f"Resampled {source} from steps of {data.schema.dt:.4g} s to {dt:g} s."]
    if lost := int(lengths[counts < 2].sum()):
        notes.append(f"Left out {lost:,} row(s) of {source} in stretches shorter than {dt:g} s.")
    return replace(resampled, dropped_rows=data.dropped_rows + lost, notes=tuple(notes))


def observations_at(
    held: np.ndarray,
    observed: np.ndarray | None,
    follows: np.ndarray,
    times: np.ndarray,
    ticks: np.ndarray,
    schema: Schema,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, and which count as observed. Both clocks count in ticks.

    Beside an empty cell a tick takes the last reading, which counts if it came after the last tick.
    """
    values = interpolate(held, times, ticks, schema)
    if observed is None:
        return values, None
    before = latest_rows(times, ticks)
    between = observed[before] & observed[np.minimum(before + 1, len(times) - 1)]
    latest = np.column_stack([latest_readings(x, follows)[before] for x in observed.T])
    recent = (latest >= 0) & (ticks[:, None] - times[latest] < 1)
    return np.where(between, values, held[before]), between | recent
