"""Compiling a program that runs only a few times."""

from collections.abc import Callable
from typing import Any

import jax


def brief_jit(function: Callable[..., Any], **options: Any) -> Any:
    """``jax.jit`` without the optimisations that take longer than a few calls would gain.

    The result cannot be called inside another ``jit``.
    """
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 1}, **options)
