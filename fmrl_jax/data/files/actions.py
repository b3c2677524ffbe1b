"""Whether recorded actions are choices or amounts."""

import numpy as np

from fmrl_jax.data.choices import Choices, are_indices, as_choices, counts_of, counts_text
from fmrl_jax.data.files.opened import OpenedSource
from fmrl_jax.data.files.tables import Table, listed
from fmrl_jax.data.limits import MAX_DISCRETE_ACTIONS
from fmrl_jax.errors import InputError

_FEW = 16
"""Up to this many whole numbers in a column of floats or text may well be choices."""


def read_choices(
    opened: OpenedSource, names: tuple[str, ...], *, discrete: bool, continuous: bool
) -> tuple[Choices, list[str]]:
    """How many values each of these action columns takes, and a note on what was assumed."""
    table, declared = opened.table, opened.declared
    if discrete and continuous:
        raise InputError("`discrete` and `continuous` contradict each other. Give one of them.")
    if discrete and not names:
        raise InputError(
            f"{table.source} has no actions. Name one column or more with `actions`, or leave out "
            "`discrete`."
        )
    if continuous or not names:
        return None, []
    own = declared.actions if declared else ()
    stated = dict(zip(own, counts_of(declared.num_actions if declared else None), strict=False))
    if discrete or stated.keys() >= set(names):
        return as_choices([_count(table, name, stated.get(name)) for name in names]), []
    return _assume(table, names, opened.integer_actions and names == own)


def check_choices(table: Table, name: str, count: int) -> np.ndarray:
    """A discrete action's values, which must be indices below ``count``."""
    values = table.numbers(name)
    known = np.isfinite(values)
    if (wrong := known & ~are_indices(values, count)).any():
        row = int(wrong.argmax())
        raise table.refusal(
            row,
            name,
            f"{values[row]:g} is not a discrete action. "
            f"Number the choices with whole numbers from 0 to at most {count - 1:,}.",
        )
    return values[known]


def _count(table: Table, name: str, stated: int | None) -> int:
    limit = min(stated or MAX_DISCRETE_ACTIONS, MAX_DISCRETE_ACTIONS)
    taken = check_choices(table, name, limit)
    return limit if stated else int(taken.max(initial=0)) + 1


def _assume(table: Table, names: tuple[str, ...], integers: bool) -> tuple[Choices, list[str]]:
    """One array of integers from 0 holds choices. Anything else is an amount."""
    counts = []
    for name in names:
        values = table.numbers(name)
        if not (values := values[np.isfinite(values)]).size:
            return None, []
        if not are_indices(values, MAX_DISCRETE_ACTIONS if integers else _FEW).all():
            return None, [
                f"The integer actions of {table.source} run from {values.min():g} to "
                f"{values.max():g}, so they are taken as amounts and not as choices."
            ] * integers
        counts.append(int(values.max()) + 1)
    if integers and len(counts) == 1:
        # With two values, a choice and an amount are the same to a model.
        return counts[0], [
            f"The integer action of {table.source} is taken as one of {counts[0]:,} unrelated "
            "choices. If it is an amount, such as a duty cycle, add `continuous=True`."
        ] * (counts[0] > 2)
    return None, [
        f"The actions of {table.source} ({listed(names)}) are whole numbers, which are taken as "
        f"amounts. If they are {counts_text(tuple(counts))} choices, add `discrete=True`."
    ] * (integers or max(counts) > 2)
