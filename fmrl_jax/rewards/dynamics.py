"""Gaussian dynamics models trained by policy gradient (Benechehab 2026, section 6.5.3)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.dynamics.learner import EnsembleLearner, EnsembleState, MemberState
from fmrl_jax.dynamics.training_data import TrainingData
from fmrl_jax.interfaces import Hparams, Info
from fmrl_jax.nets.distributions import Gaussian
from fmrl_jax.rewards.models import QuadraticReward
from fmrl_jax.rewards.objectives import exact_loss
from fmrl_jax.rewards.outer_step import RewardState, is_due

MEMORY = 0.99
"""The share of the heuristic's variances that each step keeps."""


@dataclass(frozen=True, kw_only=True)
class RewardEnsembleLearner(EnsembleLearner):
    """Each member has a diagonal reward for each step of the loss, on errors in standard units.

    It is the identity; or λ/2 over the running variance of the member's own errors; or it
    follows the hypergradient of the likelihood. ``entropy`` is a further hparam.
    """

    loss: Literal["mse", "nll"] = "nll"
    method: Literal["identity", "heuristic", "implicit"] = "heuristic"

    hparam_names = (*EnsembleLearner.hparam_names, "entropy")

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: TrainingData) -> EnsembleState:
        state = super().init(key, hparams, data)
        # The other two start as if an untrained member's error were one usual step.
        steps = jnp.maximum(data.coordinates.step_scale, 1e-6)
        steps = steps if data.coordinates.rewards is None else jnp.append(steps, 1.0)
        log_scale = -jnp.log(steps) * (self.method != "identity")
        shape = self.members, self.loss_horizon, len(steps)
        rewards = QuadraticReward(len(steps), jnp.broadcast_to(log_scale, shape))
        return state.replace(
            members=state.members.replace(objective=jax.vmap(RewardState.of)(rewards))
        )

    def gradient(
        self, member: MemberState, hparams: Hparams, on_batch: Callable[..., Array]
    ) -> tuple[Info, Any, Any]:
        entropy, outer = hparams.get("entropy", 1.0), member.objective

        def loss(error: Array, log_std: Array, extra: tuple[QuadraticReward, Array]) -> Array:
            reward, probe = extra
            value = exact_loss(Gaussian(error, log_std), reward, 0 * error, entropy) / len(error)
            # The probe is zero. Its gradient is the weighted sum of squared errors, and of weights.
            return value + probe @ jax.lax.stop_gradient(jnp.append(error**2, 1.0))

        def objective(params: Any, reward: QuadraticReward, probe: Array, stream: int = 0) -> Array:
            return on_batch(params, loss, (reward, probe), stream=stream)

        probe = jnp.zeros((self.loss_horizon, outer.reward.size + 1))
        value, (gradient, sums) = jax.value_and_grad(objective, (0, 2))(
            member.params, outer.reward, probe
        )
        if self.method == "heuristic":
            known = entropy / 2 * jnp.exp(-2 * outer.reward.log_scale)
            squares = jnp.where(sums[:, -1:] > 0, sums[:, :-1] / sums[:, -1:], known)
            log_scale = jnp.log(entropy / 2 / (MEMORY * known + (1 - MEMORY) * squares + 1e-12)) / 2
            outer = replace(outer, reward=replace(outer.reward, log_scale=log_scale))
        if self.method == "implicit":
            outer = outer.follow(
                lambda params, reward, _: objective(params, reward, probe, stream=1),
                lambda params, *_: on_batch(params, stream=2),
                member.params,
                member.optimiser,
                is_due(member.count),
                member.count / hparams.get("decay_steps", jnp.inf),
            )
            return {"loss": value, "linear_residual": outer.linear_residual}, gradient, outer
        return {"loss": value}, gradient, outer
