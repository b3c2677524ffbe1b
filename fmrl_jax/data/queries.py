"""The rows of a user's file that a trained model forecasts from."""

from dataclasses import dataclass, replace

import numpy as np

from fmrl_jax.data.choices import counts_of
from fmrl_jax.data.cutting import fill_holes
from fmrl_jax.data.files.actions import check_choices
from fmrl_jax.data.files.axes import FirstAxis
from fmrl_jax.data.files.calendars import DAILY, Clock
from fmrl_jax.data.files.clocks import time_unit_as_run
from fmrl_jax.data.files.numeric_clocks import AS_RELEASED
from fmrl_jax.data.files.recordings import Recording, read_recording
from fmrl_jax.data.files.sources import Source, open_source
from fmrl_jax.data.files.tables import Table, listed, matching
from fmrl_jax.data.holes import Holes, hold
from fmrl_jax.data.limits import check_size
from fmrl_jax.data.rates import hole_notes
from fmrl_jax.data.resampling import in_steps, latest_rows, observations_at
from fmrl_jax.data.segments import clocks_differ, unit_notes
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class Query:
    """An unbroken stretch of observations, in the order of a model's columns."""

    observations: np.ndarray
    """[rows, obs], with one row or more. An empty cell repeats the last value before it."""
    observed: np.ndarray
    """[rows, obs]: false where a cell was empty."""
    actions: np.ndarray | None
    """[k, act] with row t applied at observation t. Those from ``rows - 1`` on lie ahead."""
    planned: bool
    """Whether the file goes on with rows that have actions and blank observations."""
    times: np.ndarray | None
    """Seconds for each observation."""
    earlier: np.ndarray
    """The seconds of the episode's rows before these, which show its calendar."""
    clock: Clock
    """How the file writes those seconds."""
    notes: tuple[str, ...]

    @property
    def origin(self) -> np.datetime64 | None:
        """The date that ``times`` count from, where the clock is made of dates."""
        return self.clock.origin if isinstance(self.clock.origin, np.datetime64) else None

    def times_after(self, rows: int, steps: int, dt: float | None) -> np.ndarray | None:
        """The file's own numbers or dates for so many steps after its first ``rows``."""
        if not dt or self.times is None:
            return None
        stamps, known = self.clock.stamps, self.times[: rows + steps]
        ahead, later = np.arange(1, rows + steps + 1 - len(known)), None
        if self.origin is not None and dt > DAILY and len(ahead):
            # Months and working days have no one length.
            past = np.append(self.earlier[np.isfinite(self.earlier)], known)
            later = self.clock.after(stamps(past), len(ahead))
        if later is None:
            return stamps(np.append(known[rows:], known[-1] + dt * ahead))
        return np.append(stamps(known[rows:]), later)


def read_query(
    path: Source,
    schema: Schema,
    *,
    episode: int | None = None,
    holes: Holes = "mask",
    first_axis: FirstAxis = "auto",
    id: str | None = None,
    time_unit: str | None = None,
) -> Query:
    """The last unbroken stretch of a file's last episode, or of the one given, counting from 0."""
    # Only a run of the first release cuts at each hole, and it read arrays in its own way.
    reading = replace(schema, time_unit=AS_RELEASED) if holes == "cut" else schema
    opened = open_source(path, reading, first_axis=first_axis)
    table = opened.table

    def if_present(name: str | None) -> str | None:
        return name if name and matching(name, table.names) else None

    asked = replace(
        schema,
        actions=schema.controls,
        rewards=None,
        time=(time := if_present(schema.time)),
        time_unit=time_unit or (time_unit_as_run(schema) if time or not schema.dt else None),
        episode=if_present(schema.episode),
        episode_start=if_present(schema.episode_start),
    )
    recording = read_recording(opened, asked, inputs_only=True, id=id)
    for name, count in zip(schema.actions, counts_of(schema.num_actions), strict=False):
        check_choices(table, name, count)
    cells = None
    if holes == "mask":
        recording, cells = fill_holes(table.source, recording)
    timeline, notes = recording.timeline, list(recording.notes)
    if opened.declared and len(opened.declared.observations) > len(schema.observations):
        notes.append(
            f"{table.source} has {len(opened.declared.observations)} observations, "
            f"and the model uses {len(schema.observations)} of them."
        )
    notes += unit_notes(table.source, recording.schema, schema)
    count = int(timeline.episodes[-1]) + 1
    if episode is not None and not 0 <= episode < count:
        raise InputError(
            f"{table.source} has no episode {episode}. Choose one from 0 to {count - 1}."
        )
    rows = np.flatnonzero(timeline.episodes == (count - 1 if episode is None else episode))
    first, last = _last_stretch(table, recording, rows, notes)
    recording = _hold_inputs_ahead(recording, last, int(rows[-1]), notes)
    end = _end_of_actions(table, recording, last, int(rows[-1]))
    notes += _unused_notes(recording, rows[rows >= max(last + 1, end)])

    observations = recording.observations[first : last + 1]
    observed = np.isfinite(observations) if cells is None else cells[first : last + 1]
    notes += hole_notes(table.source, schema.observations, observed, np.arange(len(observed)) > 0)
    times = None if timeline.times is None else timeline.times[first : last + 1]
    query = Query(
        observations=observations,
        observed=observed,
        actions=None if recording.actions is None else recording.actions[first:end],
        planned=end > last + 1,
        times=times if times is not None and np.isfinite(times).all() else None,
        earlier=np.zeros(0) if timeline.times is None else timeline.times[rows[0] : first],
        clock=timeline.clock,
        notes=tuple(notes),
    )
    if timeline.times is None or not clocks_differ(timeline.step, schema.dt):
        return query
    if query.times is None:
        row = timeline.rows[first + np.isfinite(timeline.times[first : last + 1]).argmin()]
        problem = "the time is missing, and the file must be resampled to the model's. Fill it in."
        raise table.refusal(row, str(asked.time), problem)
    assert timeline.step is not None
    assert schema.dt is not None
    times = timeline.times[first : max(end, last + 1)].copy()
    for row in np.flatnonzero(np.isnan(times)):
        times[row] = times[row - 1] + timeline.step
    return _resample(table.source, query, times, timeline.step, schema.dt, schema)


def _last_stretch(
    table: Table, recording: Recording, rows: np.ndarray, notes: list[str]
) -> tuple[int, int]:
    observed = np.isfinite(recording.observations[rows]).all(axis=1)
    if not observed.any():
        column = int(np.isfinite(recording.observations[rows[0]]).argmin())
        raise table.refusal(
            recording.timeline.rows[rows[0]],
            recording.schema.observations[column],
            "the value is missing, and no row of this episode has every observation. Fill one in.",
        )
    last = int(rows[observed][-1])
    usable = observed
    if recording.actions is not None:
        usable = usable & np.isfinite(recording.actions[rows]).all(axis=1)
    links = usable[:-1] & recording.timeline.follows[rows[1:]]
    breaks = rows[:-1][~links & (rows[:-1] < last)]
    first = int(breaks[-1]) + 1 if len(breaks) else int(rows[0])
    if len(breaks):
        notes.append(
            f"Used the {last - first + 1:,} row(s) of {table.source} after its last gap or missing "
            "value."
        )
    return first, last


def _has_action(schema: Schema, given: np.ndarray) -> np.ndarray:
    """For each row, whether it gives an action. Inputs count only if the model has nothing else.

    A log's weather often runs on after its other columns have ended, and that is no plan.
    """
    return np.asarray(given[:, : len(schema.controls) or None].any(axis=1))


def _unused_notes(recording: Recording, unused: np.ndarray) -> list[str]:
    """Why these rows, which follow the last observation and any plan, are left out."""
    if recording.actions is None or not len(unused):
        return []
    schema, given = recording.schema, np.isfinite(recording.actions[unused])
    note = f"Left out the last {len(unused):,} row(s) of the episode, which"
    if given.any() and not _has_action(schema, given).any():
        return [
            f"{note} have measured inputs and no actions. To forecast through them, fill in "
            f"{listed(schema.controls)}."
        ]
    return [f"{note} are incomplete."]


def _hold_inputs_ahead(recording: Recording, last: int, final: int, notes: list[str]) -> Recording:
    """Where a plan of actions has no forecast of a measured input, that keeps its last value."""
    if recording.actions is None or not recording.schema.inputs:
        return recording
    actions, first = recording.actions.copy(), len(recording.schema.controls)
    given = np.isfinite(actions[last : final + 1])
    stop = last + np.flatnonzero(_has_action(recording.schema, given)).max(initial=0) + 1
    if stop > last + 1 and (lacking := ~given[: stop - last, first:].all(axis=0)).any():
        held = hold(actions[:stop, first:], recording.timeline.follows[:stop])
        actions[last:stop, first:] = held[last:]
        names = listed(np.array(recording.schema.inputs)[lacking].tolist())
        notes.append(f"Where the plan has no value of {names}, the last one is held.")
    return replace(recording, actions=actions)


def _end_of_actions(table: Table, recording: Recording, last: int, final: int) -> int:
    """The row after the last action, given the last observed row and the episode's final row."""
    if recording.actions is None:
        return last
    schema, timeline = recording.schema, recording.timeline
    given = np.isfinite(recording.actions[last : final + 1])
    seen = np.isfinite(recording.observations[last : final + 1])
    plans = np.flatnonzero(_has_action(schema, given) & ~seen.any(axis=1))
    if not len(plans):
        return last + int(given[0].all())
    # A plan with a hole in it would shift every later action in time.
    for offset in range(plans[-1] + 1):
        row = timeline.rows[last + offset]
        if not given[offset].all():
            raise table.refusal(
                row,
                schema.actions[given[offset].argmin()],
                "the action is missing, and planned actions follow. Fill it in: each row's action "
                "leads to the next row. If the later rows with blank observations are no plan, "
                "delete them and this one.",
            )
        if offset and seen[offset].any():
            raise table.refusal(
                row,
                schema.observations[seen[offset].argmin()],
                "the value is missing, and planned actions follow. "
                "Fill it in, or empty all the observations of that row.",
            )
        if offset and not timeline.follows[last + offset]:
            raise table.refusal(
                row,
                schema.time or schema.actions[0],
                "the planned actions skip or repeat a step. Give one row for each step.",
            )
    return last + int(plans[-1]) + 1


def _resample(
    source: str, query: Query, times: np.ndarray, step: float, dt: float, schema: Schema
) -> Query:
    """Ticks count from the last observation, so that the forecast starts from a recorded row."""
    rows = len(query.observations)
    now = times[rows - 1]
    check_size(
        f"{source} at the model's step of {dt:g} s",
        (times[-1] + step - times[0]) / dt,
        len(schema.observations) + len(schema.actions),
        "Give the unit of its clock as `time_unit`.",
    )
    axis = in_steps(np.append(times, times[-1] + step) - now, dt)
    past = np.arange(np.ceil(axis[0]), 1)
    actions = query.actions
    if actions is not None:
        actions = actions[latest_rows(axis, np.arange(past[0], np.ceil(axis[len(actions)])))]
    note = f"Resampled {source} from steps of {step:.4g} s to the model's {dt:.4g} s."
    observations, observed = observations_at(
        query.observations, query.observed, np.arange(rows) > 0, axis[:rows], past, schema
    )
    assert observed is not None
    return replace(
        query,
        observations=observations,
        observed=observed,
        actions=actions,
        times=now + past * dt,
        earlier=np.zeros(0),
        notes=(*query.notes, note),
    )
