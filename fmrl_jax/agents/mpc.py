"""Control with a given world model: no gradient step, and the experience as its context."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from fmrl_jax.agents.online import OnlineLearner, OnlineState, due
from fmrl_jax.agents.online_model import simulation_of
from fmrl_jax.backend.batching import when
from fmrl_jax.data.replay import Replay
from fmrl_jax.data.windows import Past
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.priming import Primed
from fmrl_jax.interfaces import Dynamics, Hparams, Info, Policy, State
from fmrl_jax.planning import MPC, ContextMPC, cem


class _Refitted(struct.PyTreeNode):
    """A ``ContextMPC`` whose episodes share the latest fit, and make none of their own."""

    policy: ContextMPC
    primed: Primed

    def reset(self, key: PRNGKeyArray) -> State:
        return self.policy._opening()

    def act(self, key: PRNGKeyArray, memory: State, observation: ArrayLike) -> tuple[State, Array]:
        memory, action = self.policy.act(key, (self.primed, *memory), observation)
        return memory[1:], action


@dataclass(frozen=True, kw_only=True, eq=False)
class MpcLearner(OnlineLearner):
    """The ``Learner`` of a ``ContextMPC``, or of an ``MPC`` if the model is a ``Dynamics``.

    It has no hparams. A ``Dynamics`` is planned in as it is, and has no context.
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
        # A Dynamics is trusted to give a reward, unless its schema says that it has none.
        schema = getattr(self.model, "schema", None)
        rewarding = isinstance(self.model, Dynamics) and (schema is None or schema.rewards)
        if not rewarding and getattr(self.env, "reward_fn", None) is None:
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
        return self._policy(self._experience(state.replay))

    def _new_agent(self, key: PRNGKeyArray, hparams: Hparams, data: Any, replay: Replay) -> State:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(self._fitted, replay))

    def _behaviour(self, agent: State, hparams: Hparams) -> Policy:
        if agent is None:
            return self._policy(None)
        experience, primed = agent
        return _Refitted(self._policy(experience), primed)

    def _policy(self, experience: Past | None) -> Any:
        low, high = (jnp.array(x, float) for x in (self.spec.action_low, self.spec.action_high))
        goal = simulation_of(self.env, self.model)
        if experience is None:
            return MPC(goal, low, high, self.horizon, self.planner)
        functions: tuple[Any, Any] = goal.reward_fn, goal.done_fn
        return ContextMPC(self.model, experience, low, high, *functions, self.horizon, self.planner)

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

    def _fitted(self, replay: Replay) -> tuple[Past, Primed] | None:
        if (experience := self._experience(replay)) is None:
            return None
        return experience, Primed.of(self.model, experience, self.horizon)

    def _experience(self, replay: Replay) -> Past | None:
        """While there are too few steps, copies fill the context. They teach nothing."""
        if isinstance(self.model, Dynamics):
            return None
        ordered, count = replay.in_order()
        places = count - self.context + jnp.arange(self.context)
        rows = jax.tree.map(lambda x: x[places % jnp.maximum(count, 1)], ordered)
        joined = (places >= 0) & ~(rows.terminated | rows.truncated)
        return Past(rows.observation, rows.action, joined)
