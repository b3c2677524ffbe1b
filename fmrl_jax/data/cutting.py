"""One source's rows as segments: what is aligned, what is masked, and what cuts."""

from dataclasses import replace

import numpy as np

from fmrl_jax.data.files.recordings import Recording
from fmrl_jax.data.files.tables import listed
from fmrl_jax.data.holes import Holes, hold, usable_cells
from fmrl_jax.data.rates import CommonClock, hold_slow_actions, hole_notes
from fmrl_jax.data.resampling import resample
from fmrl_jax.data.segments import from_links, linked_rows, row_follows
from fmrl_jax.data.trajectories import Trajectories
from fmrl_jax.errors import InputError


def cut_into_segments(
    source: str, recording: Recording, dt: float | None, holes: Holes
) -> Trajectories:
    """The recording's transitions, with notes on all that was masked or left out."""
    cells = None
    if holes == "mask":
        recording, cells = fill_holes(source, recording)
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
    if cells is not None and not cells[np.roll(links, 1)].any(axis=0).all():
        raw = np.where(cells, recording.observations, np.nan)
        raise InputError(_too_short(source, replace(recording, observations=raw)))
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
        observed=cells,
    )
    notes = list(recording.notes)
    if data.observed is not None:
        notes += hole_notes(source, data.schema.observations, data.observed, row_follows(data))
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
        note = f"{source} has no clock, so its rows are taken to be {dt:g} s apart."
        return replace(data, schema=replace(data.schema, dt=float(dt)), notes=(*data.notes, note))
    return resample(source, data, timeline.times[linked_rows(links)], dt)


def fill_holes(source: str, recording: Recording) -> tuple[Recording, np.ndarray | None]:
    """The recording on one clock, and which observations it had, if it lacked any.

    An empty cell then repeats the last value before it. In a long run of them it stays NaN.
    """
    recording = _on_one_clock(source, recording)
    follows, actions = recording.timeline.follows, recording.actions
    if actions is not None and not np.isfinite(actions).all():
        held = hold_slow_actions(actions, follows)
        changed = (np.isfinite(held) != np.isfinite(actions)).any(axis=0)
        if names := np.array(recording.schema.actions)[changed].tolist():
            note = (
                f"{source} logs {listed(names)} at a slower rate than its rows. To align them, "
                "each action is held until the next."
            )
            recording = replace(recording, actions=held, notes=(*recording.notes, note))
    recording = _hold_inputs(source, recording)
    observed = np.isfinite(recording.observations)
    if observed.all():
        return recording, None
    filled = hold(recording.observations, follows)
    filled[~usable_cells(observed, follows)] = np.nan
    return replace(recording, observations=filled), observed


def _hold_inputs(source: str, recording: Recording) -> Recording:
    """An input is a sensor's reading, so a short run of empty cells in it does not cut."""
    follows, first = recording.timeline.follows, len(recording.schema.controls)
    if recording.actions is None or (seen := np.isfinite(recording.actions[:, first:])).all():
        return recording
    actions = recording.actions.copy()
    actions[:, first:] = np.where(
        usable := usable_cells(seen, follows), hold(actions[:, first:], follows), np.nan
    )
    count = np.count_nonzero(usable & ~seen)
    note = f"{count:,} empty cell(s) among the inputs of {source} hold the value before them."
    return replace(recording, actions=actions, notes=recording.notes + (note,) * bool(count))


def _on_one_clock(source: str, recording: Recording) -> Recording:
    timeline, schema = recording.timeline, recording.schema
    clock = CommonClock.find(np.isfinite(recording.observations), timeline)
    if clock is None:
        return recording
    actions, rewards = recording.actions, recording.rewards
    notes = [note for note in recording.notes if note not in timeline.notes]
    timeline = clock.timeline(timeline, source, schema.observations)
    return replace(
        recording,
        observations=clock.observations(recording.observations),
        actions=None if actions is None else clock.actions(actions, bool(schema.num_actions)),
        rewards=None if rewards is None else clock.rewards(rewards),
        terminal=recording.terminal[clock.rows],
        timeline=timeline,
        schema=replace(schema, dt=timeline.step),
        notes=(*notes, *timeline.notes),
    )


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
