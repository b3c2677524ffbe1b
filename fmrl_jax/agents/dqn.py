"""Double DQN (van Hasselt et al. 2016), for discrete actions."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.networks import Encoder, Network
from fmrl_jax.agents.online import OnlineLearner, OnlineState
from fmrl_jax.agents.policies import QPolicy
from fmrl_jax.agents.sac import updates_due
from fmrl_jax.data.replay import Replay
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Hparams, Info, Policy, Transition

DEFAULTS = {"learning_rate": 1e-3, "discount": 0.99, "target_rate": 0.02, "epsilon": 0.05}
EXPLORING = 0.2
"""The share of training over which the random actions become rare."""


class QAgent(struct.PyTreeNode):
    network: Network
    target: Any
    optimiser: optax.OptState
    progress: Array
    loss: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class DqnLearner(OnlineLearner):
    """The ``Learner`` of a ``QPolicy``.

    Its hparams, all optional, are ``learning_rate``, ``discount``, ``target_rate``, ``epsilon`` and
    ``decay_steps``. Given the last, the learning rate falls over that many steps, and the share of
    random actions falls from one to ``epsilon`` over the first fifth of them.
    """

    hidden: tuple[int, ...] = (64, 64)
    layer_norm: bool = True
    batch_size: int = 128
    updates: float = 1.0
    """Updates for each transition."""
    update_every: int = 1

    def export(self, state: OnlineState) -> QPolicy:
        return QPolicy(state.agent.network)

    def _new_agent(self, key: PRNGKeyArray, hparams: Hparams, replay: Replay) -> QAgent:
        spec = self.spec
        if spec.num_actions is None:
            raise InputError("DQN needs discrete actions. Use SAC for continuous ones.")
        encoder = Encoder.create(spec.observation_names, spec.angles)
        network = Network.create(
            key, encoder, self.hidden, spec.num_actions, layer_norm=self.layer_norm
        )
        zero = jnp.zeros(())
        return QAgent(network, network.params, optax.adam(0.0).init(network.params), zero, zero)

    def _behaviour(self, agent: QAgent, hparams: Hparams) -> Policy:
        epsilon = {**DEFAULTS, **hparams}["epsilon"]
        if "decay_steps" in hparams:
            epsilon = jnp.maximum(epsilon, 1 - agent.progress / EXPLORING)
        return QPolicy(agent.network, epsilon)

    def _learn(
        self, key: PRNGKeyArray, agent: QAgent, hparams: Hparams, replay: Replay, since: Array
    ) -> tuple[QAgent, Info]:
        hparams = {**DEFAULTS, **hparams}
        if "decay_steps" in hparams:
            agent = agent.replace(progress=replay.written / hparams["decay_steps"])

        def update(index: Array, agent: QAgent) -> QAgent:
            batch = replay.sample(jax.random.fold_in(key, index), self.batch_size)
            return _update(agent, batch, hparams)

        count = updates_due(since, self.update_every, self.updates * self.num_envs)
        agent = jax.lax.fori_loop(0, count, update, agent)
        return agent, {"loss": agent.loss}


def _update(agent: QAgent, batch: Transition, hparams: Hparams) -> QAgent:
    def error(params: Any, step: Transition) -> Array:
        # One network picks the next action and the other values it, so their errors do not add up.
        best = agent.network(step.next_observation).argmax()
        future = agent.network.replace(params=agent.target)(step.next_observation)[best]
        target = step.reward + hparams["discount"] * jnp.where(step.terminated, 0, future)
        values = agent.network.replace(params=params)(step.observation)
        return (values @ jax.nn.one_hot(step.action[0], len(values)) - target) ** 2

    loss, gradients = jax.value_and_grad(
        lambda params: jax.vmap(error, (None, 0))(params, batch).mean()
    )(agent.network.params)
    adam = optax.adam(hparams["learning_rate"] * jnp.maximum(1 - agent.progress, 0.01))
    changes, optimiser = adam.update(gradients, agent.optimiser)
    params = optax.apply_updates(agent.network.params, changes)
    return agent.replace(
        network=agent.network.replace(params=params),
        target=optax.incremental_update(params, agent.target, hparams["target_rate"]),
        optimiser=optimiser,
        loss=loss,
    )
