"""One update of each method, on a batch of the demonstrator's steps and any of the learner's own.

In such a batch, the reward is 1 for the demonstrator's steps and 0 for the others.
"""

from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.dqn import QAgent, chosen
from fmrl_jax.agents.networks import Encoder, ImageEncoder, Network
from fmrl_jax.agents.online import action_bounds
from fmrl_jax.agents.policies import Actor, QPolicy
from fmrl_jax.agents.soft_update import SoftAgent
from fmrl_jax.backend.batching import select, when
from fmrl_jax.backend.devices import on_cpu
from fmrl_jax.envs.spec import EnvSpec, one_choice
from fmrl_jax.imitation.objectives import iq_loss, soft_value
from fmrl_jax.imitation.policy import IqPolicy
from fmrl_jax.interfaces import Hparams, Info, Params, Policy, Transition

Method = Literal["iq", "sqil", "bc"]


@dataclass(frozen=True)
class Discrete:
    """One network of values, or of logits for cloning."""

    method: Method
    spec: EnvSpec
    online: bool
    hidden: tuple[int, ...]
    layer_norm: bool

    def create(
        self, key: PRNGKeyArray, hparams: Hparams, encoder: Encoder | ImageEncoder
    ) -> QAgent:
        sizes = self.hidden, one_choice(self.spec, "Imitation")
        return QAgent.of(Network.create(key, encoder, *sizes, layer_norm=self.layer_norm))

    def update(
        self, key: PRNGKeyArray, agent: QAgent, batch: Transition, hparams: Hparams
    ) -> QAgent:
        def step(agent: QAgent, use_target: Array | bool) -> QAgent:
            slow = agent.network.replace(params=agent.target)

            def loss(network: Network) -> Array:
                if isinstance(use_target, bool):
                    return self._loss(network, slow if use_target else network, batch, hparams)
                return self._loss(network, select(use_target, slow, network), batch, hparams)

            return agent.improve(loss, hparams)

        if self.method != "iq" or not self.online:
            return step(agent, self.online)

        def step_if(due: Array, use_target: bool, agent: QAgent) -> QAgent:
            return when(due, lambda x: select(due, step(x, use_target), x), agent)

        # In the plain form, the values of our own steps must cancel along an episode. With a
        # target network they would sink without end.
        plain = jnp.equal(hparams["reward_penalty"], 0)
        if not on_cpu():  # One more backward pass costs less there than two branches.
            return step(agent, ~plain)
        return step_if(plain, False, step_if(~plain, True, agent))

    def _loss(
        self, network: Network, target: Network, batch: Transition, hparams: Hparams
    ) -> Array:
        values, found = jax.vmap(soft_value, (0, None)), jax.vmap(network)(batch.observation)
        taken = jax.vmap(chosen)(found, batch.action)
        if self.method == "bc":
            return jnp.mean(values(found, 1.0) - taken)
        future = values(jax.vmap(target)(batch.next_observation), hparams["temperature"])
        future = hparams["discount"] * jnp.where(batch.terminated, 0, future)
        if self.method == "sqil":
            return jnp.mean((batch.reward + future - taken) ** 2)
        shared = values(found, hparams["temperature"]), future, batch.reward > 0
        return iq_loss(taken, *shared, hparams["reward_penalty"], online=self.online)

    def info(self, agent: QAgent) -> Info:
        return {"loss": agent.loss}

    def behaviour(self, agent: QAgent, hparams: Hparams) -> Policy:
        return QPolicy(agent.network, temperature=hparams["temperature"])

    def export(self, agent: QAgent, discount: Array, temperature: Array) -> Policy:
        policy = QPolicy(agent.network)
        return IqPolicy(policy, (), discount, temperature) if self.method == "iq" else policy


@dataclass(frozen=True)
class Continuous:
    """SAC's actor and critics. SQIL is SAC itself, and IQ-Learn gives its critics another loss."""

    method: Method
    spec: EnvSpec
    online: bool
    hidden: tuple[int, ...]
    layer_norm: bool

    def create(
        self, key: PRNGKeyArray, hparams: Hparams, encoder: Encoder | ImageEncoder
    ) -> SoftAgent:
        bounds = self.spec.action_low, self.spec.action_high
        return SoftAgent.create(key, hparams, encoder, bounds, self.hidden, self.layer_norm)

    def update(
        self, key: PRNGKeyArray, agent: SoftAgent, batch: Transition, hparams: Hparams
    ) -> SoftAgent:
        if self.method == "sqil":
            return agent.update(key, batch, hparams)
        noise, next_noise, actor_noise = jax.random.normal(key, (3, *batch.action.shape))
        future = agent.soft_values(agent.targets, next_noise, batch.next_observation).min(axis=0)
        future = hparams["discount"] * jnp.where(batch.terminated, 0, future)

        def loss(weights: Params) -> Array:
            taken = agent.values(weights, batch.observation, agent.actor.to_unit(batch.action))
            value = agent.soft_values(weights, noise, batch.observation)
            shared = future, batch.reward > 0, hparams["reward_penalty"]
            each = jax.vmap(lambda q, v: iq_loss(q, v, *shared, online=self.online))
            return each(taken, value).mean()

        return agent.improve(loss, actor_noise, batch.observation, hparams, learn_temperature=False)

    def info(self, agent: SoftAgent) -> Info:
        return {"loss": agent.info["critic_loss"], "actor_loss": agent.info["actor_loss"]}

    def behaviour(self, agent: SoftAgent, hparams: Hparams) -> Policy:
        return agent.actor

    def export(self, agent: SoftAgent, discount: Array, temperature: Array) -> Policy:
        actor = agent.actor.replace(explore=False)
        return (
            IqPolicy(actor, agent.critics, discount, temperature) if self.method == "iq" else actor
        )


class ContinuousCloning(Discrete):
    """An actor alone, by the squared error of its central action. A likelihood would be infinite
    for an action on its bound."""

    def create(
        self, key: PRNGKeyArray, hparams: Hparams, encoder: Encoder | ImageEncoder
    ) -> QAgent:
        return QAgent.of(Network.create(key, encoder, self.hidden, 2 * len(self.spec.action_low)))

    def update(
        self, key: PRNGKeyArray, agent: QAgent, batch: Transition, hparams: Hparams
    ) -> QAgent:
        def loss(network: Network) -> Array:
            actor = self._actor(network)
            found = jax.vmap(actor.draw, (None, 0))(0.0, batch.observation)[0]
            return jnp.mean((found - actor.to_unit(batch.action)) ** 2)

        return agent.improve(loss, hparams)

    def export(self, agent: QAgent, discount: Array, temperature: Array) -> Policy:
        return self._actor(agent.network)

    def _actor(self, network: Network) -> Actor:
        low, high = action_bounds(self.spec)
        return Actor(network, low, high)
