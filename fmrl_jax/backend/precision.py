"""How exactly float32 matrices are multiplied.

A CPU keeps all 24 bits of each factor. Unless asked for more, a GPU keeps 11 (TF32) and a TPU 8
(bfloat16). Solves ask for all on every device. Networks ask for all on a TPU, and keep a GPU's
default, which is the usual one for training and several times faster.
"""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

from fmrl_jax.backend.devices import platform

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def full_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a solve, or a map whose terms cancel: its products keep all of float32."""

    @wraps(function)
    def exact(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return exact


def network_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a network: ``full_precision`` on a TPU, unless the caller has set JAX's own."""

    @wraps(function)
    def chosen(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        exact = platform() == "tpu" and jax.default_matmul_precision.value is None
        return (full_precision(function) if exact else function)(*arguments, **keywords)

    return chosen
