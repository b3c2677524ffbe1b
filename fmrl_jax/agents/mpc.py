"""Control with a given world model: no gradient step, and the experience as its context."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.online import OnlineLearner, OnlineState, due
from fmrl_jax.agents.online_model import simulation_of
from fmrl_jax.batching import when
from fmrl_jax.data.replay import Replay
from fmrl_jax.data.windows import Past
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.priming import Primed
from fmrl_jax.interfaces import Dynamics, Hparams, Info, Policy, State
from fmrl_jax.planning import MPC, ContextMPC, cem


@dataclass(frozen=True, kw_only=True, eq=False)
class MpcLearner(OnlineLearner):
    """The ``Learner`` of a ``ContextMPC``, or of an ``MPC`` if the model is a ``Dynamics``.

    It has no hparams.
    """

    model: Any
    random_steps: int = 200
    context: int = 600
    refit_every: int = 50
    """Steps of the task between two fits to the context."""
    horizon: int = 20
    planner: Callable[..., Array] = cem

    def __post_init__(self) -> None:
        if not getattr(self.model, "follows_plans", True):
            raise InputError(
                "This model ignores the actions, so every plan would look the same to it. Choose "
                "linear, kernel, hybrid:ID, dicl-sa:ID, or tsfm:amazon/chronos-2."
            )
        learned = isinstance(self.model, Dynamics)
        if not learned and getattr(self.env, "reward_fn", None) is None:
            raise InputError(
                "The planner must score what this model forecasts, and the task has no reward "
                "function for that. Give --reward-fn MODULE:NAME, or use pets, which learns one."
            )

    def step(self, state: OnlineState, hparams: Hparams, data: Any) -> tuple[OnlineState, Info]:
        state, info = super().step(state, hparams, data)

        def begin(memory: State) -> State:
            """The random steps did not pass through the policy's memory."""
            keys = jax.random.split(state.key, self.num_envs)
            return jax.vmap(self._behaviour(state.agent, hparams).reset)(keys)

        memory = when(state.replay.written == self.random_rows, begin, state.episodes.memory)
        return state.replace(episodes=state.episodes.replace(memory=memory)), info

    def export(self, state: OnlineState) -> Policy:
        return self._behaviour((self._experience(state.replay), None), {})

    def _new_agent(self, key: PRNGKeyArray, hparams: Hparams, data: Any, replay: Replay) -> State:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(self._fitted, replay))

    def _behaviour(self, agent: State, hparams: Hparams) -> Policy:
        low, high = (jnp.array(x, float) for x in (self.spec.action_low, self.spec.action_high))
        goal = simulation_of(self.env, self.model)
        if isinstance(self.model, Dynamics):
            return MPC(goal, low, high, self.horizon, self.planner)
        (experience, primed), search = agent, (self.horizon, self.planner)
        functions: tuple[Any, Any] = goal.reward_fn, goal.done_fn
        return ContextMPC(self.model, experience, low, high, *functions, *search, primed)

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: State,
        hparams: Hparams,
        data: Any,
        replay: Replay,
        since: Array,
    ) -> tuple[State, Info]:
        return when(due(since, self.refit_every), lambda _: self._fitted(replay), agent), {}

    def _fitted(self, replay: Replay) -> tuple[Past, Primed]:
        experience = self._experience(replay)
        return experience, Primed.of(self.model, experience, self.horizon)

    def _experience(self, replay: Replay) -> Past:
        """While there are too few steps, copies fill the context. They teach nothing."""
        ordered, count = replay.in_order()
        places = count - self.context + jnp.arange(self.context)
        rows = jax.tree.map(lambda x: x[places % jnp.maximum(count, 1)], ordered)
        joined = (places >= 0) & ~(rows.terminated | rows.truncated)
        return Past(rows.observation, rows.action, joined)
