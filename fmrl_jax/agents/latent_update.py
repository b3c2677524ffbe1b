"""One update of TD-MPC2's networks, on windows of the replay buffer."""

from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.agents.advantages import advantages
from fmrl_jax.agents.latent_model import LatentModel
from fmrl_jax.agents.moments import Moments
from fmrl_jax.agents.squashing import to_unit
from fmrl_jax.data.windows import Past, remember
from fmrl_jax.dynamics.loss import horizon_weights, multistep_loss
from fmrl_jax.interfaces import Hparams, Info, Params, Transition
from fmrl_jax.nets.two_hot import cross_entropy
from fmrl_jax.pytrees import Node

DEFAULTS = {
    "learning_rate": 1e-3,
    "discount": 0.99,
    "target_rate": 0.05,
    "beta": 0.5,
    "td_lambda": 0.8,
    "penalty": 0.0,
}
CONSISTENCY, PREDICTION, ENTROPY = 20.0, 0.1, 1e-4
"""The paper's weights of the latent error, of the reward's and the values', and of the entropy."""
ENCODER_RATE = 0.3
"""The encoder learns at this share of the rate, since it makes the targets."""


class _Targets(NamedTuple):
    latent: Array
    reward: Array
    value: Array
    terminated: Array


class LatentAgent(Node):
    """The model with its target critics and its optimiser."""

    model: LatentModel
    targets: Params
    optimiser: optax.OptState
    observations: Moments
    value_range: Array
    """The running spread of the values, so that the entropy weighs the same in any units."""
    discount: Array
    penalty: Array
    info: Info

    @classmethod
    def of(cls, model: LatentModel, hparams: Hparams) -> "LatentAgent":
        discount, penalty = (
            jnp.asarray({**DEFAULTS, **hparams}[x], float) for x in ("discount", "penalty")
        )
        info = dict.fromkeys(("model_loss", "actor_loss"), jnp.zeros(()))
        state, seen = optax.adam(0.0).init(model.params), Moments.blank(*model.scaling.shape)
        return cls(
            model, model.params["critics"], state, seen, jnp.ones(()), discount, penalty, info
        )

    def observe(self, observations: Array) -> "LatentAgent":
        """The agent that also standardises by these observations, ``[rows, obs]``."""
        seen = self.observations.add(observations)
        model = self.model.replace(scaling=seen.standardising(self.model.scaling))
        return self.replace(model=model, observations=seen)

    def update(
        self, key: PRNGKeyArray, past: Past | None, steps: Transition, real: Array, hparams: Hparams
    ) -> "LatentAgent":
        """One step of all the networks, on what ``Replay.sample_windows`` gives."""
        hparams, model, keys = {**DEFAULTS, **hparams}, self.model, jax.random.split(key, 3)
        weights = horizon_weights(hparams["beta"], real.shape[1])
        first, following = jax.vmap(partial(_features, model))(past, steps)
        noise = jax.random.normal(keys[0], (2, *steps.action.shape))
        slow = model.with_params(critics=self.targets).two_critics(keys[1])

        def ahead(features: Array, noise: Array) -> tuple[Array, Array]:
            latent = model.encode(features)
            return latent, slow.values(latent, model.draw(noise, latent)[0]).min()

        latents, futures = jax.vmap(jax.vmap(ahead))(following, noise[0])
        values = jax.vmap(partial(_returns, hparams["discount"], hparams["td_lambda"]))(
            steps, futures, real
        )
        targets = _Targets(latents, steps.reward, values, steps.terminated)
        windows = first, to_unit(steps.action, model.low, model.high), targets, real

        def loss(params: Params) -> tuple[Array, tuple[Info, Array]]:
            trained, count = model.replace(params=params), len(params["dynamics"])
            errors = [
                jax.vmap(partial(_model_loss, trained, member, weights))(
                    *jax.tree.map(itemgetter(slice(index, None, count)), windows)
                ).mean()
                for index, member in enumerate(params["dynamics"])
            ]
            # The prior learns against the critics as they were, and sends them no gradient.
            actor = model.two_critics(keys[2]).with_params(prior=params["prior"])
            prior_loss = jax.vmap(partial(_prior_loss, actor, self.value_range))
            costs, found = prior_loss(targets.latent[:, 0], noise[1, :, 0])
            info = {"model_loss": jnp.stack(errors).mean(), "actor_loss": costs.mean()}
            return info["model_loss"] + info["actor_loss"], (info, found)

        gradients, (info, found) = jax.grad(loss, has_aux=True)(model.params)
        changes, optimiser = optax.adam(hparams["learning_rate"]).update(gradients, self.optimiser)
        changes["encoder"] = optax.tree.scale(ENCODER_RATE, changes["encoder"])
        params, rate = optax.apply_updates(model.params, changes), hparams["target_rate"]
        # From the 5th to the 95th percentile, if the values were Gaussian.
        spread = jnp.maximum(3.3 * found.std(), 1)
        return self.replace(
            model=model.replace(params=params),
            targets=optax.incremental_update(params["critics"], self.targets, rate),
            optimiser=optimiser,
            value_range=self.value_range + rate * (spread - self.value_range),
            info=info,
        )


def _features(model: LatentModel, past: Past | None, steps: Transition) -> tuple[Array, Array]:
    """The encoder's input at the start of one window, and after each of its steps."""

    def advance(past: Past | None, step: Transition) -> tuple[Past | None, Array]:
        past = remember(past, step.observation, step.action)
        return past, model.features(past, step.next_observation)

    return model.features(past, steps.observation[0]), jax.lax.scan(
        advance, past, steps, unroll=True
    )[1]


def _returns(
    discount: Array, td_lambda: Array, steps: Transition, futures: Array, real: Array
) -> Array:
    """The λ-return of each step of one window, given the value after each."""
    # It is the advantage over a value of zero, where the next return takes a share of the future.
    shares = td_lambda * jnp.append(real[1:], False)
    rest = (1 - shares) * futures
    return advantages(steps, jnp.zeros_like(rest), rest, discount, shares, unroll=True)


def _model_loss(
    model: LatentModel,
    dynamics: Params,
    weights: Array,
    features: Array,
    actions: Array,
    targets: _Targets,
    real: Array,
) -> Array:
    """The multi-step loss of one member on one window."""

    def step(key: PRNGKeyArray, latent: Array, action: Array) -> tuple[Array, tuple[Array, ...]]:
        following = model.step(dynamics, latent, action)
        return following, (latent, action, following)

    def loss(predicted: tuple[Array, ...], target: _Targets) -> Array:
        latent, action, following = predicted
        reward, ends = model.outcome(latent, action)
        error = cross_entropy(reward, target.reward)
        error += model.map_critics(
            partial(cross_entropy, value=target.value), latent, action
        ).mean()
        if model.terminates:
            error += optax.sigmoid_binary_cross_entropy(ends, target.terminated)
        return CONSISTENCY * jnp.mean((following - target.latent) ** 2) + PREDICTION * error

    start, key = model.encode(features), jax.random.key(0)
    return multistep_loss(
        step, key, start, actions, targets, weights, loss=loss, mask=real, unroll=4
    )[0]


def _prior_loss(
    model: LatentModel, value_range: Array, latent: Array, noise: Array
) -> tuple[Array, Array]:
    """The loss in one state, and the value of the prior's action there."""
    action, log_density = model.draw(noise, latent)
    value = model.values(latent, action).mean()
    return ENTROPY * len(noise) * log_density - value / value_range, value
