"""The column that tells the series of a long table apart."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fmrl_jax.data.files.opened import OpenedSource
from fmrl_jax.data.files.roles import END_FLAGS, assign_roles, flagged_rows
from fmrl_jax.data.files.tables import Table, fold, matching
from fmrl_jax.data.files.times import holds_dates, other_half, read_clock
from fmrl_jax.data.trajectories import Schema
from fmrl_jax.errors import InputError

NO_ID = "none"
"""As ``id``, it says that a table holds one series."""
USUAL_ID, USUAL_CLOCK = "unique_id", "ds"
FEWEST_ROWS = 3
"""A column whose values have fewer rows than this, on average, names no series."""
JUMP = 3
"""A step this many times as large as all but one in a hundred is one to another series."""
_NUMBERED = re.compile(
    r"(.*[ _.-])?id|(series|item|sku|store|shop|site|station|unit|machine|device|sensor|meter|"
    r"subject|patient|run|trial|batch)([ _.-]?(id|no|nr|nbr|number))?"
)
"""The names of columns whose whole numbers may be labels."""


def find_id(
    table: Table, named: str | None, asked: Schema, found: Schema
) -> tuple[str | None, list[str]]:
    """The column that is ``named``, or that plainly holds the series' names, and what to say of it.

    ``asked`` has the roles that were given, and ``found`` all of them. If there is no such column,
    the sentence is a warning of one that may be.
    """
    given = [match for name in _with_roles(asked) for match in matching(name, table.names)]
    if named is not None:
        if fold(named) == NO_ID and not matching(named, table.names):
            return None, []
        if (name := table.find(named)) in given:
            raise InputError(f"{table.source}: column '{name}' is named twice. Give it one role.")
        return name, []
    taken = [*given, *_with_roles(replace(found, observations=()))]
    taken += [other_half(table, found.time) or ""] if found.time else []
    free = [name for name in table.names if name and name not in taken]
    if usual := [name for name in free if fold(name) == USUAL_ID]:
        return usual[0], [f"{usual[0]} names the series of {table.source}."]

    doubts = []
    labels = {name: table.labels(name) for name in free if _may_label(table, name)}
    groups = {name: codes for name, x in labels.items() if (codes := _groups(x)) is not None}
    times = read_clock(table, found.time, found.time_unit, [])[0] if groups else None
    if times is None:  # Dates that are not read as the clock still show that rows share a time.
        times = next((x for name, x in labels.items() if groups and holds_dates(table, name)), None)
    for name, codes in sorted(groups.items(), key=lambda item: item[1].max()):
        edges = np.flatnonzero(np.diff(codes))
        in_blocks = len(edges) == codes.max()
        if _episode_ends(table, found)[edges].all():
            continue
        values = [table.numbers(x) for x in found.observations if x not in groups]
        if _shares_times(codes, times) or (in_blocks and _jumps(values, edges)):
            return name, [
                f"{name} is taken to name {codes.max() + 1:,} separate series in {table.source}. "
                f"If they are one, give `id={NO_ID!r}`."
            ]
        if in_blocks or (
            times is None and (codes == np.arange(len(codes)) % (codes.max() + 1)).all()
        ):
            doubts.append(
                f"The rows of {table.source} are read as one series, though '{name}' divides them "
                f"into {codes.max() + 1:,} groups. If they are separate, give `id={name!r}`."
            )
    return None, doubts[:1]


def with_ids(opened: OpenedSource, name: str) -> tuple[OpenedSource, tuple[str, ...]]:
    """The source with each row's series in place of that column, and the names of the series."""
    table = opened.table
    labels = table.labels(name)
    if np.isnan(labels[0]):
        raise table.refusal(0, name, "the series has no name. Fill it in.")
    codes, texts = _in_order(labels), table.texts(name)
    notes = opened.notes
    if missing := np.isnan(labels).sum():
        notes += (
            f"{missing:,} row(s) of {table.source} have no '{name}', and take the one above.",
        )
    hidden = replace(table, names=tuple("" if other == name else other for other in table.names))
    names = tuple(texts[row] for row in np.unique(codes, return_index=True)[1])
    return replace(opened, table=hidden, ids=codes, notes=notes), names


def separate_series(
    opened: OpenedSource, asked: Schema, named: str | None
) -> tuple[OpenedSource, Schema]:
    """A source of recordings in which no episode runs into another series, and its roles."""
    if opened.declared is not None:
        if named is not None and fold(named) != NO_ID:
            raise InputError(f"{opened.table.source} is no long table. Leave out `id`.")
        return opened, asked
    found, _ = assign_roles(opened.table, asked, None)
    name, notes = find_id(opened.table, named, asked, found)
    opened = replace(opened, notes=(*opened.notes, *notes))
    if name is None:
        return opened, asked
    if fold(name) == USUAL_ID and not found.time:
        clocks = set(matching(USUAL_CLOCK, opened.table.names)) - set(_with_roles(asked))
        asked = replace(asked, time=min(clocks, default=None))
    return with_ids(opened, name)[0], asked


def _with_roles(schema: Schema) -> list[str]:
    single = schema.time, schema.rewards, schema.episode, schema.episode_start
    return [*schema.observations, *schema.actions, *filter(None, single)]


def _may_label(table: Table, name: str) -> bool:
    if table.names.count(name) > 1:
        return False
    if not table.is_numeric(name):
        return table.holds_text(name)
    return bool(_NUMBERED.fullmatch(fold(name))) and not (table.labels(name) % 1 > 0).any()


def _in_order(labels: np.ndarray) -> np.ndarray:
    """Labels as 0, 1, 2, ... by their first rows. A spreadsheet leaves a repeated one blank."""
    labels = labels[np.maximum.accumulate(np.where(np.isnan(labels), 0, np.arange(len(labels))))]
    _, firsts, codes = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[codes]


def _groups(labels: np.ndarray) -> np.ndarray | None:
    if np.isnan(labels[0]):
        return None
    codes = _in_order(labels)
    return codes if 2 <= codes.max() + 1 <= len(codes) / FEWEST_ROWS else None


def _episode_ends(table: Table, schema: Schema) -> np.ndarray:
    """Whether another episode starts after each row but the last."""
    ends = flagged_rows(table, schema, END_FLAGS)[:-1]
    if schema.episode:
        ends |= np.abs(np.diff(table.labels(schema.episode))) > 0
    if schema.episode_start:
        ends |= table.numbers(schema.episode_start)[1:] == 1
    return ends


def _shares_times(codes: np.ndarray, times: np.ndarray | None) -> bool:
    """Whether the clock repeats itself, but hardly within one group."""
    if times is None:
        return False
    distinct, moments = np.unique(times, return_inverse=True)
    repeats = len(times) - len(distinct)
    within = len(times) - len(np.unique(codes * len(distinct) + moments))
    return repeats >= FEWEST_ROWS * codes.max() and within <= 0.1 * repeats


def _jumps(columns: Sequence[np.ndarray], edges: np.ndarray) -> bool:
    """Whether some column jumps at half of these rows or more."""
    jumps = np.zeros(len(edges), bool)
    for column in columns:
        steps = np.abs(np.diff(column))
        inner = np.delete(steps, edges)
        if np.isfinite(inner).any() and (large := np.nanquantile(inner, 0.99)) > 0:
            jumps |= steps[edges] > JUMP * large
    return bool(jumps.mean() >= 0.5)
