"""Searches for the action sequence with the highest score. They know nothing of models.

Each takes a key, the ``score`` of one ``[horizon, act]`` sequence, a ``plan`` to start from, and
the action bounds. A score that is not finite ranks last; if none is finite, the plan comes back.
``correlation`` is that of the random part of two successive actions. Smooth candidates reach
further than white noise, whose pushes cancel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.errors import InputError

Plan: TypeAlias = Float[Array, "horizon act"]
Score: TypeAlias = Callable[[Plan], Float[Array, ""]]

CORRELATION = 0.7
MOMENTUM = 0.1
"""The share of its last distribution that CEM keeps, so that it does not collapse in one round."""


def random_shooting(
    key: PRNGKeyArray,
    score: Score,
    plan: Plan,
    low: Any,
    high: Any,
    *,
    candidates: int = 512,
    correlation: float = CORRELATION,
) -> Plan:
    """The best of the plan and of uniform draws (Benechehab 2026, Algorithm 10)."""
    plan, low, high = _bounded(plan, low, high)
    shares = jax.scipy.special.ndtr(_noise(key, (candidates, *plan.shape), correlation))
    drawn = (low + (high - low) * shares).at[0].set(plan)
    return drawn[jnp.argmax(finite_or_last(jax.vmap(score)(drawn)))]


def cem(
    key: PRNGKeyArray,
    score: Score,
    plan: Plan,
    low: Any,
    high: Any,
    *,
    candidates: int = 128,
    rounds: int = 4,
    elites: float = 0.1,
    correlation: float = CORRELATION,
) -> Plan:
    """The cross-entropy method (Algorithm 11): fit a Gaussian to the best share, and draw again.

    Examples:
        >>> score = lambda plan: -jnp.sum((plan - 0.5) ** 2)
        >>> plan = cem(jax.random.key(0), score, jnp.zeros((3, 1)), -1.0, 1.0, rounds=8)
        >>> bool(abs(plan - 0.5).max() < 0.01)
        True
    """
    plan, low, high = _bounded(plan, low, high)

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
    low: Any,
    high: Any,
    *,
    candidates: int = 128,
    rounds: int = 4,
    temperature: Any = 0.1,
    spread: Any = 0.25,
    correlation: float = CORRELATION,
) -> Plan:
    """Path-integral control (Williams et al. 2017): average the draws by a softmax of their scores.

    ``temperature`` is a share of the gap between the best score and the median, so the scores'
    units do not matter. ``spread`` is the draws' deviation, as a share of the actions' range.
    """
    plan, low, high = _bounded(plan, low, high)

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


def middle_plan(low: Any, high: Any, horizon: int) -> Plan:
    """The start of an episode's first search."""
    return jnp.tile((jnp.asarray(low, float) + jnp.asarray(high, float)) / 2, (horizon, 1))


def shift_plan(plan: Plan) -> Plan:
    """The warm start for the next step: what is left of a plan, with its last action held."""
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


def _bounded(plan: Any, low: Any, high: Any) -> tuple[Plan, Array, Array]:
    plan, low, high = (jnp.asarray(values, float) for values in (plan, low, high))
    if plan.ndim != 2 or not plan.size:
        raise InputError(f"plan has shape {plan.shape}; give [horizon, act].")
    return jnp.clip(plan, low, high), low, high


def _noise(key: PRNGKeyArray, shape: tuple[int, ...], correlation: float) -> Array:
    """Standard normal ``[..., candidates, horizon, act]``. The first candidate is left as it is."""
    if not 0 <= correlation < 1:
        raise InputError(f"correlation is {correlation}. Give a value from 0 to below 1.")
    steps = np.arange(shape[-2])
    mixing = np.linalg.cholesky(correlation ** np.abs(steps[:, None] - steps).astype(float))
    noise = jnp.einsum("ts,...sa->...ta", mixing, jax.random.normal(key, shape))
    return noise.at[..., 0, :, :].set(0)
