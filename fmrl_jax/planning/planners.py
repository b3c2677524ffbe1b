"""Searches for the action sequence with the highest score. They know nothing of models.

A score that is not finite ranks last; if none is finite, the plan comes back as it was. Candidates
are smooth in time, because they then reach further than white noise, whose pushes cancel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from fmrl_jax.backend.batching import select
from fmrl_jax.errors import InputError

Plan: TypeAlias = Float[Array, "horizon act"]
Score: TypeAlias = Callable[[Plan], Float[Array, ""]]
Bound: TypeAlias = Float[ArrayLike, "..."] | Sequence[float]

CORRELATION = 0.7
LONGEST_MIXED = 256
"""Up to this horizon, correlating the noise by one matrix product is faster than by a loop."""
LEAST_SPREAD = 0.025
"""That of ``adaptive_mppi``, as a share of the actions' range."""
MOMENTUM = 0.1
"""The share of its last distribution that CEM keeps, so that it does not collapse in one round."""


def random_shooting(
    key: PRNGKeyArray,
    score: Score,
    plan: Plan,
    low: Bound,
    high: Bound,
    *,
    candidates: int = 512,
    correlation: float = CORRELATION,
) -> Plan:
    """The best of the plan and of uniform draws (Benechehab 2026, Algorithm 10).

    Args:
        key: For the candidates.
        score: A function of one plan ``[horizon, act]``; higher is better.
        plan: Where the search starts, ``[horizon, act]``.
        low: The least value of each action, or of all.
        high: The greatest.
        candidates: How many plans to score.
        correlation: That of the random parts of two successive actions, from 0 to below 1.

    Returns:
        The plan found, ``[horizon, act]``, within the bounds.
    """
    plan, low, high = bounded_plan(plan, low, high)
    shares = jax.scipy.special.ndtr(_noise(key, (candidates, *plan.shape), correlation))
    drawn = (low + (high - low) * shares).at[0].set(plan)
    return drawn[jnp.argmax(finite_or_last(jax.vmap(score)(drawn)))]


def cem(
    key: PRNGKeyArray,
    score: Score,
    plan: Plan,
    low: Bound,
    high: Bound,
    *,
    candidates: int = 128,
    rounds: int = 4,
    elites: float = 0.1,
    correlation: float = CORRELATION,
) -> Plan:
    """The cross-entropy method (Algorithm 11): fit a Gaussian to the best share, and draw again.

    Args:
        key: For the candidates.
        score: A function of one plan ``[horizon, act]``; higher is better.
        plan: Where the search starts, ``[horizon, act]``.
        low: The least value of each action, or of all.
        high: The greatest.
        candidates: The plans in each round.
        rounds: How often to draw and score them.
        elites: The share of the candidates that the Gaussian is fitted to.
        correlation: That of the random parts of two successive actions, from 0 to below 1.

    Returns:
        The plan found, ``[horizon, act]``, within the bounds.

    Examples:
        >>> score = lambda plan: -jnp.sum((plan - 0.5) ** 2)
        >>> plan = cem(jax.random.key(0), score, jnp.zeros((3, 1)), -1.0, 1.0, rounds=8)
        >>> bool(abs(plan - 0.5).max() < 0.01)
        True
    """
    plan, low, high = bounded_plan(plan, low, high)

    def refine(carry: tuple[Plan, Plan], noise: Array) -> tuple[tuple[Plan, Plan], None]:
        mean, spread = carry
        drawn = jnp.clip(mean + spread * noise, low, high)
        best, weights = choose_elites(jax.vmap(score)(drawn), elites)
        centre = _average(weights, drawn[best])
        fitted = centre, jnp.sqrt(_average(weights, (drawn[best] - centre) ** 2))
        rate = (1 - MOMENTUM) * weights.sum()
        mean, spread = (old + rate * (new - old) for old, new in zip(carry, fitted, strict=True))
        return (mean, spread), None

    noise = _noise(key, (rounds, candidates, *plan.shape), correlation)
    (mean, _), _ = jax.lax.scan(refine, (plan, jnp.zeros_like(plan) + (high - low) / 3), noise)
    return jnp.clip(mean, low, high)


def mppi(
    key: PRNGKeyArray,
    score: Score,
    plan: Plan,
    low: Bound,
    high: Bound,
    *,
    candidates: int = 128,
    rounds: int = 4,
    temperature: Float[ArrayLike, ""] = 0.1,
    spread: Float[ArrayLike, ""] = 0.25,
    correlation: float = CORRELATION,
) -> Plan:
    """Path-integral control (Williams et al. 2017): average the draws by a softmax of their scores.

    Args:
        key: For the candidates.
        score: A function of one plan ``[horizon, act]``; higher is better.
        plan: Where the search starts, ``[horizon, act]``.
        low: The least value of each action, or of all.
        high: The greatest.
        candidates: The plans in each round.
        rounds: How often to draw and score them.
        temperature: As a share of the gap between the best score and the median, so that the
            scores' units do not matter.
        spread: The draws' deviation, as a share of the actions' range.
        correlation: That of the random parts of two successive actions, from 0 to below 1.

    Returns:
        The plan found, ``[horizon, act]``, within the bounds.
    """
    plan, low, high = bounded_plan(plan, low, high)

    def refine(mean: Plan, noise: Array) -> tuple[Plan, None]:
        drawn = jnp.clip(mean + spread * (high - low) * noise, low, high)
        scores = finite_or_last(jax.vmap(score)(drawn))
        finite = scores > -jnp.inf
        losses = jnp.where(finite, scores.max() - scores, jnp.nan)
        unit = jnp.maximum(temperature * jnp.nanmedian(losses), 1e-30)
        weights = jax.nn.softmax(-losses / unit, where=finite)
        return jnp.where(finite.any(), _average(weights, drawn), mean), None

    noise = _noise(key, (rounds, candidates, *plan.shape), correlation)
    return jnp.clip(jax.lax.scan(refine, plan, noise)[0], low, high)


def adaptive_mppi(
    key: PRNGKeyArray,
    score: Score,
    plan: Plan,
    low: Bound,
    high: Bound,
    *,
    proposals: Float[Array, "proposals horizon act"],
    candidates: int,
    rounds: int,
    elites: float = 0.125,
    temperature: float = 0.5,
) -> tuple[Plan, Plan]:
    """TD-MPC's MPPI (Hansen, Su and Wang 2024): it weighs only the elites, and refits the spread.

    The ``proposals``, such as a policy's rollouts, are among the candidates of every round. The
    temperature is a share of the gap between the best elite and the worst. It returns the mean and
    the spread of the last Gaussian.
    """
    plan, low, high = bounded_plan(plan, low, high)
    proposed = jax.vmap(score)(proposals)

    def refine(carry: tuple[Plan, Plan], noise: Array) -> tuple[tuple[Plan, Plan], None]:
        drawn = jnp.clip(carry[0] + carry[1] * noise, low, high)
        scores = jnp.concatenate([proposed, jax.vmap(score)(drawn)])
        best, shares = choose_elites(scores, elites)
        chosen, finite = jnp.concatenate([proposals, drawn])[best], shares > 0
        losses = jnp.where(finite, scores[best[0]] - scores[best], 0)
        weights = jax.nn.softmax(-losses / (temperature * losses.max() + 1e-30), where=finite)
        mean = _average(weights, chosen)
        spread = jnp.sqrt(_average(weights, (chosen - mean) ** 2))
        fitted = mean, jnp.maximum(spread, LEAST_SPREAD * (high - low))
        return select(finite.any(), fitted, carry), None

    noise = _noise(key, (rounds, candidates, *plan.shape), CORRELATION)
    (mean, spread), _ = jax.lax.scan(refine, (plan, jnp.zeros_like(plan) + (high - low) / 2), noise)
    return jnp.clip(mean, low, high), spread


def middle_plan(low: Bound, high: Bound, horizon: int) -> Plan:
    """The start of an episode's first search."""
    return jnp.tile((jnp.asarray(low, float) + jnp.asarray(high, float)) / 2, (horizon, 1))


def shift_plan(plan: Plan) -> Plan:
    """Make the warm start for the next step's search.

    Args:
        plan: ``[horizon, act]``, whose first action has been taken.

    Returns:
        What is left of it, with its last action held: ``[horizon, act]``.
    """
    return jnp.concatenate([plan[1:], plan[-1:]])


@dataclass(frozen=True)
class NamedPlanner:
    """One of the planners with its sizes, in a form that a run folder can store."""

    name: Literal["cem", "mppi", "random-shooting"]
    candidates: int
    rounds: int
    elites: float

    def __call__(self, *arguments: Any) -> Plan:
        if self.name == "random-shooting":
            return random_shooting(*arguments, candidates=self.candidates * self.rounds)
        if self.name == "mppi":
            return mppi(*arguments, candidates=self.candidates, rounds=self.rounds)
        return cem(*arguments, candidates=self.candidates, rounds=self.rounds, elites=self.elites)


def finite_or_last(scores: Array) -> Array:
    return jnp.where(jnp.isfinite(scores), scores, -jnp.inf)


def choose_elites(scores: Array, share: float) -> tuple[Array, Array]:
    """The places of the best scores, and equal weights for those of them that are finite."""
    count = int(np.clip(round(share * len(scores)), 1, len(scores)))
    best, places = jax.lax.top_k(finite_or_last(scores), count)
    finite = best > -jnp.inf
    return places, finite / jnp.maximum(finite.sum(), 1)


def _average(weights: Array, plans: Array) -> Plan:
    return jnp.sum(weights[:, None, None] * plans, axis=0)


def bounded_plan(plan: Any, low: Bound, high: Bound) -> tuple[Plan, Array, Array]:
    plan, low, high = (jnp.asarray(values, float) for values in (plan, low, high))
    if plan.ndim != 2 or not plan.size:
        raise InputError(f"`plan` has shape {plan.shape}; give [horizon, act].")
    return jnp.clip(plan, low, high), low, high


def _noise(key: PRNGKeyArray, shape: tuple[int, ...], correlation: float) -> Array:
    """Standard normal ``[..., candidates, horizon, act]``. The first candidate is left as it is."""
    if not 0 <= correlation < 1:
        raise InputError(f"`correlation` is {correlation}. Give a value from 0 to below 1.")
    white, steps = jax.random.normal(key, shape), np.arange(shape[-2])
    if len(steps) <= LONGEST_MIXED:
        mixing = np.linalg.cholesky(correlation ** np.abs(steps[:, None] - steps).astype(float))
        noise = jnp.einsum("ts,...sa->...ta", mixing, white)
    else:

        def follow(last: Array, fresh: Array) -> tuple[Array, Array]:
            return correlation * last + (1 - correlation**2) ** 0.5 * fresh, last

        by_step = jnp.moveaxis(white, -2, 0)
        noise = jnp.moveaxis(jax.lax.scan(follow, by_step[0], jnp.roll(by_step, -1, 0))[1], 0, -2)
    return noise.at[..., 0, :, :].set(0)
