"""Training an ensemble by the multi-step loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray

from fmrl_jax.backend.batching import map_members
from fmrl_jax.backend.columns import Precision
from fmrl_jax.data.windows import Steps, Window
from fmrl_jax.dynamics.calibration import Calibration
from fmrl_jax.dynamics.coordinates import Coordinates
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.loss import gaussian_nll, horizon_weights, multistep_loss, squared_error
from fmrl_jax.dynamics.network import Architecture, Member, Prediction
from fmrl_jax.dynamics.training_data import TrainingData
from fmrl_jax.interfaces import Hparams, Info

DEFAULTS = {"beta": 1.0, "learning_rate": 1e-2, "weight_decay": 1e-2}
WARM_UP = 0.3
BOOTSTRAP_BLOCKS = 1024
"""Members resample blocks of time: neighbouring windows overlap, so single ones differ little."""
SHORT_CONTEXT_SHARE = 0.125
"""The share of training windows whose context is cut short, so that any length works later."""
LONGEST_UNROLLED = 10
"""Up to this many steps, unrolling saves more in copies than it costs in compiling."""


class MemberState(struct.PyTreeNode):
    key: PRNGKeyArray
    count: Int[Array, ""]
    blocks: Int[Array, " blocks"]
    params: Any
    optimiser: optax.OptState
    best_params: Any
    best_error: Array
    stale: Int[Array, ""]
    """How many validations have passed since the best one."""
    objective: Any = None
    """What an objective learns beside the weights."""


class EnsembleState(struct.PyTreeNode):
    coordinates: Any
    members: Any
    """A ``MemberState`` with the members first."""


@dataclass(frozen=True, kw_only=True)
class EnsembleLearner:
    """The ``Learner`` of an ``Ensemble``, on ``TrainingData``.

    Its hparams, all optional, are ``learning_rate``, ``weight_decay``, ``beta`` or free
    ``weights``, and ``decay_steps``. Given the last, the learning rate falls over that many steps,
    and the loss reaches its full horizon only after 30% of them.
    """

    members: int = 4
    hidden: tuple[int, ...] = (64, 64)
    activation: Literal["silu", "gated"] = "silu"
    """Gated networks extrapolate better, and train badly on long rollouts."""
    history: int = 1
    loss_horizon: int = 1
    loss: Literal["mse", "nll"] = "mse"
    rollout: Literal["mean", "sampled"] = "mean"
    batch_size: int = 32
    precision: Precision = "float32"
    """Of the factors in training's matrix products. All else stays float32."""
    patience: int = 10
    """A member stops after this many validations without a new best."""

    @property
    def member_axes(self) -> EnsembleState:
        return EnsembleState(coordinates=None, members=0)

    @property
    def _architecture(self) -> Architecture:
        return Architecture(
            hidden=self.hidden,
            activation=self.activation,
            history=self.history,
            gaussian=self.loss == "nll",
            rollout=self.rollout,
        )

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: TrainingData) -> EnsembleState:
        def one(key: PRNGKeyArray) -> MemberState:
            key, network_key, bootstrap_key = jax.random.split(key, 3)
            params = Member.create(network_key, self._architecture, data.coordinates).params
            blocks = jax.random.uniform(bootstrap_key, (BOOTSTRAP_BLOCKS,)) * BOOTSTRAP_BLOCKS
            return MemberState(
                key=key,
                count=jnp.zeros((), jnp.int32),
                blocks=blocks.astype(jnp.int32),
                params=params,
                optimiser=_optimiser({**DEFAULTS, **hparams}).init(params),
                best_params=params,
                best_error=jnp.full((), jnp.inf, jnp.float32),
                stale=jnp.zeros((), jnp.int32),
            )

        return EnsembleState(data.coordinates, jax.vmap(one)(jax.random.split(key, self.members)))

    def step(
        self, state: EnsembleState, hparams: Hparams, data: TrainingData
    ) -> tuple[EnsembleState, Info]:
        hparams = {**DEFAULTS, **hparams}

        def one(member: MemberState) -> tuple[MemberState, Info]:
            def on_batch(params: Any, *gaussian: Any, stream: int = 0) -> Array:
                key = jax.random.fold_in(member.key, ~np.uint32(stream)) if stream else member.key
                batch_key, noise_key = (
                    jax.random.fold_in(key, 2 * member.count + i) for i in (0, 1)
                )
                windows = self._sample(batch_key, member.blocks, data.train)
                weights = self._weights(hparams, member.count)
                shared = params, noise_key, state.coordinates, windows, weights
                return self._loss(*shared, *gaussian)

            info, gradients, objective = self.gradient(member, hparams, on_batch)
            updates, optimiser = _optimiser(hparams).update(
                gradients, member.optimiser, member.params
            )
            params = optax.apply_updates(member.params, updates)
            member = member.replace(count=member.count + 1, params=params, optimiser=optimiser)
            return member.replace(objective=objective), info

        if self.loss_horizon > 1:
            members, info = map_members(one, state.members)
        else:
            members, info = jax.vmap(one)(state.members)
        return state.replace(members=members), info

    def gradient(
        self, member: MemberState, hparams: Hparams, on_batch: Callable[..., Array]
    ) -> tuple[Info, Any, Any]:
        """A member's info, its gradient, and its next ``objective``. Other objectives override it.

        ``on_batch(params, loss, extras)`` has ``loss(error, log_std, extra)`` in place of the
        likelihood, with an extra for each step. A ``stream`` above zero is another batch.
        """
        loss, gradient = jax.value_and_grad(on_batch)(member.params)
        return {"loss": loss}, gradient, None

    def validate(
        self, state: EnsembleState, hparams: Hparams, data: TrainingData
    ) -> tuple[EnsembleState, Info]:
        """Keep each member's best weights so far, by its error over the validation horizon."""
        coordinates = state.coordinates

        def error_of(params: Any, key: PRNGKeyArray, window: Window) -> Array:
            member = Member(self._architecture, coordinates, params, noisy=False)
            past, horizon = len(window.context) - 1, len(window.targets)
            total, _ = multistep_loss(
                member.step,
                key,
                member.start(key, window.context, window.actions),
                None if window.actions is None else window.actions[past:],
                window.targets,
                jnp.full(horizon, 1 / horizon),
                loss=lambda mean, target: jnp.mean(coordinates.difference(mean, target) ** 2),
            )
            return total

        def one(member: MemberState) -> tuple[MemberState, Info]:
            errors = jax.vmap(error_of, (None, None, 0))(member.params, member.key, data.validation)
            error = errors.mean()
            # A stopped member stays stopped, however long its neighbours keep the program going.
            better = (error < member.best_error) & (member.stale < self.patience)
            member = member.replace(
                best_params=optax.tree.where(better, member.params, member.best_params),
                best_error=jnp.where(better, error, member.best_error),
                stale=jnp.where(better, 0, member.stale + 1),
            )
            return member, {"validation_mse": error, "stopped": member.stale >= self.patience}

        members, info = jax.vmap(one)(state.members)
        return state.replace(members=members), info

    def export(self, state: EnsembleState) -> Ensemble:
        """The members at their best validation, or as they are if there was none."""
        members = state.members
        xp = members.best_error.__array_namespace__()
        params = jax.tree.map(
            lambda best, last: xp.where(xp.isfinite(members.best_error), best.T, last.T).T,
            members.best_params,
            members.params,
        )
        calibration = Calibration.neutral(1, len(state.coordinates.schema.observations))
        return Ensemble(state.coordinates, calibration, self._architecture, params)

    def _weights(self, hparams: Hparams, count: Array) -> Array:
        weights = hparams.get("weights")
        if weights is None:
            weights = horizon_weights(hparams["beta"], self.loss_horizon)
        if "decay_steps" not in hparams:
            return weights
        # An untrained model's long rollouts explode, and training may never recover from them.
        reach = self.loss_horizon * (count + 1) / (WARM_UP * hparams["decay_steps"])
        return weights * (jnp.arange(self.loss_horizon) < reach)

    def _sample(self, key: PRNGKeyArray, blocks: Array, steps: Steps) -> Window:
        block, place, shorten, length = jax.random.uniform(key, (4, self.batch_size))
        share = (blocks[(block * len(blocks)).astype(int)] + place) / len(blocks)
        count = len(steps.first) if steps.count is None else steps.count
        starts = jnp.minimum((share * count).astype(int), count - 1)
        windows = steps.window(starts, self.history, self.loss_horizon)
        # Log-uniform, because the shortest contexts differ the most from a whole one.
        rows = jnp.where(shorten < SHORT_CONTEXT_SHARE, self.history**length, self.history)
        kept = jnp.arange(self.history, 0, -1) <= rows[:, None]
        return windows.replace(context_mask=windows.context_mask & kept)

    def _loss(
        self,
        params: Any,
        key: PRNGKeyArray,
        coordinates: Coordinates,
        windows: Window,
        weights: Array,
        gaussian: Callable[[Array, Array, Any], Array] | None = None,
        extras: Any = None,
    ) -> Array:
        member = Member(self._architecture, coordinates, params, precision=self.precision)
        size, horizon = member.size, self.loss_horizon
        # Errors count against how far each dimension can move within the loss's horizon.
        unit = jnp.clip(coordinates.step_scale * horizon, 1e-6, 1.0)
        if coordinates.rewards is not None:
            unit = jnp.append(unit, 1.0)

        def step(key: PRNGKeyArray, states: Array, actions: Array) -> tuple[Array, Prediction]:
            states, prediction = member.advance(states, actions)
            if self.loss == "nll" and self.rollout == "sampled":
                states, _ = member.draw(key, states, prediction)
            return states, prediction

        def loss(prediction: Prediction, target: tuple[Array, Array, Any]) -> Array:
            truth, real, extra = target
            error, log_std, zeros = (
                prediction.mean - truth,
                prediction.log_std,
                jnp.zeros_like(truth),
            )
            if coordinates.schema.angles:
                error = error.at[:size].set(coordinates.difference(error[:size].T, 0).T)
            if log_std is None:
                losses = jax.vmap(squared_error, 1)(error * (1 / unit)[:, None], zeros)
            elif gaussian is None:
                losses = jax.vmap(gaussian_nll, 1)((error, log_std), zeros)
            else:
                losses = jax.vmap(gaussian, (1, 1, None))(error, log_std, extra)
            return jnp.where(real, losses, 0).mean()

        states = member.estimate(windows.context, windows.actions, windows.context_mask)
        applied = None if windows.actions is None else windows.actions[:, self.history - 1 :]
        actions, truths = coordinates.action_features(applied, windows.mask.shape), windows.targets
        if windows.rewards is not None:
            truths = jnp.dstack([truths, windows.rewards])
        # The whole batch rolls out as columns: see ``nets.columns``.
        actions, truths, real = (jnp.moveaxis(x, 0, -1) for x in (actions, truths, windows.mask))
        rollout = step, key, states, actions, (truths, real, extras), weights
        return multistep_loss(*rollout, loss=loss, unroll=horizon <= LONGEST_UNROLLED)[0]


def _optimiser(hparams: Hparams) -> optax.GradientTransformation:
    def rate(count: Any) -> Array:
        if "decay_steps" not in hparams:
            return hparams["learning_rate"]
        # Up for 3% of training, level until 30%, then down.
        progress = (count + 1) / hparams["decay_steps"]
        share = jnp.minimum(progress / 0.03, (1 - progress) / (1 - WARM_UP))
        return hparams["learning_rate"] * jnp.clip(share, 0.01, 1)

    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(rate, b2=0.99, weight_decay=hparams["weight_decay"]),
    )
