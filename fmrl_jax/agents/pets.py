"""PETS (Benechehab 2026, Algorithm 12): plan every action in an ensemble that keeps learning."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxtyping import Array, PRNGKeyArray, PyTree

from fmrl_jax.agents.ensemble_recipe import EnsembleRecipe, model_width
from fmrl_jax.agents.online import OnlineLearner, OnlineState, action_bounds
from fmrl_jax.agents.online_model import ModelState, OnlineEnsemble, simulation_of
from fmrl_jax.agents.planner import idle_planner_settings, plan_floats, planner_defaults, planner_of
from fmrl_jax.agents.recipe import step_size
from fmrl_jax.agents.schedules import Count, due
from fmrl_jax.agents.settings import PetsSettings
from fmrl_jax.agents.starts import model_in, unusable
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.interfaces import Env, Hparams, Info
from fmrl_jax.planning import MPC, cem


@dataclass(frozen=True, kw_only=True, eq=False)
class PetsLearner(OnlineLearner):
    """The ``Learner`` of an ``MPC``. Its hparams are those of its model."""

    random_steps: int = 200
    model: OnlineEnsemble = field(default_factory=OnlineEnsemble)
    """The ensemble, and how often it is fitted."""
    horizon: int = 20
    """Steps in a plan."""
    planner: Callable[..., Array] = cem
    """What searches for the plan."""
    particles: int | None = None
    """Rollouts of each plan; by default one for each member."""

    _plans = True

    @property
    def hparam_names(self) -> tuple[str, ...]:
        """The hparams that it may read."""
        return self.model.hparam_names

    def export(self, state: OnlineState) -> MPC:
        return self._behaviour(state.agent, {})

    def _new_agent(
        self, key: PRNGKeyArray, hparams: Hparams, data: PyTree, replay: Replay
    ) -> ModelState:
        return self.model.init(key, hparams, self.env, replay)

    def _behaviour(self, agent: ModelState, hparams: Hparams) -> MPC:
        low, high = action_bounds(self.spec)
        simulation = simulation_of(self.env, agent.model)
        return MPC(simulation, low, high, self.horizon, self.planner, self.particles)

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: ModelState,
        hparams: Hparams,
        data: PyTree,
        replay: Replay,
        since: Count,
    ) -> tuple[ModelState, Info]:
        agent = self.model.advance(key, agent, hparams, self.env, replay, since)
        return agent, {"model_loss": agent.loss}

    def _work(self, since: int) -> Hashable:
        return due(since, self.model.refit_every)


@dataclass(frozen=True, kw_only=True)
class Pets(PetsSettings, EnsembleRecipe):
    """The recipe of ``pets``."""

    default_episodes = 10

    def idle_settings(self, spec: EnvSpec) -> Mapping[str, Sequence[str]]:
        return {**super().idle_settings(spec), **idle_planner_settings(self)}

    def defaults(self, env: Env) -> dict[str, Any]:
        return super().defaults(env) | planner_defaults(spec_of(env))

    def learner(self, env: Env) -> PetsLearner:
        if self.init is not None and model_in(self.init) is None:
            raise unusable(self.init, self.name)
        sizes = self.online_sizes(env) | self.pick("horizon", "particles")
        return PetsLearner(env=env, model=self.ensemble(env), planner=planner_of(self), **sizes)

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        particles = (self.particles or self.members) * (model_width(self, spec) + step_size(spec))
        plans = max(episodes, self.lanes) * self.candidates
        return super().working_floats(spec, episodes) + plans * (
            particles + plan_floats(self, spec)
        )
