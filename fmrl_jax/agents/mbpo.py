"""MBPO (Benechehab 2026, Algorithm 13): SAC on short rollouts of a model that keeps learning."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from fmrl_jax.agents.branches import branch_defaults, count_imagined, imagine, imagined_buffer
from fmrl_jax.agents.ensemble_recipe import EnsembleRecipe, model_width
from fmrl_jax.agents.online import joined
from fmrl_jax.agents.online_model import OnlineEnsemble, simulation_of
from fmrl_jax.agents.policies import Actor, FilteredActor
from fmrl_jax.agents.recipe import step_size
from fmrl_jax.agents.sac import Batches, Sac
from fmrl_jax.agents.schedules import Count, due
from fmrl_jax.agents.settings import MbpoSettings
from fmrl_jax.agents.starts import model_in, policy_in
from fmrl_jax.backend.batching import when
from fmrl_jax.data.replay import Replay
from fmrl_jax.dynamics import Simulation
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.interfaces import Env, Hparams, Info, Policy, State, Transition

IMAGINED_FOR_EACH_STEP = 400


@dataclass(frozen=True, kw_only=True)
class ModelBatches(Batches):
    """The ``batches`` that make a ``SacLearner`` MBPO."""

    model: OnlineEnsemble = field(default_factory=OnlineEnsemble)
    """The ensemble, and how often it is fitted."""
    branches: int = 64
    """Rollouts that start together, often enough to give 400 transitions for each real one."""
    branch_length: int = 5
    """Steps in each rollout."""
    real_share: float = 0.05
    """The share of each batch that is real."""

    @property
    def hparam_names(self) -> tuple[str, ...]:
        """The hparams that it may read."""
        return self.model.hparam_names

    def init(self, key: PRNGKeyArray, hparams: Hparams, env: Env, replay: Replay) -> State:
        sizes = self.model.learner.members, self.branches, self.branch_length
        return self.model.init(key, hparams, env, replay), imagined_buffer(replay, *sizes)

    def advance(
        self,
        key: PRNGKeyArray,
        state: State,
        hparams: Hparams,
        env: Env,
        replay: Replay,
        actor: Actor,
        since: Count,
    ) -> tuple[State, Info]:
        fit_key, branch_key = jax.random.split(key)
        fitted = self.model.advance(fit_key, state[0], hparams, env, replay, since)

        def branch(imagined: Replay) -> Replay:
            simulation = simulation_of(env, fitted.model)
            sizes = self.branches, self.branch_length
            return imagined.add(imagine(branch_key, simulation, actor, replay, *sizes))

        imagined = when(due(since, self._branch_every(replay.shape[1])), branch, state[1])
        return (fitted, imagined), {"model_loss": fitted.loss}

    def work(self, since: int, num_envs: int) -> tuple[Hashable, ...]:
        return due(since, self.model.refit_every), due(since, self._branch_every(num_envs))

    def sample(self, key: PRNGKeyArray, state: State, replay: Replay, size: int) -> Transition:
        real, keys = round(self.real_share * size), jax.random.split(key)
        return joined(replay.sample(keys[0], real), state[1].sample(keys[1], size - real))

    def policy(self, state: State, actor: Actor) -> Policy:
        # The actor learned on the model's estimates, so it must act on them.
        model = state[0].model
        return actor if model.history == 1 else FilteredActor(Simulation(model), actor)

    def _branch_every(self, num_envs: int) -> int:
        made = count_imagined(self.model.learner.members, self.branches, self.branch_length)
        return -(-made // (IMAGINED_FOR_EACH_STEP * num_envs))


@dataclass(frozen=True, kw_only=True)
class Mbpo(MbpoSettings, EnsembleRecipe, Sac):
    """The recipe of ``mbpo``: that of SAC, with an ensemble's settings and other batches."""

    default_episodes = 20
    scales_envs = False

    def defaults(self, env: Env) -> dict[str, Any]:
        return super().defaults(env) | branch_defaults(spec_of(env)) | {"updates": 10.0}

    def start_actor(self, env: Env) -> Actor | None:
        if model_in(self.init) is None:
            return super().start_actor(env)
        return policy_in(self.init, Actor, spec_of(env))

    def batches(self, env: Env) -> ModelBatches:
        sizes = self.pick("branches", "branch_length", "real_share")
        return ModelBatches(model=self.ensemble(env), **sizes)

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        branch = model_width(self, spec) + 2 * (self.branch_length or 0) * step_size(spec)
        return super().working_floats(spec, episodes) + self.branches * branch
