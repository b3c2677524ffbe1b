"""One update of soft actor-critic (Haarnoja et al. 2018), wherever its batch came from."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.moments import Moments
from fmrl_jax.agents.networks import Encoder, ImageEncoder, Network
from fmrl_jax.agents.policies import Actor
from fmrl_jax.backend.batching import in_turns, map_twins
from fmrl_jax.interfaces import Hparams, Info, Params, Transition
from fmrl_jax.pytrees import Node

DEFAULTS = {"learning_rate": 1e-3, "discount": 0.99, "target_rate": 0.005, "temperature": 1.0}
HPARAM_NAMES = (*DEFAULTS, "actor_learning_rate")


class SoftAgent(Node):
    """SAC's actor, its two critics and its temperature, with their optimisers."""

    actor: Actor
    critics: tuple[Network, ...]
    targets: Params
    """The slow copy of the critics' weights."""
    log_temperature: Array
    actor_optimiser: optax.OptState
    critic_optimiser: optax.OptState
    info: Info
    """The losses and the temperature of the latest update."""
    observations: Moments | None = None
    """With residual critics, what all the networks standardise their observations by."""

    @classmethod
    def create(
        cls,
        key: PRNGKeyArray,
        hparams: Hparams,
        encoder: Encoder | ImageEncoder,
        bounds: tuple[Sequence[float] | Array, Sequence[float] | Array],
        hidden: tuple[int, ...],
        layer_norm: bool,
        residual: bool = False,
    ) -> "SoftAgent":
        keys, (low, high) = jax.random.split(key, 3), (jnp.asarray(x, float) for x in bounds)
        actor = Actor(Network.create(keys[0], encoder, hidden, 2 * len(low)), low, high, True)
        kind = {"layer_norm": layer_norm, "residual": residual}
        critics = tuple(
            Network.create(key, encoder, hidden, 1, actions=len(low), **kind)
            for key in (keys[1], keys[2])
        )
        weights, adam = tuple(critic.params for critic in critics), optax.adam(0.0)
        temperature = jnp.asarray({**DEFAULTS, **hparams}["temperature"], float)
        zero = jnp.zeros(())
        return cls(
            actor=actor,
            critics=critics,
            targets=weights,
            log_temperature=jnp.log(temperature),
            actor_optimiser=adam.init((actor.network.params, temperature)),
            critic_optimiser=adam.init(weights),
            info={"actor_loss": zero, "critic_loss": zero, "temperature": temperature},
            observations=Moments.blank(*encoder.shape) if residual else None,
        )

    def starting_from(self, trained: Actor) -> "SoftAgent":
        """The new agent with this actor's network. It was created with that network's encoder."""
        network, encoder = trained.network, trained.network.encoder
        assert isinstance(encoder, Encoder)
        return self.replace(
            actor=self.actor.replace(network=network),
            actor_optimiser=optax.adam(0.0).init((network.params, self.log_temperature)),
            observations=None if self.observations is None else Moments.fixed(encoder),
        )

    def observe(self, observations: Array) -> "SoftAgent":
        """The agent that also standardises by these observations ``[rows, obs]``, if by any."""
        if self.observations is None or not isinstance(old := self.actor.network.encoder, Encoder):
            return self
        seen = self.observations.add(observations)
        encoder = seen.standardising(old)
        actor = self.actor.replace(network=self.actor.network.replace(encoder=encoder))
        critics = tuple(critic.replace(encoder=encoder) for critic in self.critics)
        return self.replace(actor=actor, critics=critics, observations=seen)

    def update(
        self, key: PRNGKeyArray, batch: Transition, hparams: Hparams, cloning: Array | None = None
    ) -> "SoftAgent":
        """A step of the critics, and then of the actor and the temperature.

        ``cloning`` weighs the actor's squared distance from the batch's actions against the size
        of the values (Fujimoto and Gu 2021).
        """
        hparams = {**DEFAULTS, **hparams}
        next_noise, noise = jax.random.normal(key, (2, *batch.action.shape))

        def critic_loss(weights: Params) -> Array:
            future = self.soft_values(self.targets, next_noise, batch.next_observation).min(axis=0)
            # A time limit is no part of the task, so only a termination stops the sum.
            target = batch.reward + hparams["discount"] * jnp.where(batch.terminated, 0, future)
            found = self.values(weights, batch.observation, self.actor.to_unit(batch.action))
            return jnp.mean((found - target) ** 2)

        anchor = None if cloning is None else (cloning, self.actor.to_unit(batch.action))
        return self.improve(critic_loss, noise, batch.observation, hparams, anchor=anchor)

    def values(self, weights: Params, observations: Array, actions: Array) -> Array:
        """The critics' values ``[critics, batch]`` under these weights, for actions in ±1."""
        pairs = zip(self.critics, weights, strict=True)
        networks = [critic.replace(params=params) for critic, params in pairs]
        return map_twins(lambda one: jax.vmap(one)(observations, actions)[:, 0], networks)

    def soft_values(self, weights: Params, noise: Array, observations: Array) -> Array:
        """The values of actions that the actor draws, plus the bonus for their entropy."""
        actions, log_density = jax.vmap(self.actor.draw)(noise, observations)
        bonus = jnp.exp(self.log_temperature) * log_density
        return self.values(weights, observations, actions) - bonus

    def improve(
        self,
        critic_loss: Callable[[Params], Array],
        noise: Array,
        observations: Array,
        hparams: Hparams,
        *,
        learn_temperature: bool = True,
        anchor: tuple[Array, Array] | None = None,
    ) -> "SoftAgent":
        """A step of the critics down any loss of their weights, and then one of the actor."""
        adam, temperature = optax.adam(hparams["learning_rate"]), jnp.exp(self.log_temperature)
        weights: Params = tuple(critic.params for critic in self.critics)
        floats = len(observations) * max(self.critics[0].hidden, default=1)
        error, gradients = in_turns(lambda: jax.value_and_grad(critic_loss)(weights), floats)
        changes, critic_optimiser = adam.update(gradients, self.critic_optimiser)
        weights = optax.apply_updates(weights, changes)

        def actor_loss(trained: Params) -> tuple[Array, Array]:
            actor = self._actor_with(trained[0])
            actions, log_density = jax.vmap(actor.draw)(noise, observations)
            value = self.values(weights, observations, actions).min(axis=0)
            loss = jnp.mean(temperature * log_density - value)
            if anchor is not None:
                size = jax.lax.stop_gradient(jnp.abs(value).mean())
                loss += anchor[0] * size * jnp.mean((actions - anchor[1]) ** 2)
            # The temperature falls while the entropy is above minus one for each action.
            surplus = jax.lax.stop_gradient(actions.shape[1] - log_density.mean())
            return loss + learn_temperature * trained[1] * surplus, loss

        trained: Params = self.actor.network.params, self.log_temperature
        gradients, loss = in_turns(lambda: jax.grad(actor_loss, has_aux=True)(trained), floats)
        adam = optax.adam(hparams.get("actor_learning_rate", hparams["learning_rate"]))
        changes, actor_optimiser = adam.update(gradients, self.actor_optimiser)
        trained = optax.apply_updates(trained, changes)
        return self.replace(
            actor=self._actor_with(trained[0]),
            critics=tuple(c.replace(params=w) for c, w in zip(self.critics, weights, strict=True)),
            targets=optax.incremental_update(weights, self.targets, hparams["target_rate"]),
            log_temperature=trained[1],
            actor_optimiser=actor_optimiser,
            critic_optimiser=critic_optimiser,
            info={"actor_loss": loss, "critic_loss": error, "temperature": temperature},
        )

    def _actor_with(self, params: Params) -> Actor:
        return self.actor.replace(network=self.actor.network.replace(params=params))
