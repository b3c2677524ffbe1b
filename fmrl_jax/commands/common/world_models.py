"""The model in a run folder, as ``compare`` and ``train`` use it."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from fmrl_jax.data import Schema, Trajectories
from fmrl_jax.data.files.tables import matching
from fmrl_jax.data.overlap import recognised_rows
from fmrl_jax.data.segments import align
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.fitted import FittedModel
from fmrl_jax.dynamics.networks.lookup import name_of
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.named import (
    refuse_idle_network,
)
from fmrl_jax.interfaces import Env, Forecast, WorldModel
from fmrl_jax.registry import NETWORKS
from fmrl_jax.runs.folder import locate, require_command
from fmrl_jax.runs.models import load, load_seen
from fmrl_jax.runs.stored_form import Writer


@dataclass(frozen=True)
class StoredModel:
    """A run folder's model, on data that may have its columns in another order."""

    folder: Path
    model: Any
    observations: list[int]
    """The place in the data of each of the model's observations."""
    actions: list[int]
    """The same for its actions."""

    @classmethod
    def open(cls, folder: Path, schema: Schema, network: str | None, run: int = 0) -> "StoredModel":
        """A fitted model finds its columns by name. Any other takes them all, as they come."""
        require_command(folder, ["fit", "save"])
        model = load(folder, run, network=None if network == "auto" else network)
        if not isinstance(model, WorldModel):
            raise InputError(f"{folder} holds a {type(model).__name__}. Name a world model.")
        own = model.schema if isinstance(model, FittedModel) else schema
        wanted = replace(own, rewards=None)
        align(_no_rows(schema, bool(own.actions)), wanted, source="The data", reference=str(folder))

        def places(names: tuple[str, ...], among: tuple[str, ...]) -> list[int]:
            return [among.index(matching(name, among)[0]) for name in names]

        return cls(
            folder,
            model,
            places(own.observations, schema.observations),
            places(own.actions, schema.actions),
        )

    @property
    def needs_network(self) -> bool:
        """Whether its network is the user's own, whose code ``network`` supplies."""
        return isinstance(self.model, Ensemble) and name_of(self.model.architecture) not in NETWORKS

    def fingerprint(self) -> str:
        """A digest of the model, which changes when the folder is fitted or saved anew."""
        # A fitted model is known by its weights. Any other may have no arrays at all.
        structure = None if isinstance(self.model, FittedModel) else Writer().describe(self.model)
        digest = hashlib.sha256(json.dumps(structure).encode())
        for leaf in jax.tree.leaves(self.model):
            digest.update(np.asarray(leaf).tobytes())
        return digest.hexdigest()

    def forecast(
        self,
        key: PRNGKeyArray,
        observations: Any,
        actions: Any = None,
        *,
        horizon: int,
        num_samples: int = 32,
    ) -> Forecast:
        applied = actions[:, self.actions] if self.actions else None
        found = self.model.forecast(
            key,
            observations[:, self.observations],
            applied,
            horizon=horizon,
            num_samples=num_samples,
        )
        back = np.argsort(self.observations)
        return found.replace(mean=found.mean[..., back], samples=found.samples[..., back])

    def has_seen(self, data: Trajectories) -> np.ndarray:
        """Which rows the model was trained or chosen on, as far as its folder tells."""
        ordered = replace(data, observations=data.observations[:, self.observations])
        return recognised_rows(ordered, load_seen(locate(self.folder, 0)[0]))


def planning_model(name: str, network: str | None, env: Env) -> WorldModel:
    """The model in the run folder that ``train`` names, which must have the task's columns."""
    schema = schema_of(env)
    found = StoredModel.open(Path(name), schema, network)
    if not found.needs_network:
        refuse_idle_network(network, [])
    if not found.actions:
        raise InputError(f"The model in {name} ignores the actions. Fit one with --actions.")
    if isinstance(found.model, FittedModel) and found.model.schema.inputs:
        raise InputError(f"The model in {name} has measured inputs, and a task gives none.")
    if any(places != sorted(places) for places in (found.observations, found.actions)):
        order = " ".join(schema.observations + schema.actions)
        raise InputError(f"The columns of {name} are in another order. Fit one on: {order}")
    return found.model


def _no_rows(schema: Schema, with_actions: bool) -> Trajectories:
    schema = schema if with_actions else replace(schema, actions=())
    none = np.zeros(0, int)
    return Trajectories(
        observations=np.zeros((0, len(schema.observations))),
        actions=None,
        rewards=None,
        bounds=none,
        episodes=none,
        terminated=none.astype(bool),
        schema=schema,
    )
