"""The weighted multi-step loss (Benechehab 2026, chapter 3), for anyone's one-step model."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree, Shaped

from fmrl_jax.interfaces import State


def horizon_weights(beta: Float[ArrayLike, ""], horizon: int) -> Float[Array, " horizon"]:
    """Weights proportional to ``beta ** i`` that sum to one (section 3.6.1), for ``beta > 0``.

    Args:
        beta: What each step weighs, relative to the one before. It may be traced.
        horizon: How many steps there are.

    Returns:
        The weights, ``[horizon]``.

    Examples:
        >>> horizon_weights(1.0, 4).tolist()
        [0.25, 0.25, 0.25, 0.25]
    """
    # The closed-form normaliser is 0/0 at beta = 1, and overflows far ahead.
    return jax.nn.softmax(jnp.arange(horizon) * jnp.log(beta))


def effective_horizon(weights: Float[ArrayLike, " horizon"]) -> Float[Array, ""]:
    """The step at which the weights balance (section B.4.3).

    Args:
        weights: One for each step, ``[horizon]``.

    Returns:
        The weighted mean of the steps, counted from 1.

    Examples:
        >>> float(effective_horizon(horizon_weights(1.0, 4)))
        2.5
    """
    weights = jnp.asarray(weights)
    return weights @ jnp.arange(1, len(weights) + 1) / weights.sum()


def implied_weights(variances: Float[ArrayLike, "... horizon obs"]) -> Float[Array, " horizon"]:
    """The weights that learned variances put on each step's squared error (Proposition B.3.1).

    Args:
        variances: ``[..., horizon, obs]``. Their inverses are averaged over all but the horizon.

    Returns:
        The weights, ``[horizon]``, which sum to one.

    Examples:
        >>> implied_weights(jnp.array([[1.0], [3.0]])).tolist()
        [0.75, 0.25]
    """
    precisions = jnp.moveaxis(1 / jnp.asarray(variances), -2, 0)
    weights = precisions.reshape(len(precisions), -1).mean(axis=1)
    return weights / weights.sum()


def squared_error(prediction: Array, target: Array) -> Float[Array, ""]:
    """The mean squared error of one step.

    Args:
        prediction: An array of any shape.
        target: One of the same shape.

    Returns:
        A scalar.
    """
    chex.assert_equal_shape([prediction, target])
    return jnp.mean((prediction - target) ** 2)


def gaussian_nll(prediction: tuple[Array, Array], target: Array) -> Float[Array, ""]:
    """The negative log-likelihood of one step under a diagonal Gaussian.

    Args:
        prediction: The mean and the logarithm of the deviation, each of the target's shape.
        target: What was observed.

    Returns:
        A scalar: the mean over the dimensions.
    """
    mean, log_std = prediction
    chex.assert_equal_shape([mean, target])
    errors = (mean - target) * jnp.exp(-log_std)
    return jnp.mean(0.5 * errors**2 + log_std) + 0.5 * math.log(2 * math.pi)


def multistep_loss(
    step: Callable[[PRNGKeyArray, State, PyTree], Sequence[PyTree]],
    key: PRNGKeyArray,
    state: State,
    actions: PyTree,
    targets: PyTree,
    weights: Float[ArrayLike, " horizon"] | Sequence[float],
    *,
    loss: Callable[[PyTree, PyTree], Array] = squared_error,
    mask: Shaped[ArrayLike, " horizon"] | Sequence[bool] | None = None,
    unroll: int | bool = 1,
) -> tuple[Float[Array, ""], Float[Array, " horizon"]]:
    """Roll a model out on its own predictions, and weigh each step's loss (Definition 3.3.2).

    The gradient flows through the whole rollout.

    Args:
        step: ``(key, state, action) -> (state, prediction)``. Further results are ignored, so a
            ``Dynamics``' own ``step`` will do.
        key: split into one key for each step.
        state: where the rollout starts; any pytree.
        actions: a pytree with the horizon first, or None.
        targets: a pytree with the horizon first.
        weights: one for each step, used as they are: ``horizon_weights`` or any others.
        loss: ``(prediction, target) -> scalar``, for one step.
        mask: which steps are real. The others count as zero, and their targets may be NaN.
        unroll: as in ``jax.lax.scan``. It pays for a few steps of a small model.

    Returns:
        The weighted sum, and each step's loss, ``[horizon]``.

    Examples:
        >>> halve = lambda key, state, action: (state / 2, state / 2)
        >>> key, targets = jax.random.key(0), jnp.zeros(2)
        >>> total, steps = multistep_loss(halve, key, jnp.array(4.0), None, targets, [0.75, 0.25])
        >>> float(total), steps.tolist()
        (3.25, [4.0, 1.0])
    """
    weights = jnp.asarray(weights)
    chex.assert_rank(weights, 1)
    chex.assert_tree_shape_prefix(targets, weights.shape)

    def advance(state: State, inputs: tuple[Array, Any]) -> tuple[State, Any]:
        state, prediction, *_ = step(inputs[0], state, inputs[1])
        return state, prediction

    def masked_loss(prediction: Any, target: Any, real: Array) -> Array:
        # Masking the result alone would still let a NaN target into the gradient.
        target = jax.tree.map(lambda leaf: jnp.where(real, leaf, 0), target)
        return jnp.where(real, loss(prediction, target), 0)

    inputs = jax.random.split(key, len(weights)), actions
    _, predictions = jax.lax.scan(advance, state, inputs, unroll=unroll)
    if mask is None:
        losses = jax.vmap(loss)(predictions, targets)
    else:
        losses = jax.vmap(masked_loss)(predictions, targets, jnp.asarray(mask))
    return jnp.sum(weights * losses), losses
