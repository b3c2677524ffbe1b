"""PETS (Benechehab 2026, Algorithm 12): plan every action in an ensemble that keeps learning."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.online import OnlineLearner, OnlineState
from fmrl_jax.agents.online_model import ModelState, OnlineEnsemble, simulation_of
from fmrl_jax.data.replay import Replay
from fmrl_jax.interfaces import Hparams, Info
from fmrl_jax.planning import MPC, cem


@dataclass(frozen=True, kw_only=True, eq=False)
class PetsLearner(OnlineLearner):
    """The ``Learner`` of an ``MPC``. Its hparams are those of its model."""

    random_steps: int = 200
    model: OnlineEnsemble = field(default_factory=OnlineEnsemble)
    horizon: int = 20
    planner: Callable[..., Array] = cem
    particles: int | None = None

    def export(self, state: OnlineState) -> MPC:
        return self._behaviour(state.agent, {})

    def _new_agent(
        self, key: PRNGKeyArray, hparams: Hparams, data: Any, replay: Replay
    ) -> ModelState:
        return self.model.init(key, hparams, self.env, replay)

    def _behaviour(self, agent: ModelState, hparams: Hparams) -> MPC:
        low, high = (jnp.array(x, float) for x in (self.spec.action_low, self.spec.action_high))
        simulation = simulation_of(self.env, agent.model)
        return MPC(simulation, low, high, self.horizon, self.planner, self.particles)

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: ModelState,
        hparams: Hparams,
        data: Any,
        replay: Replay,
        since: Array,
    ) -> tuple[ModelState, Info]:
        agent = self.model.advance(key, agent, hparams, self.env, replay, since)
        return agent, {"model_loss": agent.loss}
