"""What an engineer knows of a machine beforehand, from the settings into the coordinates."""

from collections.abc import Sequence

import numpy as np

from fmrl_jax.data.files.tables import listed, matching
from fmrl_jax.data.trajectories import Schema, Trajectories
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.settings import FitSettings
from fmrl_jax.errors import InputError


def known_coordinates(settings: FitSettings, train: Trajectories, feedthrough: bool) -> Coordinates:
    """The coordinates of these rows, with the feedthrough, the integrators and the bounds."""
    coordinates, schema = Coordinates.fit(train), train.schema
    if feedthrough and (schema.num_actions or not schema.actions):
        raise InputError("`feedthrough` needs continuous actions. Name them, or leave it out.")
    places = {place_of(schema, "integrators", name) for name in settings.integrators}
    bounds = None
    if settings.bounds:
        edges = read_ranges(schema, "bounds", settings.bounds)
        scaler, given = coordinates.observations, np.isfinite(edges) & coordinates.varying
        bounds = np.where(given, scaler.transform(np.where(given, edges, 0)), [[-np.inf], [np.inf]])
        bounds = bounds.astype(np.float32)
    return coordinates.replace(
        feedthrough=feedthrough, integrators=tuple(sorted(places)), bounds=bounds
    )


def check_bounds(settings: FitSettings, data: Trajectories) -> None:
    """Refuse bounds that the recordings contradict by more than noise would."""
    rows = data.observations
    low, high = read_ranges(data.schema, "bounds", settings.bounds)
    slack = 0.05 * np.ptp(rows, axis=0)
    for place in np.flatnonzero(((rows < low - slack) | (rows > high + slack)).mean(axis=0) > 0.01):
        raise InputError(
            f"`bounds` keeps {data.schema.observations[place]} from {low[place]:g} to "
            f"{high[place]:g}, but it was recorded from {rows[:, place].min():g} to "
            f"{rows[:, place].max():g}. Give the bounds in the file's units."
        )


def read_ranges(schema: Schema, setting: str, terms: Sequence[str]) -> np.ndarray:
    """A setting's terms ``COL=LOW,HIGH`` as ``[2, obs]``, infinite where there is no end."""
    edges = np.tile([[-np.inf], [np.inf]], len(schema.observations))
    for term in terms:
        name, _, values = str(term).rpartition("=")
        try:
            first, second = values.split(",")
            low, high = float(first or "-inf"), float(second or "inf")
        except ValueError:
            low = high = np.nan
        if not (name and low < high):
            raise InputError(
                f"`{setting}` has {term!r}. Write COL=LOW,HIGH with LOW under HIGH, as in "
                "level=0,10 or, with no upper bound, level=0,"
            )
        if schema.observations[place := place_of(schema, setting, name)] in schema.angles:
            raise InputError(f"{name} is an angle, which wraps. Leave it out of `{setting}`.")
        edges[:, place] = max(low, edges[0, place]), min(high, edges[1, place])
        if edges[0, place] >= edges[1, place]:
            raise InputError(f"`{setting}` gives {name} two ranges that do not meet. Give one.")
    return edges


def place_of(schema: Schema, setting: str, name: str) -> int:
    if len(found := matching(name, schema.observations)) != 1:
        raise InputError(
            f"`{setting}` names {name!r}, which is no observation. Choose from "
            f"{listed(schema.observations)}."
        )
    return schema.observations.index(found[0])
