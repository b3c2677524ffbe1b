"""What the wrappers share."""

from typing import Any

from flax import struct
from jaxtyping import Array

from fmrl_jax.interfaces import Env, State


class WrappedState(struct.PyTreeNode):
    """The wrapped task's state, and the observation to act on next."""

    inner: State
    observation: Array


class Wrapper:
    """Holds a task as ``env``, and shows its public attributes, such as ``spec``."""

    def __init__(self, env: Env) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` look up attributes before `env` is set.
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)
