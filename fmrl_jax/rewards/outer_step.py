"""A reward that follows its hypergradient while its policy trains.

The policy in training stands in for the inner solution, so no inner problem is solved.
"""

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, ArrayLike, PyTree

from fmrl_jax.backend.batching import when
from fmrl_jax.interfaces import Params
from fmrl_jax.rewards.bilevel import Bilevel, Objective, finite_or_zero

EVERY = 10
"""Steps of the policy for each step of the reward."""
RATE = 0.05
LINEAR_STEPS, LEAST_SIZE = 10, 1e-3
_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b1=0.5, b2=0.95))


class RewardState(struct.PyTreeNode):
    """A reward's parameters, with the state of their optimiser."""

    reward: PyTree
    optimiser: optax.OptState
    linear_residual: Array
    """That of the last linear solve, and one before the first."""

    @classmethod
    def of(cls, reward: PyTree) -> "RewardState":
        return cls(reward, _ADAM.init(reward), jnp.ones(()))

    def follow(
        self,
        inner: Objective,
        outer: Objective,
        params: Params,
        adam: optax.OptState,
        due: Array | bool,
        progress: ArrayLike,
    ) -> "RewardState":
        """The state after a step of the policy, at this share of its training.

        It changes only if that is ``due``, as ``is_due`` says.

        The two objectives must draw different batches: the noise of one would not average out.
        ``adam`` is the state of the policy's optimiser.
        """

        def step(state: RewardState) -> RewardState:
            # A Gaussian's mean is far stiffer than its spread, and would use up all the conjugate
            # gradients. So each weight counts in units of its own gradient's size, which changes
            # no exact hypergradient.
            sizes = jax.tree.map_with_path(_size, optax.tree.get(adam, "nu"))
            least = LEAST_SIZE * optax.tree.max(sizes) + 1e-20

            def moved(weight: Array, shift: Array | None, size: Array) -> Array:
                return weight if shift is None else weight + shift * least / (size + least)

            def of_shift(objective: Objective) -> Objective:
                return lambda shift, *rest: objective(
                    jax.tree.map(moved, params, shift, sizes), *rest
                )

            problem = Bilevel(
                of_shift(inner), of_shift(outer), inner_steps=0, linear_steps=LINEAR_STEPS
            )
            gradient, _, info = problem.hypergradient(optax.tree.zeros_like(sizes), state.reward)
            updates, optimiser = _ADAM.update(finite_or_zero(gradient), state.optimiser)
            rate = RATE * jnp.clip(1 - progress, 0, 1)
            reward = jax.tree.map(lambda x, update: x - rate * update, state.reward, updates)
            return RewardState(reward, optimiser, jnp.nan_to_num(info.linear.residual, nan=1.0))

        return when(due, step, self)


def is_due(count: Array | int) -> Array | bool:
    """Whether the reward takes a step with this one of the policy."""
    return count % EVERY == EVERY - 1


def _size(path: jax.tree_util.KeyPath, mean_square: Array) -> Array | None:
    """Hidden layers count as fixed. With them the Hessian is indefinite, and the solve fails."""
    return None if "hidden" in jax.tree_util.keystr(path) else jnp.sqrt(mean_square)
