"""Control with a given world model: no gradient step, and the experience as its context."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from fmrl_jax.agents.named_models import idle_language_settings, named_model
from fmrl_jax.agents.online import OnlineLearner, OnlineState, action_bounds
from fmrl_jax.agents.online_model import simulation_of
from fmrl_jax.agents.planner import idle_planner_settings, plan_floats, planner_defaults, planner_of
from fmrl_jax.agents.recipe import OnlineRecipe
from fmrl_jax.agents.schedules import Count, due
from fmrl_jax.agents.settings import MpcSettings
from fmrl_jax.backend.batching import when
from fmrl_jax.capabilities import follows
from fmrl_jax.data.replay import Replay
from fmrl_jax.data.windows import Past
from fmrl_jax.dynamics.fitted import HasSchema
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.errors import InputError
from fmrl_jax.incontext.backtests import FEWEST_ROWS
from fmrl_jax.incontext.base import InContextModel
from fmrl_jax.incontext.context_fit import ContextFit, follows_plans
from fmrl_jax.incontext.named import FOLDER, kind_of
from fmrl_jax.interfaces import Dynamics, Env, Hparams, Info, Policy, State, WorldModel
from fmrl_jax.planning import MPC, ContextMPC, cem
from fmrl_jax.planning.context_mpc import episode_start
from fmrl_jax.pytrees import Node

STEPS = 600
LONGEST_CONTEXT = 1000


class _Refitted(Node):
    """A ``ContextMPC`` whose episodes share the latest fit, and make none of their own."""

    policy: ContextMPC
    fit: ContextFit

    def reset(self, key: PRNGKeyArray) -> State:
        return episode_start(self.policy)

    def act(self, key: PRNGKeyArray, memory: State, observation: ArrayLike) -> tuple[State, Array]:
        past, plan = memory
        memory, action = self.policy.act(key, (self.fit, past, plan), observation)
        return memory[1:], action


@dataclass(frozen=True, kw_only=True, eq=False)
class MpcLearner(OnlineLearner):
    """The ``Learner`` of a ``ContextMPC``, or of an ``MPC`` if the model is a ``Dynamics``.

    It has no hparams. A ``Dynamics`` is planned in as it is, and has no context.
    """

    model: WorldModel | Dynamics
    """A pytree whose forecasts depend on the actions."""
    random_steps: int = 200
    context: int = 600
    """How many of the latest steps the model is fitted to."""
    refit_every: int = 50
    """Steps of the task between two fits to the context."""
    horizon: int = 20
    """Steps in a plan."""
    planner: Callable[..., Array] = cem
    """What searches for the plan."""

    _plans = True

    def __post_init__(self) -> None:
        if not follows_plans(self.model):
            raise InputError(
                "This model ignores the actions, so every plan would look the same to it. Choose "
                "linear, kernel, hybrid:ID, dicl-sa:ID, or tsfm:amazon/chronos-2."
            )
        # A Dynamics is trusted to give a reward, unless its schema says that it has none.
        schema = self.model.schema if follows(self.model, HasSchema) else None
        rewarding = isinstance(self.model, Dynamics) and (schema is None or schema.rewards)
        if not rewarding and traits_of(self.env).reward_fn is None:
            raise InputError(
                "The planner must score what this model forecasts, and the task has no reward "
                "function for that, as none has under `action_repeat`. Give `reward_fn`, or use "
                "pets, which learns one."
            )

    def _finish(
        self, keys: PRNGKeyArray, state: OnlineState, hparams: Hparams, data: PyTree, since: Count
    ) -> tuple[OnlineState, Info]:
        state, info = super()._finish(keys, state, hparams, data, since)

        def begin(memory: State) -> State:
            """The random steps did not pass through the policy's memory."""
            keys = jax.random.split(state.key, self.num_envs)
            return jax.vmap(self._behaviour(state.agent, hparams).reset)(keys)

        memory = when(since == 0, begin, state.episodes.memory)
        return state.replace(episodes=state.episodes.replace(memory=memory)), info

    def export(self, state: OnlineState) -> Policy:
        return self._policy(self._experience(state.replay))

    def _new_agent(
        self, key: PRNGKeyArray, hparams: Hparams, data: PyTree, replay: Replay
    ) -> State:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(self._fitted, replay))

    def _behaviour(self, agent: State, hparams: Hparams) -> Policy:
        if agent is None:
            return self._policy(None)
        experience, fit = agent
        return _Refitted(self._policy(experience), fit)

    def _policy(self, experience: Past | None) -> Any:
        low, high = action_bounds(self.spec)
        if isinstance(self.model, Dynamics):
            return MPC(simulation_of(self.env, self.model), low, high, self.horizon, self.planner)
        traits = traits_of(self.env)
        assert experience is not None
        assert traits.reward_fn is not None
        search = traits.reward_fn, traits.done_fn, self.horizon, self.planner
        return ContextMPC(self.model, experience, low, high, *search)

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: State,
        hparams: Hparams,
        data: PyTree,
        replay: Replay,
        since: Count,
    ) -> tuple[State, Info]:
        return when(due(since, self.refit_every), lambda _: self._fitted(replay), agent), {}

    def _work(self, since: int) -> Hashable:
        return since == 0, due(since, self.refit_every)

    def _fitted(self, replay: Replay) -> tuple[Past, ContextFit] | None:
        if (experience := self._experience(replay)) is None:
            return None
        return experience, ContextFit.fit(cast(WorldModel, self.model), experience, self.horizon)

    def _experience(self, replay: Replay) -> Past | None:
        """While there are too few steps, copies fill the context. Their mask hides them."""
        if isinstance(self.model, Dynamics):
            return None
        ordered, count = replay.in_order()
        places = count - self.context + jnp.arange(self.context)
        rows = jax.tree.map(lambda x: x[places % jnp.maximum(count, 1)], ordered)
        joined = (places >= 0) & ~(rows.terminated | rows.truncated)
        return Past(rows.observation, rows.action, joined)


@dataclass(frozen=True, kw_only=True)
class Mpc(MpcSettings, OnlineRecipe):
    """The recipe of ``mpc``."""

    has_model = True

    def default_steps(self, spec: EnvSpec) -> int:
        return STEPS

    def idle_settings(self, spec: EnvSpec) -> Mapping[str, Sequence[str]]:
        named = isinstance(self.model, str)
        fitted = kind_of(self.model) == FOLDER if named else isinstance(self.model, Dynamics)
        also = ("context", "refit_every") if fitted else ()
        return idle_planner_settings(self) | idle_language_settings(self.model, also)

    def defaults(self, env: Env) -> dict[str, Any]:
        usual = super().defaults(env) | planner_defaults(spec_of(env))
        steps = self.decisions(env)
        return usual | {"random_steps": max(steps // 3, 1), "context": min(steps, LONGEST_CONTEXT)}

    def learner(self, env: Env) -> MpcLearner:
        sizes = self.online_sizes(env) | self.pick("context", "refit_every", "horizon")
        model: WorldModel | Dynamics | str = self.model
        if isinstance(model, str):
            if kind_of(model) == "ensemble":
                raise InputError(
                    "Planning in an ensemble that learns as it acts is fmrl train pets."
                )
            model = named_model(model, self, env, sizes["context"] + 1, sizes["horizon"])
        if jax.tree_util.all_leaves([model]):
            raise InputError(
                f"`model` is a {type(model).__name__}, which is no pytree. Make it a "
                "flax.struct.PyTreeNode, or mark its class with jax.tree_util.register_static."
            )
        fewest = min(sizes["context"], sizes["random_steps"])
        if isinstance(model, InContextModel) and fewest < FEWEST_ROWS:
            raise InputError(
                f"The model needs {FEWEST_ROWS} steps to start from. Raise `context` or "
                "`random_steps`."
            )
        return MpcLearner(env=env, model=model, planner=planner_of(self), **sizes)

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        rollouts = max(episodes, self.lanes) * self.candidates
        return rollouts * (plan_floats(self, spec) + 4 * (self.context or 0))
