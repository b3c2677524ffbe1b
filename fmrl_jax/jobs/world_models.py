"""The world model that a name such as ``linear`` or ``dicl-s:gpt2`` stands for."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data import Schema, Trajectories
from fmrl_jax.data.overlap import recognised_rows
from fmrl_jax.data.segments import align
from fmrl_jax.data.tables import matching
from fmrl_jax.errors import InputError
from fmrl_jax.incontext import DICL, ContextLinear, ContextMean, Persistence
from fmrl_jax.interfaces import Forecast, WorldModel
from fmrl_jax.jobs.configs import InContextConfig
from fmrl_jax.jobs.context_ensemble import FEWEST_ROWS, ContextEnsemble
from fmrl_jax.jobs.train_configs import DiclSacConfig
from fmrl_jax.pretrained import LanguageModel
from fmrl_jax.runs.folder import locate, require_command
from fmrl_jax.runs.models import load, load_seen
from fmrl_jax.transforms import ICA, PCA

SIMPLE = {"persistence": Persistence, "mean": ContextMean, "linear": ContextLinear}
LANGUAGE = ("vicl", "dicl-s", "dicl-sa")


def kind_of(name: str) -> str:
    """One of the model names, without its ID, or ``folder``. An unknown name is refused."""
    kind, colon, identifier = name.partition(":")
    kind = kind.strip().lower()
    if kind in LANGUAGE:
        if not identifier.strip():
            raise InputError(f"{name} needs a language model, as in {kind}:openai-community/gpt2")
        return kind
    if not colon and kind in (*SIMPLE, "ensemble"):
        return kind
    if not Path(name).is_dir():
        choices = ", ".join([*SIMPLE, "ensemble", *(f"{kind}:ID" for kind in LANGUAGE)])
        raise InputError(f"{name} is neither a model nor a run folder. Choose from {choices}.")
    return "folder"


def world_model(
    name: str, config: InContextConfig | DiclSacConfig, schema: Schema, context: int, horizon: int
) -> WorldModel:
    """The model for rows with this schema. One that cannot take these sizes is refused."""
    kind = kind_of(name)
    if kind == "folder":
        return Stored.open(Path(name), schema)
    if kind == "ensemble":
        if context < FEWEST_ROWS:
            raise InputError(f"ensemble needs a --context of {FEWEST_ROWS} or more to train on.")
        return ContextEnsemble(schema)
    angles = tuple(schema.observations.index(angle) for angle in schema.angles)
    columns: dict[str, Any] = {"angles": angles, "num_actions": schema.num_actions}
    if kind in SIMPLE:
        return SIMPLE[kind](**columns)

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
    language = LanguageModel(name.partition(":")[2].strip(), config.digits, config.rollout)
    language.check(context, horizon)
    return DICL(
        language,
        transform=None if kind == "vicl" else {"pca": PCA.fit, "ica": ICA.fit}[config.transform],
        components=config.components,
        use_actions=kind == "dicl-sa",
        **columns,
    )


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
