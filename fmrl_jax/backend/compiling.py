"""Compiling a program that will run for only some seconds."""

from collections.abc import Callable
from typing import Any

import jax

BRIEF: dict[str, Any] = {"xla_backend_optimization_level": 1}
"""On a CPU these options about halve the compiling, and can make a step half as slow again."""
if jax.__version_info__ < (0, 11):  # Later compilers have lost the older emitters.
    BRIEF["xla_cpu_use_fusion_emitters"] = False


def brief_jit(function: Callable[..., Any], **options: Any) -> Any:
    """``jax.jit`` without the optimisations that take longer than a few calls would gain.

    The result cannot be called inside another ``jit``.
    """
    return jax.jit(function, compiler_options=BRIEF, **options)
