"""What a fit changes when its task is randomised, or streams its episodes."""

from dataclasses import dataclass, replace
from typing import TypeVar

import jax
import numpy as np

from fmrl_jax.backend.default_sizes import scaled_envs
from fmrl_jax.data import Schema, Split
from fmrl_jax.data.segments import concatenate, row_episodes, take_rows
from fmrl_jax.dynamics.candidates import is_auto, is_named
from fmrl_jax.dynamics.learner import EnsembleLearner
from fmrl_jax.dynamics.networks.context import ContextNetwork
from fmrl_jax.dynamics.settings import FitSettings
from fmrl_jax.dynamics.streaming import LANES, StreamLearner
from fmrl_jax.envs.randomisation import drawn_by, is_randomised, longest_delay
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env
from fmrl_jax.settings import refuse_idle

Settings = TypeVar("Settings", bound=FitSettings)
FAMILY_EPISODES = 200
"""Those that are collected. Each is another system, and scores need many."""
STREAM_STEPS = 4000


@dataclass(frozen=True)
class Stream:
    """The task that a fit trains on in place of its training rows, and each member's lanes."""

    env: Env
    num_envs: int

    @classmethod
    def of(cls, env: Env, num_envs: int | None) -> "Stream":
        require_on_device(env)
        return cls(env, num_envs or default_lanes())

    def require_roles(self, schema: Schema) -> None:
        spec = spec_of(self.env)
        moved = set(schema.observations) - set(spec.observation_names)
        if moved := moved | (set(schema.actions) - set(spec.action_names)):
            raise InputError(
                f"With `stream`, {min(moved)} keeps the role that it has in the task. Leave out "
                "one or the other."
            )

    def feeding(self, learners: list[EnsembleLearner]) -> list[EnsembleLearner]:
        return [StreamLearner.of(one, self.env, self.num_envs) for one in learners]


def require_on_device(env: Env) -> None:
    if traits_of(env).on_host:
        raise InputError(
            "This task keeps its state on the host, so it cannot run inside training. Leave out "
            "`stream`, and raise `episodes`."
        )


def default_lanes() -> int:
    return scaled_envs(LANES, np.inf, factor=8)


def for_task(settings: Settings, env: Env) -> Settings:
    """The settings with the network ``context`` sized for the task, where that is meant."""
    if not ((is_auto(settings) and is_randomised(env)) or is_named(settings, "context")):
        return settings
    drawn = jax.eval_shape(lambda: drawn_by(env.reset(jax.random.key(0))[0]))
    count, size = sum(x.size for x in drawn.values()), len(spec_of(env).observation_names)
    network = ContextNetwork(
        hidden=(64, 64) if size <= 8 else (192, 192),
        code=int(np.clip(count + longest_delay(env), 8, 16)),
        lags=longest_delay(env),
    )
    return replace(settings, network=network)


def streamed_settings(settings: Settings) -> Settings:
    """The settings that a stream can be trained with. What needs fixed rows is refused."""
    refuse_idle(settings, FitSettings, {"`stream`": ("folds", "refit", "feedthrough", "entropy")})
    if settings.optimiser == "gauss-newton" or settings.loss not in ("mse", "nll"):
        raise InputError("`stream` trains by Muon or AdamW, on the loss mse or nll. Choose those.")
    optimiser = "muon" if settings.optimiser == "auto" else settings.optimiser
    return replace(
        settings, optimiser=optimiser, no_feedthrough=True, steps=settings.steps or STREAM_STEPS
    )


def streamed_split(split: Split) -> Split:
    """The training rows serve only the scales and the linear baseline, so validation gets half."""
    if split.by != "episode" or split.train.num_episodes < 2:
        return split
    odd = row_episodes(split.train) % 2 == 1
    validation = concatenate([split.validation, take_rows(split.train, odd)])
    return replace(split, train=take_rows(split.train, ~odd), validation=validation)
