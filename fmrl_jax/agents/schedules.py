"""When an agent's work is due, counted in steps since its last random one.

The count is an array inside ``step``. It is a Python integer where an accelerator's schedule is
worked out on the host, and the answers are then Python's too, so that no program has to branch.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias, TypeVar

import jax
from jaxtyping import Array

from fmrl_jax.backend.batching import select
from fmrl_jax.backend.devices import on_cpu

Agent = TypeVar("Agent")
Count: TypeAlias = Array | int


def due(since: Count, every: int) -> Array | bool:
    """Whether work that starts with the last random step, and then recurs, falls on this step."""
    return (since >= 0) & (since % every == 0)


def updates_due(since: Count, every: int, rate: float) -> Count:
    """How many updates fall on this step, at ``rate`` for each step on average."""
    whole, part = _updates_in(every, rate)
    turn = since // every % part.denominator
    extra = -turn * part.numerator % part.denominator < part.numerator
    return due(since, every) * (whole + extra)


def is_steady(every: int, rate: float) -> bool:
    """Whether all steps after the random ones make equally many updates."""
    return every == 1 and not _updates_in(every, rate)[1]


def make_updates(
    update: Callable[[Array, Agent], Agent], agent: Agent, since: Count, every: int, rate: float
) -> Agent:
    """The agent after ``update(index, agent)`` for each update that falls on this step."""
    if on_cpu() or isinstance(since, int) or not is_steady(every, rate):
        return jax.lax.fori_loop(0, updates_due(since, every, rate), update, agent)
    # The random steps drop their updates, so that one program without a branch serves all steps.
    updated = jax.lax.fori_loop(0, _updates_in(every, rate)[0], update, agent)
    return select(since >= 0, updated, agent)


@lru_cache
def _updates_in(steps: int, rate: float) -> tuple[int, Fraction]:
    return divmod(Fraction(rate * steps).limit_denominator(10_000), 1)
