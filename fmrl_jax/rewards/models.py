"""Rewards that are a distance from the right answer (Benechehab 2026, section 6.3.3)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float

from fmrl_jax.errors import InputError
from fmrl_jax.nets.distributions import Gaussian, unit_lower

Form: TypeAlias = Literal["isotropic", "diagonal", "full"]


class QuadraticReward(struct.PyTreeNode):
    """``-(prediction - target)ᵀ U (prediction - target)``: Definition 6.3.2.

    U is positive definite whatever the fields hold, so any optimiser may move them.

    Examples:
        >>> reward = QuadraticReward.of(jnp.array([[2.0, 1.0], [1.0, 2.0]]))
        >>> round(float(reward(jnp.ones(2), jnp.zeros(2))), 4)
        -6.0
    """

    size: int = struct.field(pytree_node=False)
    log_scale: Float[Array, "..."]
    """One for all dimensions, or one for each."""
    lower: Float[Array, "size size"] | None = None
    """With it, U has the Cholesky factor ``exp(log_scale)[:, None] * unit_lower(lower)``."""

    @classmethod
    def of(cls, matrix: Float[ArrayLike, "size size"], form: Form = "full") -> "QuadraticReward":
        """The reward of a positive definite U, of its diagonal, or of the diagonal's mean."""
        matrix = jnp.asarray(matrix, float)
        if form not in get_args(Form) or matrix.shape != 2 * matrix.shape[:1] or not matrix.ndim:
            raise InputError(
                f"A reward needs a square matrix and the form isotropic, diagonal or full, not the "
                f"shape {matrix.shape} and {form!r}."
            )
        if form != "full":
            diagonal = jnp.diag(matrix)
            return cls(
                len(matrix), jnp.log(diagonal if form == "diagonal" else diagonal.mean()) / 2
            )
        factor = jnp.linalg.cholesky(matrix)
        return cls(len(matrix), jnp.log(jnp.diag(factor)), factor / jnp.diag(factor)[:, None])

    @property
    def matrix(self) -> Float[Array, "size size"]:
        zeros = jnp.zeros(self.size)
        return Gaussian(zeros, zeros + self.log_scale, self.lower).covariance

    def __call__(self, prediction: Array, target: Array) -> Float[Array, ""]:
        error = (prediction - target) * jnp.exp(self.log_scale)
        return -jnp.sum((error if self.lower is None else error @ unit_lower(self.lower)) ** 2)

    def expected(self, policy: Gaussian, target: Array) -> Float[Array, ""]:
        """The mean reward of a Gaussian's samples."""
        variances = jnp.exp(2 * (policy.log_scale + self.log_scale))
        if policy.lower is None and self.lower is None:
            return self(policy.mean, target) - variances.sum()
        # The trace of U times the covariance. What no example changes is multiplied first.
        ours, theirs = (
            jnp.eye(self.size) if lower is None else unit_lower(lower) @ unit_lower(lower).T
            for lower in (self.lower, policy.lower)
        )
        scale = jnp.exp(policy.log_scale + self.log_scale)
        return self(policy.mean, target) - scale @ (ours * theirs) @ scale

    def in_units(self, units: Float[ArrayLike, " size"]) -> "QuadraticReward":
        """The same reward, of values that count in these units."""
        return self.replace(log_scale=self.log_scale + jnp.log(units))


class EmbeddingReward(struct.PyTreeNode):
    """A quadratic reward of two answers' embeddings: Definition 6.3.3.

    Examples:
        >>> reward = EmbeddingReward(QuadraticReward.of(jnp.eye(3)), OneHot(3))
        >>> float(reward(0, 2)), abs(float(reward(2, 2)))
        (-2.0, 0.0)
    """

    quadratic: QuadraticReward
    embed: Callable[[Any], Array] = struct.field(pytree_node=False)
    """``OneHot``, a ``TextEncoder`` of rows of tokens, or any function of one answer."""

    def __call__(self, prediction: Any, target: Any) -> Float[Array, ""]:
        return self.quadratic(self.embed(prediction), self.embed(target))


@dataclass(frozen=True)
class OneHot:
    """The embedding of a class label."""

    classes: int

    def __call__(self, label: Any) -> Float[Array, " classes"]:
        return jax.nn.one_hot(label, self.classes)
