"""Finding the hparams that a learner would ignore, which are usually misspelt."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import PyTree

from fmrl_jax.capabilities import follows
from fmrl_jax.interfaces import Hparams, Learner, State
from fmrl_jax.runs.protocols import NamesHparams, Resumes, Validates
from fmrl_jax.settings import refuse_unknown


def check_hparams(
    learner: Learner, step: jax.stages.Traced, state: State, hparams: Hparams, data: PyTree
) -> None:
    """Refuse a name that the learner neither lists nor computes anything from.

    A learner that lists none gets a warning. ``step`` is its step, traced on these arguments.
    """
    listed = learner.hparam_names if follows(learner, NamesHparams) else None
    unused = set(hparams) - set(listed or ())
    if unused:
        unused -= _used(step, state, hparams)
    methods: list[tuple[Callable[..., Any], Any]] = [(learner.init, jax.random.key(0))]
    methods += [(learner.validate, state)] if follows(learner, Validates) else []
    methods += [(learner.resume, state)] if follows(learner, Resumes) else []
    for method, first in methods:
        if unused:
            traced = jax.jit(lambda *given, call=method: call(*given)).trace(first, hparams, data)
            unused -= _used(traced, first, hparams)
    if listed is not None:
        refuse_unknown(f"hparam of {type(learner).__name__} called", sorted(unused), listed)
    elif unused:
        names = ", ".join(map(repr, sorted(unused)))
        warnings.warn(f"{type(learner).__name__} never uses the hparams {names}.", stacklevel=2)


def _used(traced: jax.stages.Traced, first: PyTree, hparams: Hparams) -> set[str]:
    """The hparams, its second argument, that a result of the traced function depends on."""
    program = traced.jaxpr.jaxpr
    _, needed = dce_jaxpr(program, [True] * len(program.outvars))
    # Values that the function closes over come before its arguments.
    start = len(needed) - len(jax.tree.leaves(traced.in_avals)) + len(jax.tree.leaves(first))
    names = [name for name in sorted(hparams) for _ in jax.tree.leaves(hparams[name])]
    return {name for name, flag in zip(names, needed[start:], strict=False) if flag}
