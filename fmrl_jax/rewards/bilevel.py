"""Bilevel problems by implicit differentiation (Benechehab 2026, section 6.4.2).

This is the only user of jaxopt.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PyTree

from fmrl_jax.backend.precision import full_precision

Objective: TypeAlias = Callable[[PyTree, PyTree, PyTree], Array]
"""``(params, reward, data) -> loss``. All three are pytrees."""


class Convergence(struct.PyTreeNode):
    """How near a solve came to its solution."""

    residual: Float[Array, "..."]
    """The norm of the inner gradient; or of the linear system's error, over its right side's."""
    converged: Bool[Array, "..."]
    """Whether that is within the tolerance."""


class BilevelInfo(struct.PyTreeNode):
    """What one outer step found."""

    loss: Float[Array, "..."]
    """The outer objective."""
    inner: Convergence
    """That of the inner minimisation."""
    linear: Convergence
    """That of the conjugate gradients."""


@dataclass(frozen=True)
class Bilevel:
    """Minimise ``outer(params, reward, data)`` over ``reward``, where params minimise ``inner``.

    The methods work under ``jit`` and ``vmap``. The inner steps are never differentiated, so memory
    does not grow with them. A solve that falls short says so, and raises nothing.

    Examples:
        >>> inner = lambda params, reward, data: (params - 2 * reward) ** 2
        >>> problem = Bilevel(inner, outer=lambda params, reward, data: (params - data) ** 2)
        >>> gradient, params, info = problem.hypergradient(0.0, 1.0, 6.0)
        >>> round(float(gradient), 3), round(float(params), 3), bool(info.inner.converged)
        (-16.0, 2.0, True)
    """

    inner: Objective
    """The loss that the params minimise. Its Hessian must be the true one: use ``exact_loss`` or
    ``reparameterised_loss``."""
    outer: Objective
    """The loss that the reward minimises."""
    inner_optimiser: optax.GradientTransformation | None = None
    """By default L-BFGS."""
    inner_steps: int = 200
    """The most steps of one inner solve."""
    inner_tolerance: float = 1e-5
    """It stops at this norm of the gradient."""
    linear_steps: int = 100
    """The most conjugate gradients in one linear solve."""
    linear_tolerance: float = 1e-4
    """It stops at this relative error."""
    damping: float = 0.0
    """Added to the Hessian's diagonal. A network's is singular, and needs some."""

    def solve(
        self, params: PyTree, reward: PyTree, data: PyTree = None
    ) -> tuple[PyTree, Convergence]:
        """Solve the inner problem. For ``jax.grad``, the solution depends on the reward.

        Args:
            params: Where the inner solve starts: any pytree.
            reward: The outer parameters: any pytree.
            data: The third argument of both objectives.

        Returns:
            The params that minimise ``inner``, and how near the solve came.
        """

        def solver(params: PyTree, reward: PyTree, data: PyTree) -> tuple[PyTree, Convergence]:
            return self._descend(params, reward, data)

        @full_precision  # The backward pass traces it later.
        def stationarity(params: PyTree, reward: PyTree, data: PyTree) -> PyTree:
            return jax.grad(self.inner)(params, reward, data)

        root = _jaxopt().implicit_diff.custom_root(stationarity, True, self._conjugate_gradients)
        return root(solver)(_floats(params), _floats(reward), data)

    @full_precision
    def hypergradient(
        self, params: PyTree, reward: PyTree, data: PyTree = None
    ) -> tuple[PyTree, PyTree, BilevelInfo]:
        """Find the gradient of ``outer`` in the reward, through the inner solution.

        Args:
            params: Where the inner solve starts: any pytree.
            reward: The outer parameters: any pytree.
            data: The third argument of both objectives.

        Returns:
            The gradient, shaped like the reward; the inner solution, to start from next; and the
            outer ``loss`` with the convergence of the ``inner`` and the ``linear`` solve.
        """
        reward = _floats(reward)
        params, inner = self._descend(_floats(params), reward, data)
        loss, (slope, direct) = jax.value_and_grad(self.outer, (0, 1))(params, reward, data)
        residuals = []

        def solve(product: Callable[[PyTree], PyTree], right: PyTree) -> PyTree:
            found = self._conjugate_gradients(product, right)
            error = optax.tree.sub(optax.tree.add_scale(product(found), self.damping, found), right)
            residuals.append(optax.tree.norm(error) / (optax.tree.norm(right) + 1e-30))
            return found

        def stationarity(params: PyTree, reward: PyTree) -> PyTree:
            return jax.grad(self.inner)(params, reward, data)

        (indirect,) = _jaxopt().implicit_diff.root_vjp(
            stationarity, params, (reward,), slope, solve
        )
        # The iteration's own estimate of its error, on which it stops, drifts from the true one.
        linear = Convergence(residuals[0], residuals[0] <= 2 * self.linear_tolerance)
        return optax.tree.add(direct, indirect), params, BilevelInfo(loss, inner, linear)

    def minimise(
        self,
        params: PyTree,
        reward: PyTree,
        data: PyTree = None,
        *,
        optimiser: optax.GradientTransformation,
        steps: int,
    ) -> tuple[PyTree, PyTree, BilevelInfo]:
        """Take some outer steps.

        Each inner solve starts from the last. A hypergradient that is not finite counts as zero.

        Args:
            params: Where the inner solve starts: any pytree.
            reward: The outer parameters: any pytree.
            data: The third argument of both objectives.
            optimiser: That of the reward.
            steps: How many to take.

        Returns:
            The last reward, its inner solution, and the info of ``hypergradient`` with a leading
            axis of ``steps``.
        """

        def step(carry: tuple[PyTree, PyTree, PyTree], _: None) -> tuple[PyTree, BilevelInfo]:
            params, reward, state = carry
            gradient, params, info = self.hypergradient(params, reward, data)
            updates, state = optimiser.update(finite_or_zero(gradient), state, reward)
            return (params, optax.apply_updates(reward, updates), state), info

        start = _floats(params), _floats(reward), optimiser.init(_floats(reward))
        (params, reward, _), infos = jax.lax.scan(step, start, length=steps)
        return reward, self._descend(params, reward, data)[0], infos

    @full_precision
    def _descend(self, params: PyTree, reward: PyTree, data: PyTree) -> tuple[PyTree, Convergence]:
        def loss(params: PyTree) -> Array:
            return self.inner(params, reward, data)

        optimiser = optax.with_extra_args_support(self.inner_optimiser or optax.lbfgs())

        def unfinished(carry: tuple[Int[Array, ""], PyTree, PyTree, Array, PyTree]) -> Array:
            count, *_, gradient = carry
            return (count < self.inner_steps) & (optax.tree.norm(gradient) > self.inner_tolerance)

        def step(carry: tuple[Int[Array, ""], PyTree, PyTree, Array, PyTree]) -> PyTree:
            count, params, state, value, gradient = carry
            extra = {"value": value, "grad": gradient, "value_fn": loss}
            updates, state = optimiser.update(gradient, state, params, **extra)
            params = optax.apply_updates(params, updates)
            if self.inner_optimiser is None:  # The line search has just found both.
                value, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
            else:
                value, gradient = jax.value_and_grad(loss)(params)
            return count + 1, params, state, value, gradient

        carry: PyTree = 0, params, optimiser.init(params), *jax.value_and_grad(loss)(params)
        _, params, _, _, gradient = (
            jax.lax.while_loop(unfinished, step, carry) if self.inner_steps else carry
        )
        residual = optax.tree.norm(gradient)
        return params, Convergence(residual, residual <= self.inner_tolerance)

    @full_precision
    def _conjugate_gradients(self, product: Callable[[PyTree], PyTree], right: PyTree) -> PyTree:
        limits = {"maxiter": self.linear_steps, "tol": self.linear_tolerance}
        return _jaxopt().linear_solve.solve_cg(product, right, self.damping or None, **limits)


def finite_or_zero(tree: PyTree) -> PyTree:
    """The tree, or zeros in its place if any of its values is not finite."""
    finite = jnp.isfinite(optax.tree.norm(tree))
    return jax.tree.map(lambda leaf: jnp.where(finite, leaf, 0), tree)


def _floats(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf, 0.0).name), tree)


def _jaxopt() -> ModuleType:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "JAXopt is no longer maintained")
        import jaxopt
    return jaxopt
