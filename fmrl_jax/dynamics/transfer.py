"""Training on from a fitted model: matching its columns, and the ways to adapt it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import numpy as np

from fmrl_jax.data.files.tables import listed, matching
from fmrl_jax.data.segments import clocks_differ, row_episodes
from fmrl_jax.data.trajectories import Schema, Trajectories
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.networks.transferred import INHERITED, Transferred
from fmrl_jax.errors import InputError

ColumnMap: TypeAlias = Mapping[str, str] | Sequence[str]
"""The data's name for each of a model's columns that has another, or terms ``MODEL=DATA``."""
ADAPTATION_STEPS = 400
RATES = {"partial": 0.1, "full": 0.05}
"""The shares of the learning rate that the two adaptations take."""
ADAPTATION_HORIZON, BATCH_WINDOWS = 16, 32


@dataclass(frozen=True, eq=False)
class Transfer:
    """A fitted model, and its network on the columns of new data."""

    model: Ensemble
    network: Transferred

    @classmethod
    def of(
        cls, model: object, schema: Schema, columns: ColumnMap = (), label: str = "the data"
    ) -> "Transfer":
        """Refuses data that the model cannot be used on. ``label`` is what refusals call it."""
        own, names = (
            require_ensemble(model).schema,
            renamed(require_ensemble(model).schema, columns),
        )
        places: dict[str, Any] = {}
        for role in ("observations", "actions"):
            wanted, found = getattr(names, role), getattr(schema, role)
            places[role] = tuple(found.index(x) for name in wanted for x in matching(name, found))
            if len(wanted) != len(found) or sorted(places[role]) != list(range(len(found))):
                raise InputError(
                    f"The model of `init` has the {role} {listed(wanted)}, and {label} has "
                    f"{listed(found)}. Give it the same columns. In fit, `init_map` pairs those "
                    "whose names differ, as MODEL=DATA."
                )
        if clocks_differ(schema.dt, own.dt):
            raise InputError(
                f"The model of `init` has a time step of {own.dt:.4g} s, and {label} has "
                f"{schema.dt:.4g} s. Resample the data with `dt`, or pretrain at its step."
            )
        moved = places["actions"] != tuple(range(len(own.actions)))
        if own.num_actions != schema.num_actions or (own.num_actions and moved):
            raise InputError(
                f"The model of `init` and {label} must have the same discrete actions."
            )
        host = jax.device_get(require_ensemble(model))
        network = host.architecture
        if isinstance(network, Transferred):  # What an earlier adaptation held still learns again.
            network = replace(network, partial=False)
        return cls(host, Transferred(network=network, source=host.coordinates, **places))

    @property
    def weights(self) -> dict[str, Any]:
        """The members' own, in the tree that ``network`` has them in."""
        return {INHERITED: self.model.params}

    def require_angles(self, data: Trajectories) -> None:
        """Refuse a column that the model has as an angle, and that wraps as a plain number here."""
        own, names = self.model.schema, data.schema.observations
        within = np.diff(row_episodes(data)) == 0
        for name in own.angles:
            place = self.network.observations[own.observations.index(name)]
            jumps = np.abs(np.diff(data.observations[:, place])[within]) > np.pi
            if names[place] not in data.schema.angles and jumps.any():
                raise InputError(
                    f"To the model of `init`, {names[place]} is an angle. Name it in `angles`."
                )

    def with_known_actions(self, coordinates: Coordinates) -> Coordinates:
        """An action that the new rows hold still gets the model's scale, so it keeps its effect."""
        ours, source = coordinates.actions, self.model.coordinates.actions
        if ours is None or source is None:
            return coordinates
        known = source.scale[np.argsort(self.network.actions)]
        scale = np.where(ours.scale > 0, ours.scale, known)
        return coordinates.replace(actions=ours.replace(scale=scale))

    def as_it_is(self, coordinates: Coordinates) -> Ensemble | None:
        """The model on the new data, not calibrated. None if it lacks that data's reward."""
        if coordinates.rewards is not None and self.model.coordinates.rewards is None:
            return None
        neutral = Calibration.neutral(1, coordinates.size)
        return Ensemble(coordinates, neutral, self.network, self.weights)

    def learners(self, loss_horizon: int, batch_size: int | None) -> list[EnsembleLearner]:
        """Those of the partial and of the full adaptation."""
        sizes: Any = {"members": self.model.members, "loss_horizon": loss_horizon}
        sizes["batch_size"] = batch_size or BATCH_WINDOWS
        networks = replace(self.network, partial=True), self.network
        return [EnsembleLearner(network=network, **sizes) for network in networks]


def adaptation_of(learner: EnsembleLearner) -> str | None:
    """``partial`` or ``full``, or None for a learner that starts from scratch."""
    if not isinstance(learner.network, Transferred):
        return None
    return "partial" if learner.network.partial else "full"


def require_ensemble(model: object) -> Ensemble:
    if not isinstance(model, Ensemble):
        raise InputError(
            f"`init` holds a {type(model).__name__}, and training goes on only from a fitted "
            "ensemble. Give a run of fit, or in Python what fmrl_jax.load returns for one."
        )
    return model


def renamed(schema: Schema, columns: ColumnMap) -> Schema:
    """A model's columns under the names that the data has for them.

    >>> renamed(Schema(observations=("x", "v"), angles=("x",)), ["X=angle"]).angles
    ('angle',)
    >>> renamed(Schema(observations=("x", "v")), "v=speed").observations
    ('x', 'speed')
    """
    columns = [columns] if isinstance(columns, str) and columns else columns
    pairs = (
        columns.items()
        if isinstance(columns, Mapping)
        else (x.partition("=")[::2] for x in columns)
    )
    own, names = schema.observations + schema.actions, {}
    for old, new in pairs:
        if not new or len(found := matching(old, own)) != 1:
            raise InputError(
                f"`init_map` has {old}={new}. Write MODEL=DATA, where MODEL is one of "
                f"{listed(own)}."
            )
        names[found[0]] = new
    roles: dict[str, Any] = {
        role: tuple(names.get(name, name) for name in getattr(schema, role))
        for role in ("observations", "actions", "inputs", "angles")
    }
    return replace(schema, **roles)


def flat_start(known: Any, like: Any, members: int) -> np.ndarray:
    """The hparam ``start`` for weights of the shapes of ``like``, of which some are ``known``.

    A known one is that of all the members, or has them first. The others are left to be drawn.
    """
    found = dict(jax.tree.leaves_with_path(known))
    parts = [
        np.broadcast_to(found.get(path, np.nan), (members, *leaf.shape)).reshape(members, leaf.size)
        for path, leaf in jax.tree.leaves_with_path(like)
    ]
    return np.hstack(parts, dtype=np.float32)
