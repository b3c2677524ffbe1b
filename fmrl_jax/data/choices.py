"""Discrete actions: an index in one column, or in each of several."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

Choices: TypeAlias = int | tuple[int, ...] | None
"""How many values each discrete action takes: a number for one column, a tuple for several, and
None where the actions are continuous or absent."""


def counts_of(num_actions: Choices) -> tuple[int, ...]:
    """A count for each column.

    >>> counts_of(3), counts_of((3, 2)), counts_of(None)
    ((3,), (3, 2), ())
    """
    if isinstance(num_actions, Iterable):
        return tuple(num_actions)
    return (num_actions,) if num_actions else ()


def as_choices(counts: Any) -> Choices:
    """The way back, from any sequence. What is no sequence stays as it is.

    >>> as_choices([3]), as_choices(np.array([3, 2])), as_choices([])
    (3, (3, 2), None)
    """
    if not np.ndim(counts):
        return counts
    plain = tuple(int(count) if isinstance(count, Integral) else count for count in counts)
    return plain if len(plain) > 1 else next(iter(plain), None)


def one_hot(actions: Any, num_actions: Choices) -> Any:
    """``[..., act]`` indices, in NumPy or JAX, as one-hot blocks side by side.

    >>> one_hot(np.array([2, 0]), (3, 2)).tolist()
    [0.0, 0.0, 1.0, 1.0, 0.0]
    """
    counts = counts_of(num_actions)
    if len(counts) > 1:
        actions = actions[..., np.repeat(np.arange(len(counts)), counts)]
    return (actions == np.concatenate([np.arange(count) for count in counts])).astype(np.float32)


def are_indices(actions: np.ndarray, num_actions: Choices) -> np.ndarray:
    """Which of some ``[..., act]`` values are a choice of their column."""
    return (actions == np.round(actions)) & (actions >= 0) & (actions < counts_of(num_actions))


def counts_text(num_actions: Choices) -> str:
    """The counts for a sentence.

    >>> counts_text((3, 2))
    '3 by 2'
    """
    return " by ".join(f"{count:,}" for count in counts_of(num_actions))
