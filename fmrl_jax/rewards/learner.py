"""Training a policy on labelled rows, by likelihood or by policy gradient on a reward."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, Shaped

from fmrl_jax.interfaces import Hparams, Info
from fmrl_jax.pytrees import Node
from fmrl_jax.rewards.bilevel import Objective
from fmrl_jax.rewards.models import EmbeddingReward, OneHot, QuadraticReward
from fmrl_jax.rewards.objectives import Reward, exact_loss, reinforce_loss, reparameterised_loss
from fmrl_jax.rewards.outer_step import RewardState, is_due
from fmrl_jax.rewards.policies import Prediction, RowPolicy
from fmrl_jax.rewards.settings import BATCH_SIZE, Estimator, Form, RewardSettings
from fmrl_jax.runs.protocols import Phase
from fmrl_jax.settings import freeze

Loss: TypeAlias = Literal["nll", "mse", "fixed", "implicit"]
"""Likelihood, squared error, or policy gradient on a reward that is fixed or learned."""
DEFAULTS = RewardSettings().hparams
WARM_UP_STEPS = 20


class Rows(Node):
    """Examples, encoded for a ``RowPolicy``, in NumPy or JAX arrays."""

    inputs: Float[Any, "rows inputs"]
    targets: Shaped[Any, "rows *targets"]
    """``[rows, targets]`` standardised numbers, or ``[rows]`` labels."""

    def draw(self, key: PRNGKeyArray, count: int) -> "Rows":
        chosen = jax.random.randint(key, (count,), 0, len(self.inputs))
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[chosen], self)


class RowData(Node):
    """What a ``RewardLearner`` learns from."""

    train: Rows
    validation: Rows
    classes: int = struct.field(pytree_node=False, default=0)
    """How many there are; none in regression."""
    units: Float[np.ndarray, " size"] | float = 1.0
    """What the reward takes one standard unit of each target to be."""

    @property
    def size(self) -> int:
        return self.classes or self.train.targets.shape[1]


class PolicyState(Node):
    """The policy and its reward, and the pair that has done best on validation rows."""

    key: PRNGKeyArray
    count: Array
    policy: RowPolicy
    optimiser: optax.OptState
    outer: RewardState
    best: tuple[RowPolicy, QuadraticReward]
    best_loss: Array


@dataclass(frozen=True, kw_only=True)
class RewardLearner:
    """The ``Learner`` of a ``RowPolicy``, on ``RowData``. It exports the best that it validated.

    Its hparams, all optional, are ``learning_rate``, ``weight_decay``, ``decay_steps``, ``entropy``
    and ``reward_matrix``, which ``fixed`` keeps and ``implicit`` starts from (the identity).
    """

    method: Loss = "implicit"
    form: Form = "full"
    """The reward's. With a full one, a Gaussian policy is correlated."""
    estimator: Estimator = RewardSettings.estimator
    hidden: tuple[int, ...] = RewardSettings.hidden
    batch_size: int = BATCH_SIZE

    hparam_names: ClassVar[tuple[str, ...]] = (*DEFAULTS, "decay_steps", "reward_matrix")

    def __post_init__(self) -> None:
        freeze(self)

    def init(self, key: PRNGKeyArray, hparams: Hparams, data: RowData) -> PolicyState:
        key, new_key = jax.random.split(key)
        policy = RowPolicy.create(
            new_key,
            data.train.inputs.shape[1],
            data.size,
            self.hidden,
            classifies=bool(data.classes),
            correlated=self.form == "full",
            # Under a quadratic reward the best spread is the same for all rows.
            varying_scale=bool(self.hidden) and self.method == "nll",
        )
        reward = QuadraticReward.of(hparams.get("reward_matrix", jnp.eye(data.size)), self.form)
        optimiser = _optimiser({**DEFAULTS, **hparams}).init(policy)
        count, best_loss = jnp.zeros((), int), jnp.full((), jnp.inf, jnp.float32)
        outer = RewardState.of(reward)
        return PolicyState(key, count, policy, optimiser, outer, (policy, reward), best_loss)

    def step(self, state: PolicyState, hparams: Hparams, data: RowData) -> tuple[PolicyState, Info]:
        return self._step(state, hparams, data, is_due(state.count))

    def phases(self, step: int, data: RowData) -> tuple[Phase, ...]:
        """A step with one of the reward or without, for an accelerator."""
        due = is_due(step)
        return (Phase(due, partial(self._step, due=due)),) if self.method == "implicit" else ()

    def validate(
        self, state: PolicyState, hparams: Hparams, data: RowData
    ) -> tuple[PolicyState, Info]:
        """By the method's own objective, which for ``implicit`` is the outer one."""
        now = state.policy, state.outer.reward
        shared = state.key, *now, data.validation, {**DEFAULTS, **hparams}, data
        nll = self._loss("nll", *shared)
        loss = nll if self.method in ("nll", "implicit") else self._loss(self.method, *shared)
        best, best_loss = optax.tree.where(
            loss < state.best_loss, (now, loss), (state.best, state.best_loss)
        )
        info = {"validation_loss": loss, "validation_nll": nll}
        if self.method == "implicit":
            info["reward_size"] = jnp.trace(state.outer.reward.matrix) / data.size
        return state.replace(best=best, best_loss=best_loss), info

    def export(self, state: PolicyState) -> tuple[RowPolicy, QuadraticReward]:
        """The policy, and the reward that it was trained on."""
        now = state.policy, state.outer.reward
        return optax.tree.where(jnp.isfinite(state.best_loss), state.best, now)

    def _step(
        self, state: PolicyState, hparams: Hparams, data: RowData, due: Array | bool
    ) -> tuple[PolicyState, Info]:
        settings = {**DEFAULTS, **hparams}
        key = jax.random.fold_in(state.key, state.count)

        def on_batch(method: Loss, stream: int, size: int) -> Objective:
            def loss(policy: RowPolicy, reward: QuadraticReward, _: None) -> Array:
                draw_key, sample_key = jax.random.split(jax.random.fold_in(key, stream))
                rows = data.train.draw(draw_key, size)
                return self._loss(method, sample_key, policy, reward, rows, settings, data)

            return loss

        inner = on_batch(self.method, 0, self.batch_size)
        loss, gradient = jax.value_and_grad(inner)(state.policy, state.outer.reward, None)
        updates, optimiser = _optimiser(settings).update(gradient, state.optimiser, state.policy)
        policy = optax.apply_updates(state.policy, updates)
        outer, info = state.outer, {"loss": loss}
        if self.method == "implicit":
            objectives = (
                on_batch("fixed", 1, self.batch_size),
                on_batch("nll", 2, 4 * self.batch_size),
            )
            progress = state.count / settings.get("decay_steps", jnp.inf)
            outer = outer.follow(*objectives, policy, optimiser, due, progress)
            info |= {"linear_residual": outer.linear_residual}
        new = {"count": state.count + 1, "policy": policy, "optimiser": optimiser, "outer": outer}
        return state.replace(**new), info

    def _loss(
        self,
        method: Loss,
        key: PRNGKeyArray,
        policy: RowPolicy,
        quadratic: QuadraticReward,
        rows: Rows,
        settings: Hparams,
        data: RowData,
    ) -> Array:
        scaled = quadratic.in_units(data.units)
        reward = _reward_of_labels(scaled, data.classes) if data.classes else scaled

        def one(key: PRNGKeyArray, found: Prediction, target: Array) -> Array:
            if method == "nll":
                return -found.log_prob(target)
            if method == "mse" and data.classes:
                return jnp.sum((found.probabilities - jax.nn.one_hot(target, data.classes)) ** 2)
            if method == "mse":
                # The likelihood moves only the spread, and adds nothing to the value.
                spread = found.replace(mean=jax.lax.stop_gradient(found.mean)).log_prob(target)
                return jnp.sum((found.mean - target) ** 2) - spread + jax.lax.stop_gradient(spread)
            if self.estimator == "exact":
                return exact_loss(found, reward, target, settings["entropy"])
            sampled = reinforce_loss if self.estimator == "reinforce" else reparameterised_loss
            return sampled(key, found, reward, target, settings["entropy"])

        keys = jax.random.split(key, len(rows.inputs))
        return jax.vmap(one)(keys, policy.of_batch(rows.inputs), rows.targets).mean()


def _reward_of_labels(quadratic: QuadraticReward, classes: int) -> Reward:
    """The reward of one-hot labels, worked out once for every pair of classes."""
    labels, reward = jnp.arange(classes), EmbeddingReward(quadratic, OneHot(classes))
    table = jax.vmap(jax.vmap(reward, (0, None)), (None, 0))(labels, labels)
    return lambda label, target: table[target] @ reward.embed(label)


def _optimiser(settings: Hparams) -> optax.GradientTransformation:
    def rate(count: ArrayLike) -> Array:
        left = 1 - count / settings.get("decay_steps", jnp.inf)
        return settings["learning_rate"] * jnp.clip(
            jnp.minimum((count + 1) / WARM_UP_STEPS, left), 0, 1
        )

    def kernels(policy: RowPolicy) -> RowPolicy:
        return jax.tree.map_with_path(lambda path, _: "kernel" in str(path[-1]), policy)

    return optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(rate, b2=0.99, weight_decay=settings["weight_decay"], mask=kernels),
    )
