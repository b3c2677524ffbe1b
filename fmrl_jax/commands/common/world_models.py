"""The world model that a name such as ``linear`` or ``dicl-s:gpt2`` stands for."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data import Schema, Trajectories
from fmrl_jax.data.files.tables import matching
from fmrl_jax.data.overlap import recognised_rows
from fmrl_jax.data.segments import align
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.backtests import FEWEST_ROWS
from fmrl_jax.incontext.named import FOLDER, LANGUAGE, kind_of, make_world_model
from fmrl_jax.incontext.settings import dicl_keywords
from fmrl_jax.interfaces import Env, Forecast, WorldModel
from fmrl_jax.runs.folder import locate, require_command
from fmrl_jax.runs.models import load, load_seen

SIMPLE = ("persistence", "mean", "linear")
__all__ = ["LANGUAGE", "SIMPLE", "Stored", "kind_of", "planning_model", "world_model"]


def world_model(
    name: str, config: Any, schema: Schema, context: int, horizon: int, *, trial: bool = False
) -> WorldModel:
    """The model of a run folder, or else that of ``make_world_model``."""
    if kind_of(name) == FOLDER:
        return Stored.open(Path(name), schema)
    return make_world_model(
        name, schema, context=context, horizon=horizon, allow_broken=trial, **dicl_keywords(config)
    )


def planning_model(config: Any, env: Env) -> WorldModel:
    """The model of ``train mpc``, as a pytree."""
    name, schema = config.model, schema_of(env)
    if kind_of(name) == "ensemble":
        raise InputError("Planning in an ensemble that learns as it acts is fmrl train pets.")
    if kind_of(name) != "folder" and min(config.context, config.random_steps) < FEWEST_ROWS:
        raise InputError(
            f"{name} needs {FEWEST_ROWS} steps to start from. Raise --context or --random-steps."
        )
    found = world_model(name, config, schema, config.context + 1, config.horizon)
    if not isinstance(found, Stored):
        return found
    if not found.actions:
        raise InputError(f"The model in {name} ignores the actions. Fit one with --actions.")
    if any(places != sorted(places) for places in (found.observations, found.actions)):
        order = " ".join(schema.observations + schema.actions)
        raise InputError(f"The columns of {name} are in another order. Fit one on: {order}")
    return found.model


@dataclass(frozen=True)
class Stored:
    """A run folder's model, on data that may have its columns in another order."""

    folder: Path
    model: Any
    observations: list[int]
    actions: list[int]

    @classmethod
    def open(cls, folder: Path, schema: Schema) -> "Stored":
        require_command(folder, ["fit"])
        model = load(folder)
        own = model.schema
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

    def forecast(
        self,
        key: Any,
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
        """Which rows the model was trained or chosen on."""
        ordered = replace(data, observations=data.observations[:, self.observations])
        return recognised_rows(ordered, load_seen(locate(self.folder, 0)[0]))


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
