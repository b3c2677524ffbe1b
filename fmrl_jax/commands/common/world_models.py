"""The world model that a name such as ``linear`` or ``dicl-s:gpt2`` stands for."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.commands.common.config import DiclConfig
from fmrl_jax.data import Schema, Trajectories
from fmrl_jax.data.files.tables import matching
from fmrl_jax.data.overlap import recognised_rows
from fmrl_jax.data.segments import align
from fmrl_jax.envs.spec import schema_of
from fmrl_jax.errors import InputError
from fmrl_jax.extras import located
from fmrl_jax.incontext import (
    DICL,
    TSFM,
    ContextKernel,
    ContextLinear,
    ContextMean,
    Hybrid,
    Persistence,
)
from fmrl_jax.incontext.backtests import FEWEST_ROWS
from fmrl_jax.incontext.ensemble import ContextEnsemble
from fmrl_jax.interfaces import Env, Forecast, WorldModel
from fmrl_jax.pretrained import LanguageModel, load_series_model
from fmrl_jax.runs.folder import locate, require_command
from fmrl_jax.runs.models import load, load_seen
from fmrl_jax.transforms import ICA, PCA

SIMPLE = {"persistence": Persistence, "mean": ContextMean, "linear": ContextLinear}
LANGUAGE = ("vicl", "dicl-s", "dicl-sa")
SERIES = {"tsfm": TSFM, "hybrid": Hybrid}
_WITHOUT_ID = (*SIMPLE, "kernel", "ensemble")


def kind_of(name: str) -> str:
    """One of the model names, without its ID, or ``folder``. An unknown name is refused."""
    kind, colon, identifier = name.partition(":")
    kind = kind.strip().lower()
    if kind in LANGUAGE:
        if not identifier.strip():
            raise InputError(f"{name} needs a language model, as in {kind}:openai-community/gpt2")
        return kind
    if kind in SERIES:
        if not identifier.strip():
            raise InputError(f"{name} needs a time-series model, as in {kind}:amazon/chronos-2")
        return kind
    if not colon and kind in _WITHOUT_ID:
        return kind
    if not Path(name).is_dir():
        choices = ", ".join([*_WITHOUT_ID, *(f"{kind}:ID" for kind in (*LANGUAGE, *SERIES))])
        raise InputError(f"{name} is neither a model nor a run folder. Choose from {choices}.")
    return "folder"


def world_model(
    name: str,
    config: DiclConfig,
    schema: Schema,
    context: int,
    horizon: int,
    *,
    trial: bool = False,
) -> WorldModel:
    """The model for rows with this schema. One that cannot take these sizes is refused.

    So is a broken language model, except in a ``trial`` among others, where it diverges.
    """
    kind = kind_of(name)
    if kind == "folder":
        return Stored.open(Path(name), schema)
    if kind == "ensemble":
        if context < FEWEST_ROWS:
            raise InputError(f"ensemble needs a --context of {FEWEST_ROWS} or more to train on.")
        return ContextEnsemble(schema)
    angles = tuple(schema.observations.index(angle) for angle in schema.angles)
    columns: dict[str, Any] = {"angle_indices": angles, "num_actions": schema.num_actions}
    if kind in SIMPLE:
        return SIMPLE[kind](**columns)
    if kind == "kernel":
        return ContextKernel(**columns)
    identifier = name.partition(":")[2].strip()
    if kind in SERIES:
        if (model := load_series_model(identifier)).needs_head:
            raise InputError(
                f"{identifier} was published without a head for forecasting, and only "
                "fmrl forecast trains one. Choose another model, such as amazon/chronos-2."
            )
        return SERIES[kind](model, **columns)

    features = len(schema.observations) + len(angles)
    if kind == "dicl-sa":
        if not schema.actions:
            raise InputError(f"{name} needs actions. Name them with --actions, or use dicl-s.")
        features += schema.num_actions or len(schema.actions)
    if kind != "vicl" and (config.components or 1) > features:
        raise InputError(
            f"--components is {config.components}, and {name} has {features} features. Ask for "
            "no more than that."
        )
    language = LanguageModel(located(identifier), config.digits, config.rollout)
    language.check(context, horizon)
    if not (trial or language._host().finite):
        raise InputError(f"{identifier} gives logits that are not finite. Choose another model.")
    return DICL(
        language,
        transform=None if kind == "vicl" else {"pca": PCA.fit, "ica": ICA.fit}[config.transform],
        components=config.components,
        use_actions=kind == "dicl-sa",
        **columns,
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
