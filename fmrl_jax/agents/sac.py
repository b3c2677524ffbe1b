"""Soft actor-critic in a task. MBPO and DICL-SAC are this learner with other batches."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.networks import Encoder
from fmrl_jax.agents.online import OnlineLearner, OnlineState, due
from fmrl_jax.agents.policies import Actor
from fmrl_jax.agents.soft_update import SoftAgent
from fmrl_jax.data.replay import Replay
from fmrl_jax.interfaces import Env, Hparams, Info, Policy, State, Transition


@dataclass(frozen=True, kw_only=True)
class Batches:
    """Where SAC's batches come from. This source draws them from the real replay buffer."""

    def init(self, key: PRNGKeyArray, hparams: Hparams, env: Env, replay: Replay) -> State:
        return None

    def advance(
        self,
        key: PRNGKeyArray,
        state: State,
        hparams: Hparams,
        env: Env,
        replay: Replay,
        actor: Actor,
        since: Array,
    ) -> tuple[State, Info]:
        """Called after each step of the task, before any update."""
        return state, {}

    def sample(self, key: PRNGKeyArray, state: State, replay: Replay, size: int) -> Transition:
        return replay.sample(key, size)

    def policy(self, state: State, actor: Actor) -> Policy:
        """What acts in the task."""
        return actor


@dataclass(frozen=True, kw_only=True, eq=False)
class SacLearner(OnlineLearner):
    """The ``Learner`` of an ``Actor``.

    Its hparams, all optional, are ``learning_rate``, ``discount``, ``target_rate`` and the first
    ``temperature``.
    """

    hidden: tuple[int, ...] = (64, 64)
    layer_norm: bool = False
    """Normalise the critics' layers, which steadies many updates on little data."""
    batch_size: int = 256
    updates: float = 1.0
    """Updates for each transition."""
    update_every: int = 1
    """The updates of this many steps are made together."""
    batches: Batches = Batches()

    def export(self, state: OnlineState) -> Policy:
        agent, source = state.agent
        return self.batches.policy(source, agent.actor.replace(explore=False))

    def _new_agent(self, key: PRNGKeyArray, hparams: Hparams, data: Any, replay: Replay) -> State:
        spec, (agent_key, source_key) = self.spec, jax.random.split(key)
        encoder = Encoder.create(spec.observation_names, spec.angles)
        bounds = spec.action_low, spec.action_high
        agent = SoftAgent.create(agent_key, hparams, encoder, bounds, self.hidden, self.layer_norm)
        return agent, self.batches.init(source_key, hparams, self.env, replay)

    def _behaviour(self, agent: State, hparams: Hparams) -> Policy:
        return self.batches.policy(agent[1], agent[0].actor)

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: State,
        hparams: Hparams,
        data: Any,
        replay: Replay,
        since: Array,
    ) -> tuple[State, Info]:
        (soft, source), (source_key, update_key) = agent, jax.random.split(key)
        source, info = self.batches.advance(
            source_key, source, hparams, self.env, replay, soft.actor, since
        )

        def update(index: Array, soft: SoftAgent) -> SoftAgent:
            batch_key, noise_key = jax.random.split(jax.random.fold_in(update_key, index))
            batch = self.batches.sample(batch_key, source, replay, self.batch_size)
            return soft.update(noise_key, batch, hparams)

        count = updates_due(since, self.update_every, self.updates * self.num_envs)
        soft = jax.lax.fori_loop(0, count, update, soft)
        return (soft, source), soft.info | info


def updates_due(since: Array, every: int, rate: float) -> Array:
    """How many updates fall on this step, at ``rate`` for each step on average."""
    whole, part = divmod(Fraction(rate * every).limit_denominator(10_000), 1)
    turn = since // every % part.denominator
    extra = -turn * part.numerator % part.denominator < part.numerator
    return due(since, every) * (whole + extra)


def joined(*batches: Any) -> Any:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *batches)
