"""Soft actor-critic in a task. MBPO and DICL-SAC are this learner with other batches."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import optax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from fmrl_jax.agents.online import OnlineLearner, OnlineState
from fmrl_jax.agents.policies import Actor
from fmrl_jax.agents.recipe import OnlineRecipe, agent_defaults, agent_floats, agent_sizes, is_small
from fmrl_jax.agents.schedules import Count, is_steady, make_updates, updates_due
from fmrl_jax.agents.settings import SacSettings
from fmrl_jax.agents.soft_update import DEFAULTS, HPARAM_NAMES, SoftAgent
from fmrl_jax.agents.starts import first_encoder, required_policy
from fmrl_jax.capabilities import still_describes
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs.spec import EnvSpec, spec_of
from fmrl_jax.interfaces import Env, Hparams, Info, Policy, State, Transition

CRITICS_FIRST = 3000
"""The updates for which an actor from an earlier run stays as it is."""
CLONING, CLONING_HALF_LIFE = 0.4, 3000
"""It is then held near its own past actions, with a weight that halves in so many updates."""


@dataclass(frozen=True, kw_only=True)
class Batches:
    """Where SAC's batches come from. This source draws them from the real replay buffer.

    A subclass makes a variant of SAC, as ``ModelBatches`` and ``InContextBatches`` do. Its methods
    run inside the compiled program, so whatever changes belongs in the state that ``init`` makes.
    """

    @property
    def hparam_names(self) -> tuple[str, ...]:
        """The hparams that this source reads, beyond SAC's."""
        return ()

    def init(self, key: PRNGKeyArray, hparams: Hparams, env: Env, replay: Replay) -> State:
        """Start one run.

        Args:
            key: For a random start.
            hparams: The run's rates.
            env: The task.
            replay: The buffer of real transitions, still empty. ``replay.blank(rows, lanes)``
                makes another for the same kind of transition.

        Returns:
            The source's own state: any pytree, or None.
        """
        return None

    def advance(
        self,
        key: PRNGKeyArray,
        state: State,
        hparams: Hparams,
        env: Env,
        replay: Replay,
        actor: Actor,
        since: Int[Array, ""] | int,
    ) -> tuple[State, Info]:
        """Follow one step of the task, before that step's updates.

        Args:
            key: For this step's draws.
            state: From ``init`` or from the call before.
            hparams: The run's rates.
            env: The task.
            replay: The real transitions, this step's included.
            actor: The current actor, which explores.
            since: The steps since the last random one. It is negative before that.

        Returns:
            The next state, and scalars for the log.
        """
        return state, {}

    def work(self, since: int, num_envs: int) -> tuple[Hashable, ...]:
        """All that ``advance`` makes of ``since``, which it may then get as a Python integer.

        A subclass that overrides ``advance`` alone always gets an array.
        """
        return ()

    def sample(self, key: PRNGKeyArray, state: State, replay: Replay, size: int) -> Transition:
        """Draw the batch of one update.

        Args:
            key: For the draw.
            state: From ``advance``.
            replay: The real transitions.
            size: The learner's ``batch_size``.

        Returns:
            Transitions with the batch as their first axis, in the task's units.
        """
        return replay.sample(key, size)

    def policy(self, state: State, actor: Actor) -> Policy:
        """Make the policy that acts in the task, during training and after it.

        Args:
            state: From ``init`` or ``advance``.
            actor: The current actor.

        Returns:
            The actor itself, or a policy around it.
        """
        return actor


@dataclass(frozen=True, kw_only=True, eq=False)
class SacLearner(OnlineLearner):
    """The ``Learner`` of an ``Actor``.

    Its hparams, all optional, are ``learning_rate``, ``actor_learning_rate``, ``discount``,
    ``target_rate``, the first ``temperature``, and those of its ``batches``.
    """

    hidden: tuple[int, ...] = (64, 64)
    """The sizes of the hidden layers of the actor and the critics."""
    layer_norm: bool = False
    """Normalise the critics' layers, which steadies many updates on little data."""
    critic: Literal["plain", "residual"] = "plain"
    """Residual critics have normalised blocks, and all the networks then standardise their
    observations by those seen so far."""
    batch_size: int = 256
    """Transitions in each update."""
    updates: float = 1.0
    """Updates for each transition."""
    update_every: int = 1
    """The updates of this many steps are made together."""
    batches: Batches = Batches()
    """Where the batches come from."""

    @property
    def hparam_names(self) -> tuple[str, ...]:
        """The hparams that it may read."""
        return (*HPARAM_NAMES, *self.batches.hparam_names)

    def export(self, state: OnlineState) -> Policy:
        agent, source = state.agent
        return self.batches.policy(source, agent.actor.replace(explore=False))

    def _new_agent(
        self, key: PRNGKeyArray, hparams: Hparams, data: PyTree, replay: Replay
    ) -> State:
        spec, (agent_key, source_key) = self.spec, jax.random.split(key)
        encoder = first_encoder(spec, self.start)
        bounds = spec.action_low, spec.action_high
        sizes = self.hidden, self.layer_norm, self.critic == "residual"
        agent = SoftAgent.create(agent_key, hparams, encoder, bounds, *sizes)
        if isinstance(self.start, Actor):
            agent = agent.starting_from(self.start)
        return agent, self.batches.init(source_key, hparams, self.env, replay)

    def _behaviour(self, agent: State, hparams: Hparams) -> Policy:
        return self.batches.policy(agent[1], agent[0].actor)

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: State,
        hparams: Hparams,
        data: PyTree,
        replay: Replay,
        since: Count,
    ) -> tuple[State, Info]:
        (soft, source), (source_key, update_key) = agent, jax.random.split(key)
        soft = soft.observe(replay.latest(1).observation[:, 0])
        source, info = self.batches.advance(
            source_key, source, hparams, self.env, replay, soft.actor, since
        )

        def update(index: Array, soft: SoftAgent) -> SoftAgent:
            batch_key, noise_key = jax.random.split(jax.random.fold_in(update_key, index))
            batch = self.batches.sample(batch_key, source, replay, self.batch_size)
            return soft.update(noise_key, batch, *self._settling(soft, hparams))

        soft = make_updates(update, soft, since, self.update_every, self.updates * self.num_envs)
        return (soft, source), soft.info | info

    def _settling(self, soft: SoftAgent, hparams: Hparams) -> tuple[Hparams, Array | None]:
        """The hparams and the weight of cloning. New critics would mislead a trained actor."""
        if self.start is None:
            return hparams, None
        rate = hparams.get("actor_learning_rate", {**DEFAULTS, **hparams}["learning_rate"])
        since = optax.tree.get(soft.critic_optimiser, "count") - CRITICS_FIRST
        cloning = CLONING * 0.5 ** (since.clip(0) / CLONING_HALF_LIFE)
        return {**hparams, "actor_learning_rate": rate * (since >= 0)}, cloning

    def _work(self, since: int) -> Hashable | None:
        rhythm = self.update_every, self.updates * self.num_envs
        if not still_describes(self.batches, "work", "advance"):
            return None
        source = self.batches.work(since, self.num_envs)
        return None if is_steady(*rhythm) and not source else (updates_due(since, *rhythm), source)


@dataclass(frozen=True, kw_only=True)
class Sac(SacSettings, OnlineRecipe):
    """The recipe of ``sac``."""

    scales_envs = True

    @property
    def rate_names(self) -> tuple[str, ...]:
        return ("learning_rate", "discount", "target_rate", "temperature")

    def defaults(self, env: Env) -> dict[str, Any]:
        # Only plain SAC has been measured with residual critics, and only on a larger task.
        suits = self.name == "sac" and self.layer_norm == "on" and not is_small(spec_of(env))
        critic = {"critic": "residual" if suits else "plain"}
        return super().defaults(env) | agent_defaults(spec_of(env)) | critic

    def learner(self, env: Env) -> SacLearner:
        sizes = (
            self.online_sizes(env)
            | agent_sizes(self)
            | self.pick("updates", "update_every", "critic")
        )
        return SacLearner(env=env, batches=self.batches(env), start=self.start_actor(env), **sizes)

    def start_actor(self, env: Env) -> Actor | None:
        return required_policy(self.init, Actor, spec_of(env), self.name)

    def batches(self, env: Env) -> Batches:
        return Batches()

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        return agent_floats(self, spec)
