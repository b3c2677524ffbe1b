"""Double DQN (van Hasselt et al. 2016), for discrete actions."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from fmrl_jax.agents.networks import Network, encoder_for
from fmrl_jax.agents.online import OnlineLearner, OnlineState
from fmrl_jax.agents.policies import QPolicy
from fmrl_jax.agents.recipe import OnlineRecipe, agent_defaults, agent_floats, agent_sizes
from fmrl_jax.agents.schedules import Count, is_steady, make_updates, updates_due
from fmrl_jax.agents.settings import AugmentationSettings, DqnSettings
from fmrl_jax.agents.starts import required_policy
from fmrl_jax.data.replay import Replay
from fmrl_jax.envs.spec import EnvSpec, one_choice, spec_of
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Env, Hparams, Info, Params, Policy, Transition
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.frequencies import Augmentation

DEFAULTS = {"learning_rate": 1e-3, "discount": 0.99, "target_rate": 0.02, "epsilon": 0.05}
EXPLORING = 0.2
"""The share of training over which the random actions become rare."""
IMAGE_STEPS = 500_000
Augment = Callable[[PRNGKeyArray, Array], Array]
"""A random change of one observation."""


class QAgent(Node):
    """A network with its target copy and its optimiser."""

    network: Network
    target: Params
    optimiser: optax.OptState
    progress: Array
    """The share of training that is done."""
    loss: Array

    @classmethod
    def of(cls, network: Network) -> "QAgent":
        zero = jnp.zeros(())
        return cls(network, network.params, optax.adam(0.0).init(network.params), zero, zero)

    def improve(self, loss_of: Callable[[Network], Array], hparams: Hparams) -> "QAgent":
        """One step down a loss, at a rate that falls with the progress."""
        loss, gradients = jax.value_and_grad(
            lambda params: loss_of(self.network.replace(params=params))
        )(self.network.params)
        adam = optax.adam(hparams["learning_rate"] * jnp.maximum(1 - self.progress, 0.01))
        changes, optimiser = adam.update(gradients, self.optimiser)
        params = optax.apply_updates(self.network.params, changes)
        return self.replace(
            network=self.network.replace(params=params),
            target=optax.incremental_update(params, self.target, hparams["target_rate"]),
            optimiser=optimiser,
            loss=loss,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class DqnLearner(OnlineLearner):
    """The ``Learner`` of a ``QPolicy``.

    Its hparams, all optional, are ``learning_rate``, ``discount``, ``target_rate``, ``epsilon`` and
    ``decay_steps``. Given the last, the learning rate falls over that many steps, and the share of
    random actions falls from one to ``epsilon`` over the first fifth of them.
    """

    hidden: tuple[int, ...] = (64, 64)
    """The sizes of the hidden layers, which for images follow the convolutions."""
    layer_norm: bool = True
    """Normalise those layers."""
    batch_size: int = 128
    """Transitions in each update."""
    updates: float = 1.0
    """Updates for each transition."""
    update_every: int = 1
    """The updates of this many steps are made together."""
    transform: Augment | None = None
    """``transform(key, observation)`` changes each observation that is drawn from the buffer, as
    ``harmonic_transform`` does."""

    hparam_names = (*DEFAULTS, "decay_steps")

    def export(self, state: OnlineState) -> QPolicy:
        return QPolicy(state.agent.network)

    def _new_agent(
        self, key: PRNGKeyArray, hparams: Hparams, data: PyTree, replay: Replay
    ) -> QAgent:
        spec = self.spec
        if spec.num_actions is None:
            raise InputError("DQN needs discrete actions. Use SAC for continuous ones.")
        if isinstance(self.start, QPolicy):
            return QAgent.of(self.start.network)
        sizes = encoder_for(spec), self.hidden, one_choice(spec, "DQN")
        return QAgent.of(Network.create(key, *sizes, layer_norm=self.layer_norm))

    def _behaviour(self, agent: QAgent, hparams: Hparams) -> Policy:
        epsilon = {**DEFAULTS, **hparams}["epsilon"]
        if "decay_steps" in hparams and self.start is None:
            epsilon = jnp.maximum(epsilon, 1 - agent.progress / EXPLORING)
        return QPolicy(agent.network, epsilon)

    def _learn(
        self,
        key: PRNGKeyArray,
        agent: QAgent,
        hparams: Hparams,
        data: PyTree,
        replay: Replay,
        since: Count,
    ) -> tuple[QAgent, Info]:
        hparams = {**DEFAULTS, **hparams}
        if "decay_steps" in hparams:
            agent = agent.replace(progress=replay.written / hparams["decay_steps"])

        def update(index: Array, agent: QAgent) -> QAgent:
            batch = replay.sample(draw_key := jax.random.fold_in(key, index), self.batch_size)
            batch = augmented(jax.random.fold_in(draw_key, 2**31 - 1), batch, self.transform)
            if traits_of(self.env).clip_rewards:
                batch = batch.replace(reward=jnp.clip(batch.reward, -1, 1))
            return _update(agent, batch, hparams)

        agent = make_updates(update, agent, since, self.update_every, self.updates * self.num_envs)
        return agent, {"loss": agent.loss}

    def _work(self, since: int) -> Hashable | None:
        rhythm = self.update_every, self.updates * self.num_envs
        return None if is_steady(*rhythm) else updates_due(since, *rhythm)


@dataclass(frozen=True, kw_only=True)
class Dqn(DqnSettings, OnlineRecipe):
    """The recipe of ``dqn``."""

    rate_names = ("learning_rate", "discount", "target_rate", "epsilon")
    discrete_actions = reads_images = decays = scales_envs = True

    def idle_settings(self, spec: EnvSpec) -> Mapping[str, Sequence[str]]:
        return {"the network of `init`": ("hidden", "layer_norm") * (self.init is not None)}

    def default_steps(self, spec: EnvSpec) -> int:
        return IMAGE_STEPS if spec.image_shape else super().default_steps(spec)

    def defaults(self, env: Env) -> dict[str, Any]:
        usual = super().defaults(env) | agent_defaults(spec := spec_of(env))
        if spec.image_shape:
            return usual | {"target_rate": 0.02}
        # With a lower discount, CartPole's policies balance the pole and drift off the track.
        return usual | {"discount": 0.995, "target_rate": 0.05, "learning_rate": 5e-4}

    def learner(self, env: Env) -> DqnLearner:
        sizes = self.online_sizes(env) | agent_sizes(self) | self.pick("updates", "update_every")
        sizes["start"] = required_policy(self.init, QPolicy, spec_of(env), self.name)
        return DqnLearner(env=env, transform=augmentation(self, spec_of(env)), **sizes)

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        return agent_floats(self, spec)


def augmentation(settings: AugmentationSettings, spec: EnvSpec) -> Augmentation | None:
    """The transform of observations that the settings ask for, if any."""
    if settings.mask != "corners" and not settings.harmonic:
        raise InputError("`mask` applies to `harmonic`. Give both, or neither.")
    if (settings.shift or settings.mask != "corners") and not spec.image_shape:
        raise InputError("`shift` and `mask` apply to images, and this task observes a vector.")
    if not (settings.harmonic or settings.shift):
        return None
    return Augmentation(settings.mask if settings.harmonic else None, settings.shift)


def _update(agent: QAgent, batch: Transition, hparams: Hparams) -> QAgent:
    def error(network: Network, step: Transition) -> Array:
        # One network picks the next action and the other values it, so their errors do not add up.
        best = agent.network(step.next_observation).argmax()
        future = agent.network.replace(params=agent.target)(step.next_observation)[best]
        target = step.reward + hparams["discount"] * jnp.where(step.terminated, 0, future)
        return (chosen(network(step.observation), step.action) - target) ** 2

    return agent.improve(lambda x: jax.vmap(error, (None, 0))(x, batch).mean(), hparams)


def chosen(values: Array, action: Array) -> Array:
    """One action's value. It is a product, because the gradient of an index is a slow scatter."""
    return jnp.dot(values, jax.nn.one_hot(action[0], len(values)), precision="highest")


def augmented(key: PRNGKeyArray, batch: Transition, transform: Augment | None) -> Transition:
    """The batch with each of its observations transformed by a draw of its own."""
    if transform is None:
        return batch
    keys, each = jax.random.split(key, (2, len(batch.reward))), jax.vmap(transform)
    return batch.replace(
        observation=each(keys[0], batch.observation),
        next_observation=each(keys[1], batch.next_observation),
    )
