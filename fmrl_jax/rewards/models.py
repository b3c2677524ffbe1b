"""Rewards that are a distance from the right answer (Benechehab 2026, section 6.3.3)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from fmrl_jax.backend.precision import full_precision
from fmrl_jax.errors import InputError
from fmrl_jax.nets.distributions import Gaussian, unit_lower
from fmrl_jax.pytrees import Node
from fmrl_jax.rewards.settings import Form


class QuadraticReward(Node):
    """``-(prediction - target)ᵀ U (prediction - target)``: Definition 6.3.2.

    U is positive definite whatever the fields hold, so any optimiser may move them.

    Examples:
        >>> reward = QuadraticReward.of(jnp.array([[2.0, 1.0], [1.0, 2.0]]))
        >>> round(float(reward(jnp.ones(2), jnp.zeros(2))), 4)
        -6.0
    """

    size: int = struct.field(pytree_node=False)
    """The length of a prediction."""
    log_scale: Float[Array, "..."]
    """The logarithm of the diagonal of U's Cholesky factor: a scalar, or ``[size]``."""
    lower: Float[Array, "size size"] | None = None
    """With it, U has the Cholesky factor ``exp(log_scale)[:, None] * unit_lower(lower)``."""

    @classmethod
    def of(cls, matrix: Float[ArrayLike, "size size"], form: Form = "full") -> "QuadraticReward":
        """Make the reward of a matrix.

        Args:
            matrix: U, ``[size, size]`` and positive definite.
            form: Whether to keep all of it, its diagonal, or the diagonal's mean.

        Returns:
            The reward, whose fields keep that form under an optimiser.
        """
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
        """U, ``[size, size]``."""
        zeros = jnp.zeros(self.size)
        return Gaussian(zeros, zeros + self.log_scale, self.lower).covariance

    @full_precision
    def __call__(
        self, prediction: Float[Array, " size"], target: Float[Array, " size"]
    ) -> Float[Array, ""]:
        """Score one prediction.

        Args:
            prediction: ``[size]``.
            target: The right answer, ``[size]``.

        Returns:
            The reward, a scalar that is zero at the target and negative elsewhere.
        """
        error = (prediction - target) * jnp.exp(self.log_scale)
        return -jnp.sum((error if self.lower is None else error @ unit_lower(self.lower)) ** 2)

    @full_precision
    def expected(self, policy: Gaussian, target: Float[Array, " size"]) -> Float[Array, ""]:
        """Find the mean reward of a Gaussian's samples, in closed form.

        Args:
            policy: The distribution of one prediction.
            target: The right answer, ``[size]``.

        Returns:
            The mean, a scalar.
        """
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


class EmbeddingReward(Node):
    """A quadratic reward of two answers' embeddings: Definition 6.3.3.

    Examples:
        >>> reward = EmbeddingReward(QuadraticReward.of(jnp.eye(3)), OneHot(3))
        >>> float(reward(0, 2)), abs(float(reward(2, 2)))
        (-2.0, 0.0)
    """

    quadratic: QuadraticReward
    """The reward of the two embeddings."""
    embed: Callable[[PyTree], Array] = struct.field(pytree_node=False)
    """``OneHot``, a ``TextEncoder`` of rows of tokens, or any function of one answer."""

    def __call__(self, prediction: PyTree, target: PyTree) -> Float[Array, ""]:
        """Score one answer.

        Args:
            prediction: The answer, as ``embed`` takes it.
            target: The right one.

        Returns:
            The reward, a scalar.
        """
        return self.quadratic(self.embed(prediction), self.embed(target))


@dataclass(frozen=True)
class OneHot:
    """The embedding of a class label."""

    classes: int
    """How many there are."""

    def __call__(self, label: Int[ArrayLike, ""]) -> Float[Array, " classes"]:
        """Embed one label.

        Args:
            label: The index of a class, from 0.

        Returns:
            ``[classes]`` zeros, with a one at that index.
        """
        return jax.nn.one_hot(label, self.classes)
